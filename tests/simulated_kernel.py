"""One namespace and its OVS rows, in memory, for running the planner with no root.

functional/node/test_simulated_kernel.py holds each of its steps against the real one.
It has no link-local addresses and no veth pairs, and its buckets follow the weights.
"""

import itertools

from l3_route_agent.model import ip, shares
from l3_route_agent.model.kernel import (
    BUCKETS,
    MAIN_TABLE,
    PIN_TABLES,
    PROTOCOL_KERNEL,
    Group,
    Leg,
    Link,
    Observed,
    ObservedPins,
    ObservedPolicy,
    Route,
)
from l3_route_agent.plan import steps

_CONNECTED_METRIC_V6 = 256
_NO_WAY = "no way to the nexthop"


def narrowed(whole, survey):
    """What a survey of some shares of a fip namespace finds."""
    rules, routes, neighbours = whole.policy
    devices, tables, rules = shares.extent(survey.devices, survey.tables, rules)
    return whole._replace(
        links={name: link for name, link in whole.links.items() if name in devices},
        addresses={a: ok for a, ok in whole.addresses.items() if a.device in devices},
        routes=[r for r in whole.routes if any(g.device in devices for g in r.legs)],
        policy=ObservedPolicy(
            rules,
            [route for route in routes if route.table in tables],
            {key: mac for key, mac in neighbours.items() if key[0] in devices},
        ),
    )


