"""Everything that the kernel should hold in one namespace."""

import dataclasses
import functools
from dataclasses import dataclass

from l3_route_agent.model import ip, limits, names, nat, routes
from l3_route_agent.model.kernel import (
    MAIN_TABLE,
    Address,
    Elements,
    Limit,
    RuleOptions,
    Survey,
)
from l3_route_agent.model.pins import UNNUMBERED, Pins, pins_of
from l3_route_agent.model.policy import Policy
from l3_route_agent.model.router import Port, Router, Settings
from l3_route_agent.model.virtual import Virtual, aliases_of, virtual_objects

HASH_POLICY_SYSCTLS = (
    "ipv4/fib_multipath_hash_policy",
    "ipv6/fib_multipath_hash_policy",
)
FIVE_TUPLE_HASH = 1
ALL_FORWARDING_SYSCTL = "ipv6/conf/all/forwarding"
ALL_REVERSE_PATH_SYSCTL = "ipv4/conf/all/rp_filter"
COMPAT_MODE_SYSCTL = "ipv4/nexthop_compat_mode"
# Rules that load only on a kernel that can have HA routers.
HA_TRIAL = RuleOptions(True, 0, vrrp_subnet=(bytes(4), 32))
_SYSCTLS = {
    "netfilter/nf_conntrack_tcp_be_liberal": 1,
    "ipv4/ip_forward": 1,
    "ipv4/conf/all/arp_ignore": 1,
    "ipv4/conf/all/arp_announce": 2,
    "ipv4/conf/all/promote_secondaries": 1,
}
# By default, a connection that begins while nobody listens never tells of its end.
_NAT_LOG_SYSCTLS = {
    "netfilter/nf_conntrack_events": 1,
    "netfilter/nf_conntrack_timestamp": 1,
}
_ACCEPT_RA_WHILE_FORWARDING = 2
_NO_LINK_LOCAL = 1


@dataclass(frozen=True)
class Desired:
    namespace: str
    # As much of the router as this namespace has.
    router: Router
    settings: Settings
    # Paths under /proc/sys/net.
    sysctls: dict[str, int]
    # In order: on a device, the first address of a subnet is its primary.
    addresses: tuple[Address, ...]
    aliases: tuple[Address, ...]
    selection: routes.Selection
    # Empty in a namespace that has no table of ours.
    elements: Elements
    # The device by which floating IPs are reached, with the network outside.
    way_out: Port | None
    virtual: Virtual | None = None
    standby: bool = False
    # It belongs to a distributed router, and so has a policy.
    distributed: bool = False
    policy: Policy = dataclasses.field(default_factory=Policy)
    # Devices whose address and MAC the router has on many hosts.
    replicated: frozenset[str] = frozenset()
    # On the ways out. None if tc is not ours.
    limits: tuple[Limit, ...] | None = None
    # The planner knows which of the pending prefixes were in use.
    closed: frozenset[ip.Prefix] = frozenset()
    # It has only some routers' shares of a fip namespace, and its pass reads no other.
    is_partial: bool = False

    @property
    def is_shared(self) -> bool:
        """Other routers have objects in the same namespace."""
        return self.namespace.startswith(names.FLOATING_NAMESPACE_PREFIX)

    @property
    def ways_out(self) -> tuple[Port, ...]:
        return (self.way_out, *self.router.other_gateways) if self.way_out else ()

    @functools.cached_property
    def pins(self) -> Pins:
        if not self.elements:
            return Pins()
        others = (r.prefix for r in self.policy.routes if r.table == MAIN_TABLE)
        return pins_of(
            self.router, self.settings, self.selection, self.closed.union(others)
        )

    @property
    def pin_sysctls(self) -> dict[str, int]:
        """Or a reverse path filter would find a draining prefix unreachable."""
        legs = filter(None, self.pins.tables.get(UNNUMBERED, {}).values())
        return {f"ipv4/conf/{leg.device}/src_valid_mark": 1 for leg in legs}

    @property
    def reverse_path_sysctls(self) -> list[str]:
        """Those of the devices where a strict filter would drop what pins let in."""
        devices = sorted(self.pins.asymmetric_devices)
        return [f"ipv4/conf/{each}/rp_filter" for each in devices]

    @property
    def devices(self) -> tuple[str, ...]:
        veth_pairs = self.policy.veth_pairs
        return (*(p.device for p in self.router.ports), *(j.device for j in veth_pairs))

    @property
    def rule_options(self) -> RuleOptions:
        vrrp = self.router.vrrp
        return rule_options(self.settings)._replace(
            distributed=self.distributed,
            vrrp_subnet=ip.prefix_of(*vrrp.port.fixed_ips[0]) if vrrp else None,
            pins=bool(self.pins),
            several_gateways=bool(self.router.other_gateways),
        )

    @property
    def other_kinds(self) -> list[RuleOptions]:
        """Our table as other kinds have it. A former HA router shows by its port."""
        own = self.rule_options
        plain = (own._replace(distributed=d, vrrp_subnet=None) for d in (False, True))
        return [each for each in plain if each != own]

    @property
    def survey(self) -> Survey:
        veth_pairs = self.policy.veth_pairs
        limited = () if self.limits is None else self.ways_out
        loose = self.reverse_path_sysctls
        return Survey(
            devices=self.devices,
            sysctls=(
                *(*self.sysctls, *self.pin_sysctls, *HASH_POLICY_SYSCTLS),
                *(*loose, *[ALL_REVERSE_PATH_SYSCTL] * bool(loose)),
            ),
            rule_options=self.rule_options if self.elements else None,
            use_ipv6=self.settings.use_ipv6,
            policy=self.distributed,
            peer_namespace=veth_pairs[0].peer_namespace if veth_pairs else "",
            limited=tuple(port.device for port in limited),
            tables=tuple(self.policy.tables) if self.is_partial else None,
        )

    def on_standby(self) -> "Desired":
        """It is ready to forward, so that a failover waits for no agent.

        Our table drops its packets, until keepalived first advertises. Its gateway must
        not learn an address, or answer for ndp_proxy.
        """
        gateway = f"ipv6/conf/{names.GATEWAY_PREFIX}"
        off = (name for name in self.sysctls if name.startswith(gateway))
        sysctls = self.sysctls | dict.fromkeys(off, 0)
        elements = self.elements | {nat.Set.STANDBY: dict.fromkeys((4, 6))}
        return dataclasses.replace(
            self, standby=True, sysctls=sysctls, elements=elements
        )

    def without_ipv6_forwarding(self) -> "Desired":
        off = (name for name in self.sysctls if name.endswith("/forwarding"))
        return dataclasses.replace(self, sysctls=self.sysctls | dict.fromkeys(off, 0))

    def hindered(
        self, lost_devices: frozenset[str], refusals: routes.Refusals
    ) -> "Desired":
        """The best that can be had without those devices and nexthops."""
        if not lost_devices and not refusals:
            return self
        refusals = {**self.selection.refusals, **refusals}
        selection = routes.select_routes(
            self.router, self.settings, lost_devices, refusals
        )
        if self.is_shared:
            # Each router's default and extra routes are in a table of its own.
            on_link = {p: r for p, r in selection.routes.items() if r.is_on_link}
            selection = routes.Selection({}, {}, routes=on_link)
        return dataclasses.replace(
            self,
            addresses=tuple(a for a in self.addresses if a.device not in lost_devices),
            aliases=tuple(a for a in self.aliases if a.device not in lost_devices),
            selection=selection,
            policy=self.policy.without(lost_devices),
            limits=self.limits
            and tuple(each for each in self.limits if each.device not in lost_devices),
        )


