"""Seeded histories of one router, over a small world so that changes collide."""

import random
import uuid

from l3_route_agent.model import forwards, limits
from tests import payloads

OUTSIDE = 100
INSIDE = (1, 2, 3)
SCOPE = "7f1f1e0e-0000-4000-8000-000000000001"
DESTINATIONS = (
    *("0.0.0.0/0", "172.16.0.0/16", "172.16.1.0/24", "172.16.1.9/32", "10.2.0.0/24"),
    *(
        "198.19.0.0/24",
        "::/0",
        "2001:db8:f::/48",
        "2001:db8:f::9/128",
        "2001:db8:2::/64",
    ),
)
NEXTHOPS = (
    *(f"10.{network}.0.{host}" for network in INSIDE for host in (10, 11)),
    *(f"2001:db8:{network}::{host}" for network in INSIDE for host in (10, 11)),
    *("198.18.0.9", "2001:db8:100::9"),
)
PAIRS = [
    (destination, nexthop)
    for destination in DESTINATIONS
    for nexthop in NEXTHOPS
    if "." in destination or ":" in nexthop
]
_OTHER_GATEWAYS = (
    (OUTSIDE + 1, "198.19.1.2/24", "2001:db8:101::2/64"),
    (OUTSIDE + 2, "198.19.2.2/24"),
)


