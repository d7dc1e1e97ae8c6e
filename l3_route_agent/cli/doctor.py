"""The ``doctor`` command."""

import argparse
import importlib.metadata
import logging
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from oslo_privsep import daemon
from oslo_utils import netutils

from l3_route_agent import options
from l3_route_agent.cli import base, gateway, health, kernel, processes
from l3_route_agent.cli.base import CommandError, Table
from l3_route_agent.dataplane import (
    client,
    entrypoints,
    nexthops,
    nftables,
    openflow,
    programs,
    selinux,
)
from l3_route_agent.dataplane.context import privileged
from l3_route_agent.diagnosis import start_script
from l3_route_agent.model.desired import HA_TRIAL, rule_options
from l3_route_agent.model.faults import Condition
from l3_route_agent.model.router import Settings
from l3_route_agent.state import State

_RELEASES = range(26, 30)
_OVS_DRIVERS = ("openvswitch", "neutron.agent.linux.interface.OVSInterfaceDriver")
_NEUTRONS_OTHER_DRIVERS = ("null", "linuxbridge", "neutron.agent.linux.interface.")
_OVS_REMEDY = "Start Open vSwitch and the L2 agent, which makes the bridge."


class _Doubt(CommandError):
    """Only a warning, whatever the check."""


class _OtherCause(CommandError):
    """One that the check's usual remedy would not mend."""

    def __init__(self, finding: str, remedy: str) -> None:
        super().__init__(finding)
        self.remedy = remedy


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
        raise _Doubt("[agent] extensions does not list l3_route_agent")
    return ", ".join(conf.agent.extensions)


def _options(conf: Any) -> str:
    if slips := options.set_slips_aside(conf):
        raise CommandError("; ".join(slips))
    options.read_settings(conf, True, True)
    return "all can be read"


def _listed_routers(conf: Any) -> str:
    choice = options.read_choice(conf)
    if unmatched := choice.unmatched(base.hosted_routers()):
        raise CommandError(f"no router on this node has the id {', '.join(unmatched)}")
    count = len({*choice.included, *choice.excluded})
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
    nftables.expected_rules(rule_options(options.read_settings(conf, True, True)))
    return f"{programs.run('nft', '--version').strip()} loads our rules"


def _keepalived(conf: Any) -> str:
    found = processes.keepalived_finds("nft", base.hosted_routers())
    if lacking := sorted(each for each, finds in found.items() if not finds):
        raise CommandError(
            f"the keepalived of {', '.join(lacking)} has no nft on its PATH, so only "
            "a running agent silences this node when it becomes a standby"
        )
    return f"all {len(found)} find it" if found else "no router's keepalived runs here"


def _selinux(conf: Any) -> str:
    if not selinux.is_enforcing():
        return "it is not enforcing"
    # This command runs unconfined, so its own trials prove nothing for the agent.
    labels = sorted(set(filter(None, map(selinux.label_of, processes.agents()))))
    if not labels:
        raise _Doubt("it is enforcing, and no agent runs whose domain could be checked")
    for label in labels:
        selinux.check_policy(label)
    return f"{', '.join(labels)} may use nftables"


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


def _run_folder(conf: Any) -> str:
    folder = openflow.run_folder()
    if not conf[options.GROUP].gateway_uplinks:
        return "only gateway bridges need it"
    if openflow.sees_run_folder():
        return f"{folder} has OVS's sockets"
    try:
        kernel.bridge_rows(conf)
    except CommandError as error:
        raise _OtherCause(str(error), _OVS_REMEDY) from error
    raise CommandError(
        f"OVS runs, but its run folder is not mounted at {folder}, so gateway bridges "
        "get no flows"
    )


