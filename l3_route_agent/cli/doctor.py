"""The ``doctor`` command."""

import argparse
import importlib.metadata
import logging
import shutil
from collections.abc import Callable
from typing import Any, NamedTuple

from oslo_privsep import daemon
from oslo_utils import netutils

from l3_route_agent import options
from l3_route_agent.cli import base, gateway, kernel
from l3_route_agent.cli.base import CommandError, Table
from l3_route_agent.dataplane import client, entrypoints, nexthops, nftables, programs
from l3_route_agent.dataplane.context import privileged
from l3_route_agent.model.choice import Choice
from l3_route_agent.model.desired import HA_TRIAL, rule_options
from l3_route_agent.model.router import Settings

_RELEASES = range(26, 30)
_OVS_DRIVERS = ("openvswitch", "neutron.agent.linux.interface.OVSInterfaceDriver")
_NEUTRONS_OTHER_DRIVERS = ("null", "linuxbridge", "neutron.agent.linux.interface.")


class _Doubt(CommandError):
    """Only a warning, whatever the check."""


class _Check(NamedTuple):
    name: str
    # Returns what it found, or raises with what is wrong.
    run: Callable[[Any], str]
    remedy: str
    failure: str = "failed"


def _neutron(conf: Any) -> str:
    version = importlib.metadata.version("neutron")
    if int(version.partition(".")[0]) not in _RELEASES:
        raise CommandError(f"Neutron {version} is not supported")
    return version


def _extension(conf: Any) -> str:
    if "l3_route_agent" not in conf.agent.extensions:
        raise CommandError("[agent] extensions does not list l3_route_agent")
    return ", ".join(conf.agent.extensions)


def _options(conf: Any) -> str:
    if slips := options.set_slips_aside(conf):
        raise CommandError("; ".join(slips))
    options.read_settings(conf, True, True)
    return "all can be read"


def _listed_routers(conf: Any) -> str:
    ours = conf[options.GROUP]
    included, excluded = set(ours.include_routers), set(ours.exclude_routers)
    choice = Choice(set(), included, excluded, in_doubt=False)
    if unmatched := choice.unmatched(base.hosted_routers()):
        raise CommandError(f"no router on this node has the id {', '.join(unmatched)}")
    count = len(included | excluded)
    return f"all {count} are on this node" if count else "none is listed"


def _driver(conf: Any) -> str:
    driver = str(conf.interface_driver)
    if driver in _OVS_DRIVERS:
        return driver
    if not conf.interface_driver or driver.startswith(_NEUTRONS_OTHER_DRIVERS):
        raise CommandError(f"interface_driver is {conf.interface_driver!r}")
    raise _Doubt(
        f"{driver!r} is not Neutron's, and may be no subclass of its OVS driver"
    )


def _nftables(conf: Any) -> str:
    nftables.expected_rules(rule_options(Settings()))
    return f"{programs.run('nft', '--version').strip()} loads our rules"


def _iptables(conf: Any) -> str:
    return programs.run("iptables-save", "--version").strip()


def _groups(conf: Any) -> str:
    if not nexthops.supported():
        raise CommandError(
            "the kernel has none, so an ECMP failover moves other flows, "
            "and HA routers stay on the stock classes"
        )
    return "the kernel has them"


def _arp(conf: Any) -> str:
    nftables.expected_rules(HA_TRIAL)
    return "the kernel has it, as HA routers need"


def _radvd(conf: Any) -> str:
    if path := shutil.which("radvd"):
        return path
    raise CommandError("it is not on PATH, so IPv6 subnets get no advertisements")


def _ovs(conf: Any) -> str:
    kernel.bridge_rows(conf)
    return f"{conf.OVS.integration_bridge} exists"


def _gateways(conf: Any) -> str:
    if not options.read_pairs(conf):
        return "gateway_uplinks is not set"
    found = gateway.survey(conf)
    if reasons := [each.reason for each in found if each.reason]:
        raise CommandError("; ".join(reasons))
    return ", ".join(each.bridge for each in found)


def _privsep(conf: Any) -> str:
    # It would log, at length, what we are about to say in one line.
    logging.getLogger(daemon.__name__).setLevel(logging.CRITICAL + 1)
    client.configure(conf.agent.root_helper)
    try:
        entrypoints.check_node(rule_options(Settings()), netutils.is_ipv6_enabled())
    finally:
        privileged.stop()
    return f"it starts through {conf.agent.root_helper!r}, as root"


_CHECKS = (
    _Check("Neutron", _neutron, "Install this package beside Neutron 26 to 29."),
    _Check(
        "extension",
        _extension,
        "Add it in l3_agent.ini, or give the agent's files with --config-file.",
    ),
    _Check("options", _options, "Correct that, and restart the agent."),
    _Check(
        "listed routers",
        _listed_routers,
        "See include_routers and exclude_routers.",
        "warning",
    ),
    _Check(
        "interface driver",
        _driver,
        "Set it to openvswitch. A subclass of that driver works too.",
    ),
    _Check("nftables", _nftables, client.NETFILTER_REMEDY),
    _Check("iptables", _iptables, client.NETFILTER_REMEDY),
    _Check("resilient groups", _groups, "Use Linux 5.13 or later.", "warning"),
    _Check(
        "nftables for ARP", _arp, "Use a kernel with CONFIG_NF_TABLES_ARP.", "warning"
    ),
    _Check("radvd", _radvd, "Install the radvd package.", "warning"),
    _Check("OVS", _ovs, "Start Open vSwitch and the L2 agent, which makes the bridge."),
    _Check(
        "gateway bridges", _gateways, "See `l3-route-agent gateway show`.", "warning"
    ),
    _Check("privsep", _privsep, client.DAEMON_REMEDY),
)


class Doctor(base.Lister):
    """Check whether this node can run the extension. Exits with 1 if not."""

    def table(self, parsed_args: argparse.Namespace) -> Table:
        base.require_root("doctor tries our rules in a spare namespace")
        conf = self.app.configuration
        rows = []
        for check in _CHECKS:
            try:
                rows.append((check.name, "ok", check.run(conf), ""))
            except Exception as error:
                result = "warning" if isinstance(error, _Doubt) else check.failure
                rows.append((check.name, result, str(error), check.remedy))
                self.exit_status |= result == "failed"
        return ("Check", "Result", "Finding", "Remedy"), rows
