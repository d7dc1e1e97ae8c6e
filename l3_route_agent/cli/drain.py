"""``drain`` and ``undrain``: moving HA routers' active roles off a node, and back."""

import argparse
import collections
import math
import os
import time
from collections.abc import Collection
from typing import NamedTuple

from l3_route_agent.cli import base
from l3_route_agent.cli.base import CommandError, Table
from l3_route_agent.dataplane import namespaces
from l3_route_agent.model import names
from l3_route_agent.model.succession import Progress
from l3_route_agent.state import WHOLE_NODE, State
from l3_route_agent.state.questions import NoAnswer

_POLL_SECONDS = 0.5
_UNDER_WAY = Progress.WAITING, Progress.MOVING
_NOT_HA = (
    "it is not HA. Move it with `openstack network agent remove router` and "
    "`add router`, which interrupts its traffic"
)
_NOT_OURS = (
    "it is on the stock classes. If it is HA, let the extension take it; "
    "otherwise move it with `openstack network agent remove router` and `add router`"
)


class _Row(NamedTuple):
    name: str | None
    state: str
    reason: str | None


class _Move(base.Lister):
    below = ("Reason",)
    # For how long the wait goes on when only stuck routers are left.
    patience: float

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "router", nargs="*", help=f"{base.ROUTER_HELP} (default: the whole node)"
        )
        base.add_wait_option(parser, "the roles to move")
        return parser

    def request(
        self, state: State, router_ids: Collection[str], arguments: argparse.Namespace
    ) -> None:
        raise NotImplementedError

    def unmovable(self, state: State) -> dict[str, str]:
        return {}

    def table(self, parsed_args: argparse.Namespace) -> Table:
        state = self.state()
        chosen = {base.find_router(each, state) for each in parsed_args.router}
        if not state.drained.folder.exists():
            raise CommandError("the agent runs an older release; restart it first")
        self.request(state, chosen, parsed_args)
        # It must outlive a loss of power.
        os.sync()
        rows = self._follow(state, chosen, parsed_args.wait)
        unfinished = (Progress.STUCK, *(_UNDER_WAY if parsed_args.wait else ()))
        self.exit_status = int(any(row.state in unfinished for row in rows.values()))
        return ("ID", "Name", "State", "Reason"), [(i, *rows[i]) for i in sorted(rows)]

    def _follow(self, state: State, chosen: set[str], wait: float) -> dict[str, _Row]:
        labels = {i: base.name_of(record) for i, record in self.each_record(state)}
        deadline, said = time.monotonic() + wait, ""
        moved_at, unmovable = time.monotonic(), self.unmovable(state)
        while True:
            found = self._ask(state)
            may_move = any(p is Progress.STUCK for p, _ in found.values())
            for router_id, reason in unmovable.items():
                found.setdefault(router_id, (Progress.STUCK, reason))
            rows = {
                router_id: _Row(labels.get(router_id), progress.value, reason)
                for router_id, (progress, reason) in found.items()
                if router_id in chosen or not chosen
            }
            counts = collections.Counter(row.state for row in rows.values())
            line = ", ".join(f"{counts[p]:,} {p}" for p in Progress if counts[p])
            if wait and line != said:
                self.warn(said := line)
            now = time.monotonic()
            if any(counts[each] for each in _UNDER_WAY):
                moved_at = now
            elif (
                not (may_move and counts[Progress.STUCK])
                or now - moved_at > self.patience
            ):
                return rows
            if now >= deadline:
                return rows
            time.sleep(_POLL_SECONDS)

    @staticmethod
    def _ask(state: State) -> dict[str, tuple[Progress, str | None]]:
        try:
            has_all = state.ask("status")["waiting"] == []
            told = state.ask("handovers")
        except NoAnswer as error:
            raise CommandError(
                f"it is noted, but {error}. Roles move once the agent runs"
            ) from None
        if not has_all:
            raise CommandError(
                "it is noted, but the agent has yet to reach all routers. Run this "
                "again after `ready --wait`"
            )
        return {
            i: (Progress(progress), reason) for i, (progress, reason) in told.items()
        }


class Drain(_Move):
    """Move the active role of HA routers to their other nodes, and keep it there."""

    # An agent that has just started needs some seconds to hear its peers.
    patience = 10

    def request(
        self, state: State, router_ids: Collection[str], arguments: argparse.Namespace
    ) -> None:
        for each in router_ids or [WHOLE_NODE]:
            state.drained.add(each)

    def unmovable(self, state: State) -> dict[str, str]:
        """Those that the agent's own word does not replace."""
        payloads = {i: record["payload"] for i, record in self.each_record(state)}
        found = {}
        for router_id in base.hosted_routers():
            has_snat = namespaces.identity(names.snat_namespace(router_id))
            if router_id not in payloads:
                found[router_id] = _NOT_OURS
            # Elsewhere, a distributed router serves only that host's VMs.
            elif has_snat or not payloads[router_id].get("distributed"):
                is_ha = payloads[router_id].get("ha")
                found[router_id] = "it is not built. Run `show`" if is_ha else _NOT_HA
        return found


class Undrain(_Move):
    """End a drain, and bring back the roles that it has moved."""

    # After a reboot, the L2 agent may take minutes to wire the ports.
    patience = math.inf

    def get_parser(self, prog_name: str) -> argparse.ArgumentParser:
        parser = super().get_parser(prog_name)
        parser.add_argument(
            "--no-return", action="store_true", help="leave the roles where they are"
        )
        return parser

    def request(
        self, state: State, router_ids: Collection[str], arguments: argparse.Namespace
    ) -> None:
        if router_ids and state.is_node_drained:
            raise CommandError("the whole node is drained; name no router, to end that")
        if arguments.no_return:
            for each in router_ids or state.moved.ids():
                state.moved.discard(each)
        for each in router_ids or [WHOLE_NODE, *state.drained.ids()]:
            state.drained.discard(each)
