"""Has the running agent ask the server which Neutron ports have some addresses."""

from collections.abc import Callable, Iterable
from typing import Any

from l3_route_agent.diagnosis import roles
from l3_route_agent.model import ip
from l3_route_agent.model.router import Router
from l3_route_agent.state import State
from l3_route_agent.state.questions import NoAnswer

Port = dict[str, Any]
# A network's id, and an address on it.
Key = tuple[str | None, bytes]


class Directory:
    """Without the agent or the server it warns, once, and knows of no port."""

    def __init__(self, state: State, warn: Callable[[str], None]) -> None:
        self._state, self._warn = state, warn
        self.works = True
        self._ports: dict[Key, Port | None] = {}

    def load(self, keys: Iterable[Key]) -> None:
        """Asks about all at once."""
        new = [key for key in set(keys) if key[0] and key not in self._ports]
        if not (new and self.works):
            return
        networks = sorted({str(network_id) for network_id, _ in new})
        addresses = {"ip_address": sorted({ip.show(address) for _, address in new})}
        try:
            found = self._state.ask(
                "ports", {"network_id": networks, "fixed_ips": addresses}
            )
        except NoAnswer as error:
            self.works = False
            self._warn(f"Ports are not named: {error}")
            return
        self._ports |= dict.fromkeys(new) | {
            (port["network_id"], ip.parse_address(fixed["ip_address"])): port
            for port in found
            for fixed in port["fixed_ips"]
        }

    def port(self, network_id: str | None, address: bytes) -> Port | None:
        self.load([(network_id, address)])
        return self._ports.get((network_id, address))


def key_within(router: Router, address: bytes) -> Key:
    """For an address that may be on one of its subnets."""
    port = roles.port_toward(router, address)
    return port.network_id if port else None, address
