"""The ``l3-route-agent`` command."""

import argparse
import importlib.metadata
import os
import socket
import sys
from collections.abc import Sequence
from typing import Any

from cliff import app, commandmanager
from oslo_config import cfg

_DEFAULT_FILES = ("/etc/neutron/neutron.conf", "/etc/neutron/l3_agent.ini")


class Application(app.App):
    def __init__(self) -> None:
        super().__init__(
            description="Operates the routers that l3_route_agent programs.",
            version=importlib.metadata.version("l3-route-agent"),
            command_manager=commandmanager.CommandManager("l3_route_agent.commands"),
            deferred_help=True,
        )

    def build_option_parser(self, *args: Any, **kwargs: Any) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = super().build_option_parser(*args, **kwargs)
        parser.add_argument(
            "--config-file",
            action="append",
            metavar="FILE",
            help="one of the agent's configuration files; repeat it for each "
            f"(default: {' and '.join(_DEFAULT_FILES)})",
        )
        return parser

    def interact(self) -> None:
        self.parser.error("name a command; --help lists them")

    def read_configuration(self) -> cfg.ConfigOpts:
        conf = cfg.ConfigOpts()
        conf.register_opt(cfg.StrOpt("state_path", default="/var/lib/neutron"))
        conf.register_opt(cfg.StrOpt("host", default=socket.gethostname()))
        files = self.options.config_file or filter(os.path.exists, _DEFAULT_FILES)
        conf([], default_config_files=list(files), default_config_dirs=[])
        return conf


def main(argv: Sequence[str] | None = None) -> int:
    return int(Application().run(sys.argv[1:] if argv is None else argv))
