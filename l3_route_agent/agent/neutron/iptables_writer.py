"""Neutron's iptables manager, with fewer processes and fewer rules to cross."""

from collections.abc import Mapping
from concurrent import futures
from typing import Any

from neutron.agent.linux import iptables_manager
from oslo_log import log

from l3_route_agent.agent.neutron import compat
from l3_route_agent.dataplane import entrypoints
from l3_route_agent.dataplane.namespaces import NamespaceMissing
from l3_route_agent.model import iptables_lines

LOG = log.getLogger(__name__)

_RESTORERS = "iptables-restore", "ip6tables-restore"


class Writer(iptables_manager.IptablesManager):
    @compat.SYNC_IPTABLES.override
    def _sync(self) -> list[str]:
        """Our daemon knows the rules, unless they have changed since its last read."""
        try:
            _, saved = entrypoints.read_iptables(self.namespace, self.use_ipv6)
        except NamespaceMissing as error:
            LOG.error("Cannot apply iptables rules: %s", error)
            return []
        scripts = {
            program: script
            for program, tables, text in zip(
                _RESTORERS, (self.ipv4, self.ipv6), saved, strict=False
            )
            if (script := self._script(tables, iptables_lines.by_table(text)))
        }
        # Each mostly waits for the kernel's grace periods.
        with futures.ThreadPoolExecutor(len(_RESTORERS)) as pool:
            list(pool.map(self._restore, scripts, scripts.values()))
        return [line for script in scripts.values() for line in script]

    def _script(
        self, tables: Mapping[str, Any], live: Mapping[str, list[str]]
    ) -> list[str]:
        script: list[str] = []
        for name, table in sorted(tables.items()):
            old = live.get(name, [])
            new = compat.MERGE_IPTABLES(self, old, table, name)
            new = iptables_lines.after_metering(new, self.wrap_name)
            new = iptables_lines.without_idle_jumps(new, self.wrap_name)
            is_needed = iptables_lines.is_in_use(old, new, self.wrap_name)
            if is_needed and (
                edits := compat.DIFF_IPTABLES(iptables_manager, old, new)
            ):
                script += f"*{name}", *edits, "COMMIT"
        return script

    def _restore(self, program: str, script: list[str]) -> None:
        command = ["ip", "netns", "exec", self.namespace, program, "-n"]
        if error := compat.RESTORE_IPTABLES(self, command, [*script, ""]):
            compat.LOG_IPTABLES_ERROR(self, error, script)
            raise error