def _start_script(conf: Any) -> str:
    path = shutil.which(start_script.NAME)
    if not path:
        return f"there is no {start_script.NAME}"
    if start_script.deletes_routers(Path(path).read_text(errors="replace")):
        raise CommandError(
            f"{path} runs `neutron-netns-cleanup --force`, so each start of the agent "
            "deletes every router and stops its traffic"
        )
    return f"{path} leaves routers alone"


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
    except programs.ProgramError as error:
        raise _OtherCause(f"it starts, but {error}", client.NETFILTER_REMEDY) from error
    finally:
        privileged.stop()
    return f"it starts through {conf.agent.root_helper!r}, as root"


def _agent(conf: Any) -> str:
    state = State(conf.state_path)
    found = state.consult_agent()
    is_stopped = found.pop(Condition.AGENT_STOPPED, None)
    # One of an earlier release does not answer, and is about to be restarted.
    is_silent = found.pop(Condition.AGENT_UNRESPONSIVE, None)
    if found:
        remedies = " ".join(health.REMEDIES[each] for each in found)
        raise _OtherCause("; ".join(found.values()), remedies)
    if is_silent:
        raise _Doubt(is_silent)
    if is_stopped and state.records.ids():
        raise _Doubt(is_stopped)
    return "none runs with the extension yet" if is_stopped else "it reports no trouble"


def _pauses(conf: Any) -> str:
    state = State(conf.state_path)
    pauses = {each: health.pause_of(state, each) for each in sorted(state.paused.ids())}
    if found := [f"{each}: {pause[0]}" for each, pause in pauses.items() if pause]:
        raise _Doubt("; ".join(found))
    return "no router is paused"


_CHECKS = (
    _Check("Neutron", _neutron, "Install this package beside Neutron 26 to 29."),
    _Check(
        "extension",
        _extension,
        "See `preview`, and then add it in l3_agent.ini. Or give the agent's files "
        "with --config-file.",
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
    _Check(
        "nft for keepalived",
        _keepalived,
        "Put nft there. If it has a container from an older image, stop that, and the "
        "agent starts a new one.",
        "warning",
    ),
    _Check("SELinux", _selinux, "Run this again while the agent runs."),
    _Check("iptables", _iptables, client.NETFILTER_REMEDY),
    _Check("resilient groups", _groups, "Use Linux 5.13 or later.", "warning"),
    _Check(
        "nftables for ARP", _arp, "Use a kernel with CONFIG_NF_TABLES_ARP.", "warning"
    ),
    _Check("radvd", _radvd, "Install the radvd package.", "warning"),
    _Check("OVS", _ovs, _OVS_REMEDY),
    _Check(
        "OVS run folder",
        _run_folder,
        "Mount the host's /run/openvswitch in the agent's container. With "
        "kolla-ansible, add it to neutron_l3_agent_extra_volumes.",
        "warning",
    ),
    _Check(
        "gateway bridges", _gateways, "See `l3-route-agent gateway show`.", "warning"
    ),
    _Check("privsep", _privsep, client.DAEMON_REMEDY),
    _Check(
        "start script",
        _start_script,
        "Set kolla-ansible's neutron_agents_wrappers to true, and deploy again.",
        "warning",
    ),
    _Check("running agent", _agent, "See `health`."),
    _Check("pauses", _pauses, "`resume` each, once you are done with it."),
)


def _remedy(check: _Check, error: Exception) -> str:
    if isinstance(error, selinux.Denied):
        return selinux.REMEDY
    return error.remedy if isinstance(error, _OtherCause) else check.remedy


class Doctor(base.Lister):
    """Check whether this node can run the extension. Exits with 1 if not."""

    below = ("Remedy",)

    def table(self, parsed_args: argparse.Namespace) -> Table:
        base.require_root("doctor tries our rules in a spare namespace")
        conf = self.app.configuration
        rows = []
        for check in _CHECKS:
            try:
                rows.append((check.name, "ok", check.run(conf), ""))
            except Exception as error:
                result = "warning" if isinstance(error, _Doubt) else check.failure
                rows.append((check.name, result, str(error), _remedy(check, error)))
                self.exit_status |= result == "failed"
        return ("Check", "Result", "Finding", "Remedy"), rows
