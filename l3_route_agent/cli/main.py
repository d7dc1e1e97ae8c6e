"""The ``l3-route-agent`` command."""

import argparse
import functools
import importlib.metadata
import logging
import os
import socket
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from cliff import app, commandmanager
from oslo_config import cfg

from l3_route_agent import options
from l3_route_agent.cli.base import CommandError, printable

_DEFAULT_FILES = ("/etc/neutron/neutron.conf", "/etc/neutron/l3_agent.ini")
# What we read of Neutron's options, with its defaults. Importing it takes seconds.
_NEUTRON_OPTIONS = {
    None: [
        cfg.StrOpt("state_path", default="/var/lib/neutron"),
        cfg.StrOpt("host", default=socket.gethostname()),
        cfg.StrOpt("interface_driver", default="openvswitch"),
        cfg.StrOpt("agent_mode", default="legacy"),
        cfg.StrOpt("ipv6_gateway"),
        cfg.BoolOpt("ovs_use_veth", default=False),
        cfg.StrOpt("external_ingress_mark", default="0x2"),
    ],
    "agent": [
        cfg.ListOpt("extensions", default=[]),
        cfg.StrOpt("root_helper", default="sudo"),
    ],
    "AGENT": [cfg.BoolOpt("use_random_fully", default=True)],
    "OVS": [
        cfg.StrOpt("integration_bridge", default="br-int"),
        cfg.StrOpt("ovsdb_connection", default="tcp:127.0.0.1:6640"),
        cfg.StrOpt("datapath_type", default="system"),
        *map(cfg.StrOpt, ("ssl_key_file", "ssl_cert_file", "ssl_ca_cert_file")),
    ],
}


class _Commands(commandmanager.CommandManager):
    def load_commands(self, namespace: str) -> None:
        """Without importing them: most need only a few of the libraries."""
        found = importlib.metadata.distribution("l3-route-agent").entry_points
        self.commands.update(
            (each.name.replace("_", " "), each)
            for each in found.select(group=namespace)
        )


class Application(app.App):
    _failed = False
    _failure_status = 1

    def __init__(self) -> None:
        super().__init__(
            description="Operates the routers that l3_route_agent programs.",
            version=importlib.metadata.version("l3-route-agent"),
            command_manager=_Commands("l3_route_agent.commands"),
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
        parser.add_argument(
            "--skip-missing-files",
            action="store_true",
            help="pass over a --config-file that cannot be read, as at a boot",
        )
        return parser

    def interact(self) -> None:
        self.parser.error("name a command; --help lists them")

    def prepare_to_run_command(self, command: Any) -> None:
        self._failure_status = getattr(command, "failure_status", 1)

    def clean_up(self, command: Any, result: int, error: BaseException | None) -> None:
        self._failed = error is not None

    def configure_logging(self) -> None:
        super().configure_logging()
        # Libraries tell of their connections, and an error may quote a tenant's text.
        for handler in logging.getLogger().handlers:
            if self.options.verbose_level < 2:
                handler.addFilter(_one_safe_line)

    def run_subcommand(self, argv: list[str]) -> int:
        status = int(super().run_subcommand(argv))
        return self._failure_status if self._failed else status

    @functools.cached_property
    def configuration(self) -> cfg.ConfigOpts:
        conf = cfg.ConfigOpts()
        options.register(conf)
        for group, group_options in _NEUTRON_OPTIONS.items():
            conf.register_opts(group_options, group)
        files = self.options.config_file or _DEFAULT_FILES
        if self.options.skip_missing_files or not self.options.config_file:
            files = filter(_is_readable, files)
        try:
            conf(
                [f"--config-file={each}" for each in files],
                default_config_files=[],
                default_config_dirs=[],
            )
        except cfg.Error as error:
            raise CommandError(f"{error}; check what --config-file names") from None
        return conf


def _is_readable(path: str) -> bool:
    return os.access(path, os.R_OK)


def _one_safe_line(record: logging.LogRecord) -> bool:
    record.msg, record.args, record.exc_info = printable(record.getMessage()), (), None
    return record.name.startswith(("cliff", "l3-route-agent"))


def main(argv: Sequence[str] | None = None) -> int:
    # Libraries warn of one another's deprecations as they are imported.
    warnings.simplefilter("ignore")
    return int(Application().run(sys.argv[1:] if argv is None else argv))
