"""Everything that the kernel should hold for one router."""

import dataclasses
from dataclasses import dataclass

from l3_route_agent.model import nat, routes
from l3_route_agent.model.kernel import Address, Elements, RuleOptions
from l3_route_agent.model.router import Router, Settings

HASH_POLICY_SYSCTLS = (
    "ipv4/fib_multipath_hash_policy",
    "ipv6/fib_multipath_hash_policy",
)
FIVE_TUPLE_HASH = 1
COMPAT_MODE_SYSCTL = "ipv4/nexthop_compat_mode"
_SYSCTLS = {
    "netfilter/nf_conntrack_tcp_be_liberal": 1,
    "ipv4/ip_forward": 1,
    "ipv4/conf/all/arp_ignore": 1,
    "ipv4/conf/all/arp_announce": 2,
    "ipv4/conf/all/promote_secondaries": 1,
}
_ACCEPT_RA_WHILE_FORWARDING = 2


@dataclass(frozen=True)
class Desired:
    router: Router
    settings: Settings
    # Paths under /proc/sys/net.
    sysctls: dict[str, int]
    # In order: on a device, the first address of a subnet is its primary.
    addresses: tuple[Address, ...]
    aliases: tuple[Address, ...]
    selection: routes.Selection
    elements: Elements

    def hindered(
        self, lost_devices: frozenset[str], refusals: routes.Refusals
    ) -> "Desired":
        """The best that can be had without those devices and nexthops."""
        if not lost_devices and not refusals:
            return self
        return dataclasses.replace(
            self,
            addresses=tuple(a for a in self.addresses if a.device not in lost_devices),
            aliases=tuple(a for a in self.aliases if a.device not in lost_devices),
            selection=routes.select_routes(
                self.router, self.settings, lost_devices, refusals
            ),
        )


def rule_options(settings: Settings) -> RuleOptions:
    return RuleOptions(
        settings.random_fully, settings.ingress_mark, settings.count_floating_ips
    )


def desire(router: Router, settings: Settings) -> Desired:
    gateway_device = router.gateway.device if router.gateway else ""
    selection = routes.select_routes(router, settings, frozenset(), {})
    # With it on, each change of a group raises an event for every route that uses it.
    compat_mode = int(not (selection.ecmp and settings.use_groups))
    return Desired(
        router=router,
        settings=settings,
        sysctls=_sysctls(router, settings) | {COMPAT_MODE_SYSCTL: compat_mode},
        addresses=tuple(
            Address(port.device, *fixed)
            for port in router.ports
            for fixed in port.fixed_ips
        ),
        aliases=tuple(
            Address(gateway_device, floating_ip.address, 32)
            for floating_ip in router.floating_ips
        ),
        selection=selection,
        elements=nat.nat_elements(router, settings.count_floating_ips),
    )


def _sysctls(router: Router, settings: Settings) -> dict[str, int]:
    sysctls = dict(_SYSCTLS)
    if settings.use_ipv6:
        if router.gateway:
            # First: turning forwarding on drops learned defaults, unless this is 2.
            learns = routes.learns_default_v6(router, settings)
            conf = f"ipv6/conf/{router.gateway.device}"
            sysctls[f"{conf}/accept_ra"] = _ACCEPT_RA_WHILE_FORWARDING if learns else 0
            sysctls[f"{conf}/forwarding"] = 1
        sysctls["ipv6/conf/all/forwarding"] = 1
    return sysctls
