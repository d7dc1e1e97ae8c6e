"""Gateway bridges, and the networks that they lead to, through OVSDB."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from ovsdbapp.backend.ovs_idl import command

from l3_route_agent.model import names
from l3_route_agent.model.router import Port
from l3_route_agent.model.uplink import Pair, Switch, SwitchBridge, SwitchPort, Wiring
from l3_route_agent.ovs.database import BridgeError, Database, Endpoint, refusal
from l3_route_agent.plan.flows import UNTAGGED

_PAIR_KEY, _HOME_KEY = "l3-route-agent-gateway", "l3-route-agent-home"
_MINIMUM_BANDWIDTH = "minimum_bandwidth"
_COLUMNS = {
    "Open_vSwitch": ["next_cfg", "cur_cfg", "bridges"],
    "Bridge": [
        "name",
        "ports",
        "datapath_type",
        "datapath_id",
        "external_ids",
        "other_config",
    ],
    "Port": ["name", "interfaces", "tag", "other_config", "qos"],
    "QoS": ["external_ids"],
    "Interface": ["name", "type", "options", "ofport", "error"],
}


class Attachment(NamedTuple):
    """Where the L2 agent has wired a port to."""

    physical_network: str
    vlan: int
    local_vlan: int


class _MovePort(command.BaseCommand):
    """Keeps the row, and with it the port's type, members, VLANs and QoS."""

    def __init__(self, api: Any, name: str, source: str, target: str) -> None:
        super().__init__(api)
        self.name, self.source, self.target = name, source, target

    def run_idl(self, txn: Any) -> None:
        port = self.api.lookup("Port", self.name)
        source = self.api.lookup("Bridge", self.source)
        target = self.api.lookup("Bridge", self.target)
        source.verify("ports")
        target.verify("ports")
        source.ports = [each for each in source.ports if each.uuid != port.uuid]
        target.ports = [*target.ports, port]


