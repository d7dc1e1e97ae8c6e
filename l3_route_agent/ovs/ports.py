"""Router ports on the integration bridge, through OVSDB."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

from neutron_lib.plugins.ml2 import ovs_constants
from ovs import stream
from ovsdbapp import exceptions
from ovsdbapp.backend.ovs_idl import connection, idlutils
from ovsdbapp.schema.open_vswitch import impl_idl

from l3_route_agent.model import names
from l3_route_agent.model.kernel import BridgePort

# Finds a router's ports again when their devices are gone.
ROUTER_KEY = "l3-route-agent-router"
_DEAD_VLAN = ovs_constants.DEAD_VLAN_TAG
_PREFIXES = (names.INTERNAL_PREFIX, names.GATEWAY_PREFIX, "tap")
_BUSY_SECONDS = 1

# No statistics: they change every few seconds, and parsing them is not free.
_COLUMNS = {
    "Open_vSwitch": ["next_cfg", "cur_cfg"],
    "Bridge": ["name", "ports"],
    "Port": ["name", "interfaces", "tag", "vlan_mode", "trunks"],
    "Interface": ["name", "type", "external_ids", "ofport", "error"],
}


class BridgeError(Exception):
    pass


def use_certificates(key: str, certificate: str, authority: str) -> None:
    """For an ``ssl:`` connection. It holds for the whole process."""
    stream.Stream.ssl_set_private_key_file(key)
    stream.Stream.ssl_set_certificate_file(certificate)
    stream.Stream.ssl_set_ca_cert_file(authority)


class IntegrationBridge:
    """Connects on first use, so that OVSDB being away at start-up is only a retry."""

    def __init__(self, name: str, uri: str, timeout: int) -> None:
        self._name = name
        self._uri = uri
        self._timeout = timeout
        self._connecting = threading.Lock()
        self._connected: Any = None
        self._rows: tuple[int, Mapping[str, BridgePort]] | None = None

    def rows(self) -> Mapping[str, BridgePort]:
        """Possible router ports, by name. The same object until something changes."""
        known = self._rows
        if known and known[0] == self._api.idl.change_seqno:
            return known[1]
        # A transaction holds the lock until ovs-vswitchd answers, which may be never.
        lock = self._api.ovsdb_connection.lock
        if known and not lock.acquire(timeout=_BUSY_SECONDS):
            return known[1]
        try:
            return self._read()
        finally:
            if known:
                lock.release()

    def remove(self, port_names: Sequence[str]) -> None:
        self._commit([self._api.del_port(name) for name in port_names])

    def write(self, ports: Sequence[BridgePort]) -> dict[str, str]:
        """Adds or relabels all in one transaction. Returns the failed, with causes."""
        api, existing = self._api, self.rows()
        commands = []
        for port in ports:
            labels = {
                "iface-id": port.port_id,
                "iface-status": "active",
                "attached-mac": port.mac,
                ROUTER_KEY: port.router_id,
            }
            if port.name not in existing:
                kind = "internal" if names.is_router_device(port.name) else ""
                # Cut off until the L2 agent, which owns these columns, wires it.
                dead = {"tag": _DEAD_VLAN, "vlan_mode": "trunk", "trunks": _DEAD_VLAN}
                commands += [
                    api.add_port(self._name, port.name, may_exist=False),
                    api.db_set("Port", port.name, *dead.items()),
                    api.db_set("Interface", port.name, ("type", kind)),
                ]
            commands.append(
                api.db_set("Interface", port.name, ("external_ids", labels))
            )
        self._commit(commands)
        with api.ovsdb_connection.lock:
            interfaces = [api.lookup("Interface", port.name) for port in ports]
            return {
                row.name: "".join(row.error) or "ovs-vswitchd did not answer"
                for row in interfaces
                if row.ofport in ([], [-1])
            }

    def close(self) -> None:
        if self._connected:
            self._connected.ovsdb_connection.stop(self._timeout)

    def _commit(self, commands: Sequence[Any]) -> None:
        if not commands:
            return
        try:
            with self._api.transaction(check_error=True, log_errors=False) as batch:
                batch.extend(commands)
        except exceptions.TimeoutException:
            raise BridgeError(f"OVSDB did not answer in {self._timeout} s") from None
        except (exceptions.OvsdbAppException, RuntimeError) as error:
            raise BridgeError(str(error)) from error
        self._read()

    def _read(self) -> Mapping[str, BridgePort]:
        api = self._api
        with api.ovsdb_connection.lock:
            bridge = api.lookup("Bridge", self._name, None)
            if bridge is None:
                raise BridgeError(f"the bridge {self._name} does not exist")
            rows = {}
            for port in bridge.ports:
                name = port.name
                if name.startswith(_PREFIXES):
                    interface = port.interfaces[0]
                    labels = interface.external_ids
                    rows[name] = BridgePort(
                        name=name,
                        port_id=labels.get("iface-id", ""),
                        mac=labels.get("attached-mac", "").lower(),
                        router_id=labels.get(ROUTER_KEY, ""),
                        wired=port.tag != [_DEAD_VLAN] and interface.ofport != [-1],
                    )
            self._rows = api.idl.change_seqno, rows
        return rows

    @property
    def _api(self) -> Any:
        with self._connecting:
            if self._connected is None:
                self._connected = self._connect()
        return self._connected

    def _connect(self) -> Any:
        schema = idlutils.get_schema_helper(self._uri, "Open_vSwitch")
        for table, columns in _COLUMNS.items():
            schema.register_columns(table, columns)

        class Api(impl_idl.OvsdbIdl):
            # ovsdbapp keeps one connection per class, and Neutron has its own.
            _ovsdb_connection = None

        idl = connection.OvsdbIdl(self._uri, schema)
        return Api(connection.Connection(idl, self._timeout))
