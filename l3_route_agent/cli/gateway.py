"""The ``gateway`` commands."""

import argparse
import contextlib
import fcntl
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from l3_route_agent import options
from l3_route_agent.cli import base, kernel
from l3_route_agent.cli.base import CommandError, Table
from l3_route_agent.dataplane import openflow, uplinks
from l3_route_agent.model.uplink import GatewayError, Move, Pair, Switch
from l3_route_agent.plan import flows, uplink

with kernel.without_eventlet():
    from l3_route_agent.ovs.database import Endpoint
    from l3_route_agent.ovs.uplink import GatewayBridges
    from l3_route_agent.uplink import boot, changeover, host

_OVSDB_SECONDS = 15
_LOCK = "/run/l3-route-agent-gateway.lock"

# Each is carried out before the next is planned.
Stages = Iterator[Sequence[Move]]


@contextlib.contextmanager
def _connected(conf: Any) -> Iterator[tuple[GatewayBridges, Switch]]:
    base.require_root("this reads the host's devices and bridges")
    bridges = GatewayBridges(Endpoint.of(conf.OVS, _OVSDB_SECONDS))
    with contextlib.closing(bridges):
        try:
            switch = bridges.read()
        except Exception as error:
            # ovsdbapp raises a bare Exception when it cannot connect.
            raise CommandError(
                f"cannot read OVSDB at {conf.OVS.ovsdb_connection} ({error}); "
                "check that OVS runs, and [ovs] ovsdb_connection. On a new node, run "
                "`ovs-vsctl set-manager ptcp:6640:127.0.0.1`"
            ) from error
        yield bridges, switch


def _built(switch: Switch) -> list[Pair]:
    return sorted(bridge.pair for bridge in switch.bridges.values() if bridge.pair)


class _Change(base.Command):
    def plan(self, switch: Switch, devices: uplink.Devices) -> Stages:
        raise NotImplementedError

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser: argparse.ArgumentParser = super().get_parser(prog_name)
        parser.add_argument(
            "--dry-run", action="store_true", help="only say what would be done"
        )
        return parser

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        base.require_root("this changes the host's devices and bridges")
        with open(_LOCK, "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with _connected(self.app.configuration) as (bridges, switch):
                try:
                    self._change(bridges, switch, parsed_args)
                finally:
                    if not parsed_args.dry_run:
                        self._withdraw_needless_unit(bridges)

    def prepare_boot(
        self, stage: Sequence[Move], parsed_args: argparse.Namespace
    ) -> None:
        """Comes before any of the stage's moves."""

    def _withdraw_needless_unit(self, bridges: GatewayBridges) -> None:
        homes = (each.home for each in bridges.read().bridges.values())
        if not any(homes) and boot.withdraw():
            self.say(f"disable {boot.UNIT}")

    def _change(
        self, bridges: GatewayBridges, switch: Switch, parsed_args: argparse.Namespace
    ) -> None:
        devices, dry_run = uplinks.read_devices(), parsed_args.dry_run
        for stage in self.plan(switch, devices):
            # All that can be refused is, before anything changes.
            planned = [
                (move, host.read(move.before.holder) if move.moves_host else None)
                for move in stage
            ]
            self.prepare_boot(stage, parsed_args)
            for move, carried in planned:
                steps = list(uplink.describe(move, devices))
                for step in steps or ["nothing to do"]:
                    self.say(f"{move.pair}: {'would ' * bool(dry_run and steps)}{step}")
                if not dry_run:
                    self.app.stdout.flush()
                    self._make(bridges, move, carried)

    def _make(
        self, bridges: GatewayBridges, move: Move, carried: host.Host | None
    ) -> None:
        def say(text: str) -> None:
            self.say(f"{move.pair}: {text}")

        changeover.change_over(bridges, move, carried, say)


class Setup(_Change):
    """Build the bridges of gateway_uplinks, and move uplinks that are in use.

    It rolls back if the host's gateway stops answering, or if it is killed. If it moves
    the host's addresses, it has each boot move them again.
    """

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--boot-is-arranged",
            action="store_true",
            help="install no systemd unit: something else runs this at each boot",
        )
        return parser

    def prepare_boot(
        self, stage: Sequence[Move], parsed_args: argparse.Namespace
    ) -> None:
        homed = [move for move in stage if move.after.wiring.home]
        is_new = any(not move.before.wiring.home for move in homed)
        # Nothing may keep a host that has just booted from getting its addresses back.
        is_settled = homed and not any(move.moves_host for move in homed)
        if parsed_args.boot_is_arranged or not (
            is_new or (is_settled and boot.has_systemd())
        ):
            return
        boot.check()
        if not parsed_args.dry_run:
            files = map(os.path.abspath, self.app.configuration.config_file)
            # The host needs its addresses back even if a file has gone.
            program = (
                sys.executable,
                os.path.abspath(sys.argv[0]),
                "--skip-missing-files",
            )
            boot.arrange(
                [*program, *(f"--config-file={f}" for f in files), "gateway", "setup"]
            )
        self.say(f"{'would ' * parsed_args.dry_run}enable {boot.UNIT}, for each boot")

    def plan(self, switch: Switch, devices: uplink.Devices) -> Stages:
        conf = self.app.configuration
        datapath = conf.OVS.datapath_type
        # First, so that no fault of the option or of another pair cuts the host off.
        stranded = uplink.stranded_pairs(switch, devices)
        for pair in stranded:
            yield [uplink.plan_setup(pair, switch, devices, datapath)]
        pairs = options.read_pairs(conf)
        if not pairs:
            raise CommandError(
                "[l3_route_agent] gateway_uplinks is not set; set it, such as to "
                "br-ex:eth1, or give the agent's files with --config-file"
            )
        yield [
            uplink.plan_setup(pair, switch, devices, datapath)
            for pair in pairs
            if pair not in stranded
        ]


