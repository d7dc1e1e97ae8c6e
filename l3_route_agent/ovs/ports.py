"""Router ports on the integration bridge, through OVSDB."""

from collections.abc import Mapping, Sequence
from typing import Any

from neutron_lib.plugins.ml2 import ovs_constants

from l3_route_agent.model import faults, names
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.kernel import BridgePort
from l3_route_agent.ovs.database import BridgeError, Database, Endpoint, refusal
from l3_route_agent.ovs.tag_guard import Wiring

# Finds a router's ports again when their devices are gone.
ROUTER_KEY = "l3-route-agent-router"
_DEAD_VLAN = ovs_constants.DEAD_VLAN_TAG
_PREFIXES = (*names.PORT_PREFIXES, "tap")
_BUSY_SECONDS = 1

# No statistics: they change every few seconds, and parsing them is not free.
_COLUMNS = {
    "Open_vSwitch": ["next_cfg", "cur_cfg"],
    "Bridge": ["name", "ports"],
    "Port": ["name", "interfaces", "tag", "vlan_mode", "trunks", "other_config"],
    "Interface": ["name", "type", "external_ids", "ofport", "error"],
}


def _rows_of(parts: Sequence[Desired]) -> list[Any]:
    labels = ([[ROUTER_KEY, names.owner(each.namespace)]] for each in parts)
    devices = [port.device for each in parts for port in each.router.ports]
    named = (*devices, *map(names.veth_peer, devices))
    return [
        *(["external_ids", "includes", ["map", label]] for label in labels),
        *(["name", "==", name] for name in named),
    ]


class IntegrationBridge:
    def __init__(
        self, name: str, endpoint: Endpoint, only: Sequence[Desired] = ()
    ) -> None:
        """With ``only``, it reads just those namespaces' ports, and starts faster."""
        self.name = name
        read_only = {"Port": ["name", "interfaces", "tag", "other_config"]}
        columns = _COLUMNS | (read_only if only else {})
        conditions = {"Interface": _rows_of(only)} if only else {}
        self._database = Database(endpoint, columns, conditions, self._note_change)
        # Reading a row is slow, so only those with these names are read again.
        self._changed: set[str] = set()
        self._members: dict[str, Any] = {}
        self._rows: tuple[int, Mapping[str, BridgePort]] | None = None

    def rows(self) -> Mapping[str, BridgePort]:
        """Possible router ports, by name. The same object until something changes."""
        known = self._rows
        if known and known[0] == self._database.api.idl.change_seqno:
            return known[1]
        # A transaction holds the lock until ovs-vswitchd answers, which may be never.
        lock = self._database.api.ovsdb_connection.lock
        if known and not lock.acquire(timeout=_BUSY_SECONDS):
            return known[1]
        try:
            return self._read()
        finally:
            if known:
                lock.release()

    def wiring(self, device: str) -> Wiring | None:
        """None unless the L2 agent has the port on its network's VLAN."""
        row, api = faults.row_of(device, self.rows()), self._database.api
        if not (row and row.wired) or row.wrong_tags:
            return None
        with api.ovsdb_connection.lock:
            port = self._members.get(row.name)
            if not (
                port and port.tag and port.interfaces and port.interfaces[0].ofport
            ):
                return None
            return Wiring(str(port.uuid), port.tag[0], port.interfaces[0].ofport[0])

    def remove(self, port_names: Sequence[str]) -> None:
        self._commit([self._database.api.del_port(name) for name in port_names])

    def write(self, ports: Sequence[BridgePort]) -> dict[str, str]:
        """Adds or relabels all in one transaction. Returns the failed, with causes."""
        api, existing = self._database.api, self.rows()
        commands = []
        for port in ports:
            labels = {
                "iface-id": port.port_id,
                "iface-status": "active",
                "attached-mac": port.mac,
                ROUTER_KEY: port.owner,
            }
            if port.name not in existing:
                kind = "internal" if names.is_router_device(port.name) else ""
                # Cut off until the L2 agent, which owns these columns, wires it.
                dead = {"tag": _DEAD_VLAN, "vlan_mode": "trunk", "trunks": _DEAD_VLAN}
                commands += [
                    api.add_port(self.name, port.name, may_exist=False),
                    api.db_set("Port", port.name, *dead.items()),
                    api.db_set("Interface", port.name, ("type", kind)),
                ]
            commands.append(
                api.db_set("Interface", port.name, ("external_ids", labels))
            )
        self._commit(commands)
        with api.ovsdb_connection.lock:
            interfaces = [api.lookup("Interface", port.name) for port in ports]
            return {row.name: cause for row in interfaces if (cause := refusal(row))}

    def close(self) -> None:
        self._database.close()

    def _commit(self, commands: Sequence[Any]) -> None:
        if commands:
            self._database.commit(commands)
            self._read()

    def _note_change(self, row: Any) -> None:
        self._changed.add(getattr(row, "name", ""))

    def _read(self) -> Mapping[str, BridgePort]:
        api = self._database.api
        with api.ovsdb_connection.lock:
            bridge = api.lookup("Bridge", self.name, None)
            if bridge is None:
                raise BridgeError(f"the bridge {self.name} does not exist")
            if self.name in self._changed:
                named = ((port.name, port) for port in bridge.ports)
                self._members = {
                    n: port for n, port in named if n.startswith(_PREFIXES)
                }
            known = self._rows[1] if self._rows else {}
            rows = {}
            for name, port in self._members.items():
                unchanged = name in known and name not in self._changed
                if row := known[name] if unchanged else _describe(port):
                    rows[name] = row
            self._rows = api.idl.change_seqno, rows
            self._changed.clear()
        return rows


def _describe(port: Any) -> BridgePort | None:
    if not (members := port.interfaces):
        return None
    interface = members[0]
    labels = interface.external_ids
    (tag,), noted = port.tag or [0], port.other_config.get("tag", "")
    is_misplaced = noted.isdecimal() and int(noted) != tag
    return BridgePort(
        name=port.name,
        port_id=labels.get("iface-id", ""),
        mac=labels.get("attached-mac", "").lower(),
        owner=labels.get(ROUTER_KEY, ""),
        wired=port.tag != [_DEAD_VLAN] and interface.ofport != [-1],
        wrong_tags=(tag, int(noted)) if is_misplaced else None,
        is_overlay=port.other_config.get("network_type")
        in ovs_constants.TUNNEL_NETWORK_TYPES,
    )