class History:
    def __init__(self, seed, with_resources=False):
        self.random = random.Random(seed)
        self.router_id = self._new_id()
        self._interfaces = {network: self._interface(network) for network in INSIDE}
        self._gateway = self._new_gateway()
        self._routes = self._new_routes()
        self._floating = self._new_floating()
        self._snat = True
        self._resources = [] if with_resources else None

    def step(self):
        """Changes a few things, and returns the payload."""
        chance = self.random.random
        for network, old in self._interfaces.items():
            if chance() < 0.3:
                self._interfaces[network] = self._interface(network, old)
        if chance() < 0.4:
            self._gateway = self._new_gateway(self._gateway)
        if chance() < 0.6:
            self._routes = self._new_routes(self._routes)
        if chance() < 0.6:
            self._floating = self._new_floating()
        if chance() < 0.3:
            self._snat = not self._snat
        if self._resources is None:
            return self._payload()
        self._resources = self._new_resources()
        return self._payload() | {"router_routes": self._resources}

    def additions(self):
        """Forwards and limits, as the agent adds them. Some of the forwards clash."""
        choice = self.random.choice
        outside = [f"198.18.0.{host}" for host in (2, 50, 51, 70, 71)]
        ports = (
            (80, None),
            (81, 8081),
            ("80:83", "90:93"),
            ("200:900", None),
            ("5:9", 5),
        )
        chosen = [
            payloads.forward(
                choice(outside),
                external,
                f"10.{choice(INSIDE)}.0.10",
                internal,
                choice(["tcp", "tcp", "udp", "icmp"]),
            )
            for external, internal in self._some(ports, 5)
        ]
        rules = [
            payloads.limited(
                address,
                **{
                    direction: (choice([0, 100, 2000]), choice([0, 80]))
                    for direction in self._some(["ingress", "egress"], 2)
                },
            )
            for address in self._some(outside, 5)
        ]
        return {forwards.PAYLOAD_KEY: chosen, limits.PAYLOAD_KEY: rules}

    def with_choices(self, payload, with_gateways):
        """With other terms for its route resources, and more gateways."""
        choice = self.random.choice
        checks = None, None, {"type": "icmp"}, {"type": "tcp", "port": 80}
        resources = [
            each
            | {
                "admin_state_up": choice([True, True, True, False]),
                "health_check": choice(checks),
            }
            for each in payload.get("router_routes", ())
        ]
        others = [
            payloads.port(
                network,
                *addresses,
                port_id=str(uuid.uuid5(uuid.UUID(self.router_id), addresses[0])),
                scopes=(choice([None, SCOPE]), choice([None, SCOPE])),
            )
            for network, *addresses in self._some(_OTHER_GATEWAYS, 2 * with_gateways)
        ]
        elsewhere = payloads.floating_ip("198.19.1.50", "10.1.0.10")
        elsewhere["floating_network_id"] = payloads.network_id(OUTSIDE + 1)
        return payload | {
            "router_routes": resources,
            "other_gw_ports": others,
            "enable_default_route_ecmp": choice([True, False]),
            "_floatingips": [*payload["_floatingips"], elsewhere],
        }

    def _payload(self):
        floating_ips = [
            payloads.floating_ip(
                address, f"10.{network}.0.{host}", port["address_scopes"]["4"]
            )
            for address, (network, host) in self._floating.items()
            if self._gateway and (port := self._interfaces[network])
        ]
        return payloads.router(
            *filter(None, self._interfaces.values()),
            gateway=self._gateway,
            floating_ips=floating_ips,
            routes=[payloads.route(*each) for each in self._routes],
            id=self.router_id,
            enable_snat=self._snat,
        )

    def _new_id(self):
        return str(uuid.UUID(int=self.random.getrandbits(128)))

    def _port(self, network, old, v4, v6, **fields):
        choice, chance = self.random.choice, self.random.random
        if chance() < 0.15:
            return None
        return payloads.port(
            network,
            *choice([(v4, v6), (v4, v6), (v4, v6), (v4,), (v6,), ()]),
            port_id=old["id"] if old and chance() < 0.7 else self._new_id(),
            scopes=(choice([None, None, SCOPE]), choice([None, None, SCOPE])),
            mtu=choice([1500, 1500, 1400]),
            mac_address=f"fa:16:3e:00:{network:02x}:{choice([1, 1, 1, 2]):02x}",
            **fields,
        )

    def _interface(self, network, old=None):
        host = self.random.choice([1, 1, 1, 2])
        v4, v6 = f"10.{network}.0.{host}/24", f"2001:db8:{network}::{host}/64"
        return self._port(
            network, old, v4, v6, admin_state_up=self.random.random() < 0.9
        )

    def _new_gateway(self, old=None):
        host = self.random.choice([2, 3])
        v4, v6 = f"198.18.0.{host}/24", f"2001:db8:100::{host}/64"
        extra = self._some(["198.19.0.0/24", "2001:db8:101::/64"], 2)
        port = self._port(OUTSIDE, old, v4, v6, extra=extra)
        for subnet in port["subnets"] if port else ():
            outlying = "198.18.9.1" if "." in subnet["cidr"] else "2001:db8:109::1"
            usual = subnet["gateway_ip"]
            subnet["gateway_ip"] = self.random.choice([usual, usual, None, outlying])
        return port

    def _new_routes(self, old=()):
        kept = [each for each in old if self.random.random() < 0.6]
        return list(dict.fromkeys(kept + self._some(PAIRS, 8)))

    def _new_resources(self):
        """Most are for a prefix that has a route already; some equal that route."""
        choice, chance = self.random.choice, self.random.random

        def changeable(destination):
            nexthops = [nexthop for each, nexthop in PAIRS if each == destination]
            return {
                "nexthop": None if chance() < 0.2 else choice(nexthops),
                "distance": choice([1, 1, 2, 200]),
                "weight": choice([1, 1, 3, 255]),
            }

        resources = [
            each | (changeable(each["destination"]) if chance() < 0.3 else {})
            for each in self._resources
            if chance() < 0.8
        ]
        for _ in range(self.random.randint(0, 6)):
            taken = [(each["destination"], each["nexthop"]) for each in resources]
            destination, nexthop = choice([*self._routes, *taken, choice(PAIRS)])
            fields = changeable(destination)
            if chance() < 0.3:
                fields["nexthop"] = nexthop
            resources.append(
                payloads.resource(destination, id=self._new_id(), **fields)
            )
        return resources

    def _new_floating(self):
        addresses = self._some([f"198.18.0.{host}" for host in range(50, 55)], 4)
        targets = [(network, host) for network in INSIDE for host in (10, 11)]
        return dict(zip(addresses, self.random.sample(targets, 4), strict=False))

    def _some(self, items, most):
        return self.random.sample(items, self.random.randint(0, most))
