"""Has routers fetched again after changes for which the server sends no update."""

import random
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from neutron_lib import constants

from l3_route_agent.agent.timers import Timers
from l3_route_agent.model import gateway_api
from l3_route_agent.model.objects import Fields, fields_of

# Every node of the cloud hears of an external subnet at the same moment.
_EXTERNAL_SPREAD_SECONDS = 10
# With the name servers, all that a router's payload says of a subnet.
_SUBNET_KEYS = ("cidr", "gateway_ip", "ipv6_ra_mode", "subnetpool_id")


class Hosted(Protocol):
    router_id: str

    @property
    def accepted(self) -> Mapping[str, Any]:
        """The last payload that was understood."""

    @property
    def hosts_snat(self) -> bool: ...

    def has_policy(self, policy_id: str) -> bool: ...

    def refetch(self) -> None: ...


class Staleness:
    def __init__(self, routers: Callable[[], list[Hosted]], timers: Timers) -> None:
        self._routers = routers
        # What was last pushed of each object that concerns us. A fetch may be on its
        # way, so a change back to what the payload says is news too.
        self._heard: dict[str, object] = {}
        self._timers = timers

    def forget(self) -> None:
        """At a full sync: pushes may have been lost."""
        self._heard = {}

    def notice_port(self, port: Fields) -> None:
        if "network_id" not in port:
            self._heard.pop(port["id"], None)
        elif (port.get("device_owner") or "").startswith(
            constants.DEVICE_OWNER_NETWORK_PREFIX
        ):
            self._notice_router_port(port)
        else:
            self._notice_vm_port(port)

    def notice_subnet(self, subnet: Fields) -> None:
        """One that is edited, or that an external network gains or loses."""
        facts = _pushed_subnet(subnet) if "cidr" in subnet else None
        heard = self._heard.pop(subnet["id"], None)
        delay = random.uniform(0, _EXTERNAL_SPREAD_SECONDS)
        for router in self._routers():
            gateways = gateway_api.ports_of(router.accepted)
            for port in _ports(router):
                subnets = (
                    *(port.get("subnets") or ()),
                    *(port.get("extra_subnets") or ()),
                )
                known = next((s for s in subnets if s.get("id") == subnet["id"]), None)
                outside = port in gateways
                if known or (
                    outside and port["network_id"] == subnet.get("network_id")
                ):
                    if facts:
                        self._heard[subnet["id"]] = facts
                    if facts != (heard or (known and _known_subnet(known))):
                        self._timers.call_later(delay * outside, router.refetch)

    def notice_policy(self, policy: Fields) -> None:
        for router in self._routers():
            if router.has_policy(policy["id"]):
                router.refetch()

    def _notice_router_port(self, port: Fields) -> None:
        """One that is set up or down, or that binding gives its deferred address."""
        facts = port["admin_state_up"], bool(port.get("fixed_ips"))
        owners = (r for r in self._routers() if r.router_id == port["device_id"])
        for router in owners:
            for known in _ports(router):
                if known["id"] == port["id"]:
                    was = (
                        known.get("admin_state_up", True),
                        bool(known.get("fixed_ips")),
                    )
                    if facts != was or facts != self._heard.get(port["id"], facts):
                        router.refetch()
                    self._heard[port["id"]] = facts

    def _notice_vm_port(self, port: Fields) -> None:
        """Whether its floating IP is on the network node depends on its host's mode."""
        bindings = map(fields_of, port.get("bindings") or ())
        host = next(
            (b["host"] for b in bindings if b["status"] == constants.ACTIVE), ""
        )
        heard = self._heard.get(port["id"])
        if heard == host:
            return
        # Before its first binding, a port's floating IP is on the network node.
        is_first = heard == "" or (
            heard is None and (port.get("revision_number") or 0) <= 1
        )
        for router in self._routers():
            inside = router.accepted.get(constants.INTERFACE_KEY) or ()
            if router.hosts_snat and any(
                each.get("network_id") == port["network_id"] for each in inside
            ):
                self._heard[port["id"]] = host
                floating_ips = router.accepted.get(constants.FLOATINGIP_KEY) or ()
                if not is_first or port["id"] in (
                    each.get("port_id")
                    for each in floating_ips
                    if isinstance(each, dict)
                ):
                    router.refetch()


def _ports(router: Hosted) -> Iterator[Mapping[str, Any]]:
    payload = router.accepted
    interfaces = payload.get(constants.INTERFACE_KEY) or ()
    return filter(None, (*interfaces, *gateway_api.ports_of(payload)))


def _pushed_subnet(subnet: Fields) -> tuple[object, ...]:
    servers = map(fields_of, subnet.get("dns_nameservers") or ())
    ordered = [each["address"] for each in sorted(servers, key=lambda s: s["order"])]
    return (*map(subnet.get, _SUBNET_KEYS), ordered)


def _known_subnet(subnet: Mapping[str, Any]) -> tuple[object, ...]:
    return (*map(subnet.get, _SUBNET_KEYS), subnet.get("dns_nameservers") or [])
