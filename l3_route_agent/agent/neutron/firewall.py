"""Keeps FWaaS from ending a router's sessions at a start that changes no rule."""

import re
from collections.abc import Callable
from typing import Any

from neutron.agent.linux import ip_lib

from l3_route_agent.agent.neutron import compat
from l3_route_agent.agent.neutron.iptables import HeldManager

_RULE = re.compile(r"(?m)^-A \S+-[io]v[46]\S+ .*")
_JUMP = re.compile(r"(?m)^-A .* -j \S+-(?:[io]v[46]|fwaas-)\S+$")


def spare_connections(driver: Any) -> None:
    """Until a router's iptables is released, nobody knows if its firewall is new."""

    def deferring(drop: Callable[..., None]) -> Callable[..., None]:
        def drop_or_defer(mode: str, routers: list[Any], *groups: Any) -> None:
            for entry in routers:
                found = compat.FIREWALL_IPTABLES(driver, mode, entry[0])
                managers = [each["ipt"] for each in found]
                held = [m for m in managers if isinstance(m, HeldManager) and m.held]
                for iptables in held:
                    if not iptables.after_release:
                        iptables.after_release = _flush_if_changed(driver, iptables)
                # One call covers all of a distributed router's namespaces.
                if len(held) < len(managers):
                    drop(mode, [entry], *groups)

        return drop_or_defer

    # Only the iptables_v2 driver has them.
    for method in compat.DROP_FIREWALLED:
        if hasattr(driver, method.name):
            method.patch(driver, deferring)


def rules_in(saved: str) -> list[str]:
    """Of what iptables-save prints. FWaaS orders its ports' jumps by chance."""
    return [*_RULE.findall(saved), *sorted(_JUMP.findall(saved))]


def _flush_if_changed(driver: Any, iptables: HeldManager) -> Callable[[], None]:
    before = _read(iptables)

    def flush() -> None:
        if _read(iptables) != before:
            driver.conntrack.flush_entries(iptables.namespace)

    return flush


def _read(iptables: HeldManager) -> list[list[str]]:
    """From the kernel, which spells a rule otherwise than FWaaS does."""
    if not ip_lib.network_namespace_exists(iptables.namespace):
        return []
    execute = ip_lib.IPWrapper(iptables.namespace).netns.execute
    programs = ["iptables-save", *["ip6tables-save"] * iptables.use_ipv6]
    return [rules_in(execute([p, "-t", "filter"], privsep_exec=True)) for p in programs]
