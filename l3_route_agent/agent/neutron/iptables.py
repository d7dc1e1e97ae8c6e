"""The router's iptables manager: other extensions' rules, and our few fixed ones."""

import copy
import threading
from collections.abc import Callable
from typing import Any

from neutron_lib import constants

from l3_route_agent.agent.neutron import compat
from l3_route_agent.agent.neutron.iptables_writer import Writer
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.dataplane.iptables import mark_target
from l3_route_agent.model import marks


class HeldManager(Writer):
    """Writes nothing until it is released.

    Applying deletes every rule of the agent's that is not in memory. After a restart
    that would be the firewalls and helpers of extensions that have yet to run,
    and at takeover the stock NAT, before ours is there to replace it.
    """

    def __init__(
        self, namespace: str, use_ipv6: bool, ingress_mark: str, way_out_prefix: str
    ) -> None:
        super().__init__(namespace=namespace, use_ipv6=use_ipv6)
        self.held = True
        self._lock = threading.Lock()
        self._applied = Writer(namespace=namespace, use_ipv6=use_ipv6)
        self.on_write: Callable[[], None] = lambda: None
        # If it fails, so does the release, which is then tried again.
        self.after_release: Callable[[], None] | None = None
        # Of the kernel's rules when last found right. Empty if we have written since.
        self.verified_digest = b""
        self._applied_since_check = False
        self._add_fixed_rules(ingress_mark, way_out_prefix + "+")

    def release(self, digest: bytes) -> None:
        """``digest`` is of the kernel's rules, as they were just read."""
        self.held, self.verified_digest = False, digest
        try:
            self._apply_unless_held()
            if self.after_release:
                self.after_release()
                self.after_release = None
        except Exception:
            self.held, self.verified_digest = True, b""
            raise

    def hold(self) -> None:
        with self._lock:
            self.held = True

    def restore(self) -> None:
        """Applies what was last applied: an extension may be amid a change."""
        with self._lock:
            self._note_write(self._applied.apply())

    def restore_if_changed(self, digest: bytes) -> bool:
        """Returns whether somebody else had changed the rules."""
        with self._lock:
            if digest == self.verified_digest:
                return False
            ours, self._applied_since_check = self._applied_since_check, False
            wrote = bool(self._note_write(self._applied.apply()))
            # A rule that iptables-save spells differently is rewritten every time.
            changed = wrote and digest != self._read_digest()
            self.verified_digest = b"" if changed else digest
            return changed and not ours

    @compat.APPLY_IPTABLES.override
    def _apply_unless_held(self) -> Any:
        if self.held:
            return []
        with self._lock:
            # A write that fails may have changed some of the tables.
            verified, self.verified_digest = self.verified_digest, b""
            commands = self._note_write(compat.APPLY_IPTABLES(super()))
            self.verified_digest = b"" if commands else verified
            self._applied_since_check = True
            self._applied.ipv4 = _snapshot(self.ipv4)
            self._applied.ipv6 = _snapshot(self.ipv6)
            return commands

    def _read_digest(self) -> bytes:
        return entrypoints.read_iptables(self.namespace, self.use_ipv6)[0]

    def _note_write(self, commands: list[str]) -> list[str]:
        if commands:
            self.verified_digest = b""
            self.on_write()
        return commands

    def _add_fixed_rules(self, ingress_mark: str, gateway: str) -> None:
        mark = f"{ingress_mark}/{constants.ROUTER_MARK_MASK}"
        self.ipv4["mangle"].add_rule("mark", f"-i {gateway} -j MARK --set-xmark {mark}")
        # Traffic between subnets is translated only if it was sent to a floating IP.
        self.ipv4["nat"].add_rule(
            "POSTROUTING", f"! -o {gateway} -m conntrack ! --ctstate DNAT -j ACCEPT"
        )
        for table, chain, bit in (
            (self.ipv4["nat"], "PREROUTING", marks.DNAT),
            (self.ipv4["nat"], "OUTPUT", marks.DNAT),
            # The last chain, which a packet that VPNaaS accepts never reaches.
            (self.ipv4["nat"], "snat", marks.SNAT),
            # In the table of stock's own guard, so that one commit swaps the two.
            (self.ipv4["filter"], "FORWARD", marks.FORWARD),
            (self.ipv6["filter"], "FORWARD", marks.FORWARD),
        ):
            table.add_rule(chain, f"-j {mark_target(bit)}")


def _snapshot(tables: dict[str, Any]) -> dict[str, Any]:
    snapshot = {name: copy.copy(table) for name, table in tables.items()}
    for table in snapshot.values():
        vars(table).update({key: copy.copy(v) for key, v in vars(table).items()})
    return snapshot