class GatewayBridges:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._database = Database(endpoint, _COLUMNS)

    @property
    def version(self) -> int:
        """Changes whenever a row does."""
        return int(self._database.api.idl.change_seqno)

    def read(self) -> Switch:
        api = self._database.api
        bridges = {}
        ports: dict[str, SwitchPort] = {}
        with api.ovsdb_connection.lock:
            for bridge in api.tables["Bridge"].rows.values():
                name, labels = bridge.name, bridge.external_ids
                physical, _, uplink = labels.get(_PAIR_KEY, "").partition(":")
                bridges[name] = SwitchBridge(
                    datapath_type=bridge.datapath_type or "system",
                    mac=bridge.other_config.get("hwaddr", ""),
                    pair=Pair(physical, uplink) if uplink else None,
                    home=labels.get(_HOME_KEY, ""),
                )
                for port in bridge.ports:
                    members = port.interfaces
                    bond = SwitchPort(name, bond=port.name)
                    ports.update((each.name, bond) for each in members)
                    peer = members[0].options.get("peer", "")
                    ports[port.name] = SwitchPort(name, peer)
        return Switch(bridges, ports)

    def wire(self, pair: Pair, wanted: Wiring) -> None:
        """In one transaction, from whatever is there."""
        api, switch = self._database.api, self.read()
        commands = self._datapath_id_commands(pair) if wanted.physical_exists else []
        for name, exists, mac in (
            (pair.physical, wanted.physical_exists, wanted.physical_mac),
            (pair.bridge, wanted.built, wanted.bridge_mac),
        ):
            found = switch.bridges.get(name)
            if exists and not found:
                commands.append(api.add_br(name, False, wanted.datapath_type))
            if exists and mac:
                setting = "other_config", {"hwaddr": mac}
                commands.append(api.db_set("Bridge", name, setting))
            elif exists and found and found.mac:
                commands.append(api.db_remove("Bridge", name, "other_config", "hwaddr"))
        if wanted.built:
            labels = {_PAIR_KEY: str(pair), _HOME_KEY: wanted.home}
            commands.append(api.db_set("Bridge", pair.bridge, ("external_ids", labels)))
        commands += self._patch_commands(pair, wanted, switch)
        commands += self._uplink_commands(pair, wanted, switch)
        if not wanted.built:
            commands.append(api.del_br(pair.bridge))
        if not wanted.physical_exists:
            commands.append(api.del_br(pair.physical))
        self._database.commit(commands)
        if wanted.uplink_in == pair.bridge:
            self.uplink_ports(pair)

    def uplink_ports(self, pair: Pair) -> list[int]:
        """Its OpenFlow ports: one, unless it is an OVS bond."""
        api = self._database.api
        with api.ovsdb_connection.lock:
            members = api.lookup("Port", pair.uplink).interfaces
            working = [each.ofport[0] for each in members if not refusal(each)]
            if not working:
                raise BridgeError(f"OVS refuses {pair.uplink}: {refusal(members[0])}")
        return sorted(working)

    def lacking_qos(self, pair: Pair) -> Any:
        """The id of the L2 agent's minimum-bandwidth queues, if the uplink lacks them.

        The L2 agent gives them only to NICs that are in the physical bridge itself.
        """
        api = self._database.api
        with api.ovsdb_connection.lock:
            port = api.lookup("Port", pair.uplink)
            if port.qos or any(each.type for each in port.interfaces):
                return None
            rows = api.tables["QoS"].rows.values()
            found = (
                r for r in rows if r.external_ids.get("_type") == _MINIMUM_BANDWIDTH
            )
            return next((each.uuid for each in found), None)

    def set_qos(self, pair: Pair, qos_id: Any) -> None:
        self._database.commit(
            [self._database.api.db_set("Port", pair.uplink, ("qos", qos_id))]
        )

    def attachments(self, ports: Iterable[Port]) -> dict[str, Attachment]:
        """By port id, for those on a flat or VLAN network."""
        api, found = self._database.api, {}
        with api.ovsdb_connection.lock:
            for port in ports:
                row = api.lookup("Port", port.device, None) or api.lookup(
                    "Port", names.veth_peer(port.device), None
                )
                notes = row.other_config if row else {}
                if notes.get("network_type") in ("flat", "vlan"):
                    vlan = notes.get("segmentation_id", "")
                    found[port.id] = Attachment(
                        notes["physical_network"],
                        int(vlan) if vlan.isdecimal() else UNTAGGED,
                        int(notes["tag"]),
                    )
        return found

    def close(self) -> None:
        self._database.close()

    def _datapath_id_commands(self, pair: Pair) -> list[Any]:
        """It would follow the bridge's MAC, and the L2 agent hangs when it changes."""
        api = self._database.api
        with api.ovsdb_connection.lock:
            row = api.lookup("Bridge", pair.physical, None)
            if not row or not row.datapath_id or "datapath-id" in row.other_config:
                return []
            setting = "other_config", {"datapath-id": row.datapath_id[0]}
        return [api.db_set("Bridge", pair.physical, setting)]

    def _patch_commands(self, pair: Pair, wanted: Wiring, switch: Switch) -> list[Any]:
        api, commands = self._database.api, []
        for name, (bridge, peer) in pair.patches.items():
            if wanted.built and wanted.physical_exists:
                patch = ("type", "patch"), ("options", {"peer": peer})
                commands.append(api.add_port(bridge, name, may_exist=True))
                commands.append(api.db_set("Interface", name, *patch))
            elif name in switch.ports:
                commands.append(api.del_port(name))
        return commands

    def _uplink_commands(self, pair: Pair, wanted: Wiring, switch: Switch) -> list[Any]:
        api = self._database.api
        source = switch.ports.get(pair.uplink, SwitchPort("")).bridge
        if source == wanted.uplink_in:
            return []
        if not source:
            return [api.add_port(wanted.uplink_in, pair.uplink)]
        if not wanted.uplink_in:
            return [api.del_port(pair.uplink)]
        return [_MovePort(api, pair.uplink, source, wanted.uplink_in)]