class Teardown(_Change):
    """Remove our bridges, and put the uplinks and the host's addresses back."""

    def plan(self, switch: Switch, devices: uplink.Devices) -> Stages:
        if not _built(switch):
            self.say("There is no gateway bridge on this node")
        yield [uplink.plan_teardown(pair, switch, devices) for pair in _built(switch)]


class Show(base.Lister):
    """Show each gateway bridge, and what it lacks. Exits with 1 if one lacks any."""

    below = "Reason", "Host Addresses"

    def table(self, parsed_args: argparse.Namespace) -> Table:
        rows = survey(self.app.configuration)
        self.exit_status = int(any(row.reason for row in rows))
        return [name.replace("_", " ").title() for name in Finding._fields], rows


class Finding(NamedTuple):
    physical_bridge: str
    uplink: str
    bridge: str
    state: str
    reason: str
    host_addresses: str
    steering: bool
    flows: int


def survey(conf: Any) -> list[Finding]:
    with _connected(conf) as (_, switch):
        devices = uplinks.read_devices()
    rows = []
    for pair in dict.fromkeys((*options.read_pairs(conf), *_built(switch))):
        lacks = _lacks(pair, switch, devices, conf.OVS.datapath_type)
        built = pair in _built(switch)
        local = devices.get(pair.bridge) if built else None
        rows.append(
            Finding(
                *pair,
                bridge=pair.bridge,
                state="incomplete" if lacks else "ready",
                reason=lacks,
                host_addresses=", ".join(local.addresses) if local else "",
                steering=built and openflow.count(pair.bridge, flows.ENTRY_TABLE) > 0,
                flows=openflow.count(pair.bridge) if built else 0,
            )
        )
    return rows


def _lacks(pair: Pair, switch: Switch, devices: uplink.Devices, datapath: str) -> str:
    try:
        move = uplink.plan_setup(pair, switch, devices, datapath)
    except GatewayError as error:
        return str(error)
    if steps := list(uplink.describe(move, devices)):
        return f"`gateway setup` would {'; '.join(steps)}"
    if pair.uplink in devices and not devices[pair.uplink].up:
        return f"{pair.uplink} is down; `gateway setup` would raise it"
    return ""