class SimulatedKernel:
    def __init__(self, observed=None, rows=()):
        self.exists = observed is not None
        self.rows = dict(rows)
        # Whether flows keep every group's buckets in use.
        self.busy = False
        # Gateways that it takes no route or nexthop object for.
        self.forbidden = set()
        found = observed or Observed(
            {}, {}, (), {}, [], None, False, False, b"", {}, {}
        )
        self.sysctls, self.links = dict(found.sysctls), dict(found.links)
        self.addresses = dict(found.addresses)
        self.routes = [*found.routes, *found.policy.routes, *found.pins.routes]
        self.elements, self.armed = found.elements, found.armed
        self.nexthops, self.groups = dict(found.nexthops), dict(found.groups)
        self.rules = [*found.policy.rules, *found.pins.rules]
        self.neighbours = dict(found.policy.neighbours)
        # By direction and handle.
        self.limits = {(limit.direction, n): limit for n, limit in found.limits}

    def observe(self, survey):
        if not self.exists:
            return None
        routes = sorted(self.routes, key=lambda route: route.metric)
        others = [route for route in routes if route.table != MAIN_TABLE]
        both = self.rules, others
        pins = ObservedPins(
            *([e for e in some if e.table in PIN_TABLES] for some in both)
        )
        rest = ([e for e in some if e.table not in PIN_TABLES] for some in both)
        policy = ObservedPolicy(*rest, dict(self.neighbours))
        whole = Observed(
            {n: self.sysctls.get(n, -1) for n in survey.sysctls if self._has_sysctl(n)},
            dict(self.links),
            frozenset(),
            dict(self.addresses),
            [route for route in routes if route.table == MAIN_TABLE],
            self.elements,
            self.elements is not None,
            self.armed,
            b"",
            dict(self.nexthops),
            {
                n: group._replace(busy=self.busy and bool(group.idle_seconds))
                for n, group in self.groups.items()
            },
            policy if survey.policy else ObservedPolicy([], [], {}),
            [
                (handle, limit)
                for (_, handle), limit in sorted(self.limits.items())
                if limit.device in survey.limited
            ],
            pins,
        )
        return whole if survey.tables is None else narrowed(whole, survey)

    def apply(self, step):
        """Returns what it refused, as the agent's applier does."""
        match step:
            case steps.CreateNamespace():
                self.exists = True
            case steps.Plug(ports):
                self._unplug(ports.drop_rows, ports.drop_links)
                self.rows |= {r.name: r._replace(wired=True) for r in ports.write_rows}
                for name, mac, mtu in ports.configure:
                    if name in self.links and self.links[name].mac != mac:
                        self.set_down(name)
                    self.links[name] = Link(name, mac, mtu, True)
                for device, address, length in self.addresses:
                    if device in ports.reset:
                        self._connect(device, address, length)
            case steps.Unplug(ports):
                self._unplug(ports.rows, ports.links)
            case steps.Sysctls(values):
                self.sysctls |= values
            case steps.Table(change):
                self._change_table(change)
            case steps.ReleaseIptables() | steps.RestoreIptables():
                self.armed = True
            case steps.AddAddresses(addresses):
                for each in addresses:
                    self.addresses[each] = True
                    self._connect(*each)
            case steps.RemoveAddresses(addresses):
                for each in addresses:
                    self.remove_address(each)
            case steps.Routes(changes):
                return {c: _NO_WAY for c in changes if not self._change_route(*c)}
            case steps.Rules(changes):
                for install, rule in changes:
                    (self.rules.append if install else self.rules.remove)(rule)
            case steps.Neighbours(changes):
                for install, device, address, mac in changes:
                    self.neighbours[device, address] = mac
                    if not install:
                        del self.neighbours[device, address]
            case steps.Limits(changes):
                for install, limit, handle in changes:
                    handle = handle or max((n for _, n in self.limits), default=0) + 1
                    self.limits[limit.direction, handle] = limit
                    if not install:
                        del self.limits[limit.direction, handle]
            case steps.TryLegs(trials):
                return {leg: _NO_WAY for _, leg in trials if not self._reaches(leg)}
            case steps.AddNexthops(wanted, dry_run, onlink):
                bad = {leg for _, leg in wanted if not self._reaches(leg, onlink)}
                if not dry_run:
                    self.nexthops |= {n: leg for n, leg in wanted if leg not in bad}
                return dict.fromkeys(bad, _NO_WAY)
            case steps.AddGroups() | steps.Steer():
                for number, weights, idle_seconds, *_ in step.settings:
                    self._write_group(number, weights, idle_seconds)
                self.apply(steps.Rules(getattr(step, "rules", ())))
            case steps.DeleteNexthops(numbers):
                self.delete_nexthops(numbers)
        return {}

    def set_down(self, device):
        self.links[device] = self.links[device]._replace(up=False)
        self.addresses = {
            a: True for a in self.addresses if a.device != device or len(a.address) == 4
        }
        self._flush(device, (4, 6))
        self.delete_nexthops(
            [n for n, g in self.nexthops.items() if g.device == device]
        )

    def remove_address(self, address):
        device, version = address.device, ip.version(address.address)
        self.addresses.pop(address, None)
        prefix = ip.prefix_of(*address[1:])
        self.routes = [
            route
            for route in self.routes
            if (route.prefix, route.legs, route.protocol)
            != (prefix, (Leg(device),), PROTOCOL_KERNEL)
        ]
        left = [a for a in self.addresses if a.device == device]
        for each in left:
            if ip.prefix_of(*each[1:]) == prefix:
                self._connect(*each)
        if version == 4 and all(len(each.address) != 4 for each in left):
            self._flush(device, (4,))

    def delete_nexthops(self, numbers):
        for number in numbers:
            self.nexthops.pop(number, None)
            self.groups.pop(number, None)
        for number, group in list(self.groups.items()):
            del self.groups[number]
            if left := {n: w for n, w in group.weights.items() if n in self.nexthops}:
                self._write_group(number, left, group.idle_seconds)
            if len(left) == 1 < len(group.weights):
                # The real one lacks its twin then, and is read so.
                self.groups[number].weights.update(dict.fromkeys(left, 0))
        left = {0, *self.groups, *self.nexthops}
        self.routes = [route for route in self.routes if route.group in left]

    def _has_sysctl(self, name):
        parts = name.split("/")
        return parts[1] != "conf" or parts[2] in ("all", "default", *self.links)

    def _unplug(self, rows, links):
        for name in (*rows, *links):
            self.rows.pop(name, None)
            if name in self.links:
                self.set_down(name)
                del self.links[name]
                for key in [
                    k for k, each in self.limits.items() if each.device == name
                ]:
                    del self.limits[key]
                self.routes = [
                    r for r in self.routes if all(g.device != name for g in r.legs)
                ]
                self.addresses = {a: True for a in self.addresses if a.device != name}
                self.sysctls = {n: v for n, v in self.sysctls.items() if name not in n}

    def _flush(self, device, versions):
        """A multipath route stays while it has a leg elsewhere."""
        self.routes = [
            route
            for route in self.routes
            if {leg.device for leg in route.legs} != {device}
            or ip.version(route.network) not in versions
        ]
        self.neighbours = {k: m for k, m in self.neighbours.items() if k[0] != device}

    def _connect(self, device, address, length):
        prefix, legs = ip.prefix_of(address, length), (Leg(device),)
        route = Route(*prefix, 0, legs, protocol=PROTOCOL_KERNEL, source=address)
        if ip.version(address) == 6:
            route = route._replace(metric=_CONNECTED_METRIC_V6, source=b"")
        is_new = all(each[:6] != route[:6] for each in self.routes)
        if is_new and length != 32:
            self.routes.append(route)

    def _reaches(self, leg, onlink=False):
        if not (leg.device in self.links and self.links[leg.device].up):
            return False
        return leg.nexthop not in self.forbidden and (
            onlink
            or not leg.nexthop
            or any(
                route.legs == (Leg(leg.device),)
                and ip.contains(route.prefix, leg.nexthop)
                for route in self.routes
            )
        )

    def _change_route(self, install, route):
        if not install:
            self.routes = [each for each in self.routes if each != route]
            return True
        if not all(map(self._reaches, route.legs)):
            return False
        if route.group and route.group not in {*self.groups, *self.nexthops}:
            return False
        slot = route.table, *route[:3]
        rivals = (i for i, r in enumerate(self.routes) if (r.table, *r[:3]) == slot)
        position = next(rivals, len(self.routes))
        self.routes[position : position + 1] = [route]
        return True

    def _write_group(self, number, weights, idle_seconds):
        turns = itertools.cycle(
            n for n, weight in weights.items() for _ in range(weight or 1)
        )
        layout = tuple(itertools.islice(turns, BUCKETS))
        self.groups[number] = Group(dict(weights), idle_seconds, layout, False)

    def _change_table(self, change):
        before = {} if change.rebuild else self.elements
        self.elements = {
            name: {
                key: value
                for key, value in before.get(name, {}).items()
                if name not in change.flush and key not in change.delete.get(name, ())
            }
            | change.add.get(name, {})
            for name in {*before, *change.add}
        }