def rule_options(settings: Settings) -> RuleOptions:
    return RuleOptions(
        settings.random_fully,
        settings.ingress_mark,
        settings.count_floating_ips,
        most_connections=settings.most_connections,
    )


def desire(
    router: Router,
    settings: Settings,
    namespace: str = "",
    marks: nat.Marks | None = None,
) -> Desired:
    """A namespace that has its own gateway port, if any."""
    gateway, vrrp = router.gateway, router.vrrp
    if vrrp:
        settings = dataclasses.replace(settings, use_groups=True)
    selection = routes.select_routes(router, settings, frozenset(), {})
    # With it on, each change of a group raises an event for every route that uses it.
    fails_over = settings.use_groups and any(
        len(c) > 1 for c in selection.ecmp.values()
    )
    return Desired(
        namespace=namespace or names.namespace(router.id),
        router=router,
        settings=settings,
        sysctls=_sysctls(router, settings) | {COMPAT_MODE_SYSCTL: int(not fails_over)},
        addresses=tuple(
            Address(port.device, *fixed)
            for port in ([vrrp.port] if vrrp else router.ports)
            for fixed in port.fixed_ips
        ),
        aliases=() if vrrp else aliases_of(router),
        selection=selection,
        elements=nat.nat_elements(router, settings.count_floating_ips, marks),
        way_out=gateway,
        virtual=virtual_objects(router, settings) if vrrp else None,
        limits=limits.limits_on(gateway, router),
    )


def _sysctls(router: Router, settings: Settings) -> dict[str, int]:
    sysctls = _SYSCTLS | (_NAT_LOG_SYSCTLS if settings.logs_nat else {})
    if settings.use_ipv6:
        for port in router.gateways:
            # First: turning forwarding on drops learned defaults, unless this is 2.
            learns = port is router.gateway and routes.learns_default_v6(
                router, settings
            )
            conf = f"ipv6/conf/{port.device}"
            sysctls[f"{conf}/accept_ra"] = _ACCEPT_RA_WHILE_FORWARDING if learns else 0
            sysctls[f"{conf}/forwarding"] = 1
        sysctls[ALL_FORWARDING_SYSCTL] = 1
    if router.vrrp:
        # Lets VPN daemons listen on the standby too.
        sysctls["ipv4/ip_nonlocal_bind"] = 1
    if router.vrrp and settings.use_ipv6:
        # The link-local addresses are keepalived's, and a standby learns no other.
        for each in ("all", "default"):
            sysctls[f"ipv6/conf/{each}/addr_gen_mode"] = _NO_LINK_LOCAL
        for each in ("default", *(p.device for p in router.interfaces if p.enabled)):
            sysctls[f"ipv6/conf/{each}/accept_ra"] = 0
            sysctls[f"ipv6/conf/{each}/forwarding"] = 1
    return sysctls
