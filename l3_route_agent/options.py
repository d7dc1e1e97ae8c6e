"""The options of the [l3_route_agent] section, and the settings that options give."""

import difflib
import math
import uuid
from collections.abc import Iterator
from pathlib import Path

from oslo_config import cfg, types

from l3_route_agent.model import ip
from l3_route_agent.model.choice import Choice
from l3_route_agent.model.parts import Kind
from l3_route_agent.model.router import Settings
from l3_route_agent.model.uplink import GatewayError, Pair, parse_pairs

GROUP = "l3_route_agent"
_DAY = 86400
_MOST_CONNECTIONS = 10_000_000
# A round of probes is a tenth of it, and no switch answers in much less.
_SHORTEST_DETECTION = 0.1


class _RouterId(types.String):  # type: ignore[misc]
    def __call__(self, value: object) -> str:
        try:
            return str(uuid.UUID(super().__call__(value)))
        except ValueError:
            raise ValueError(f"{value!r} is not a router id (a UUID)") from None


OPTIONS = [
    cfg.ListOpt(
        "router_kinds",
        item_type=types.String(
            choices=[kind.value for kind in Kind], quotes=True, ignore_case=True
        ),
        default=[kind.value for kind in Kind],
        help="The kinds of router to program: legacy, ha, dvr (distributed) and dvr_ha "
        "(distributed and HA). The others stay on the stock classes.",
    ),
    cfg.ListOpt(
        "include_routers",
        item_type=_RouterId(quotes=True),
        default=[],
        help="Ids of the only routers to program. The others stay on the stock "
        "classes. When empty, every router of router_kinds is programmed.",
    ),
    cfg.ListOpt(
        "exclude_routers",
        item_type=_RouterId(quotes=True),
        default=[],
        help="Ids of routers to leave on the stock classes. This wins over "
        "include_routers.",
    ),
    cfg.FloatOpt(
        "nexthop_dead_after",
        default=2.0,
        min=0,
        max=_DAY,
        help="The most seconds from a nexthop's last answer until it leaves its ECMP "
        "groups. Each that can fail over is probed twice in this time. It is at "
        "least 0.1, or 0 to turn probes off, those of upstreams and VMs too.",
    ),
    cfg.FloatOpt(
        "nexthop_rejoin_after",
        default=5.0,
        min=0,
        max=_DAY,
        help="The seconds for which a dead nexthop must answer before it is used "
        "again. Each further death doubles this, up to 16 times as long, until it "
        "has answered 300 probes in a row.",
    ),
    cfg.BoolOpt(
        "resilient_ecmp",
        default=True,
        help="Use resilient nexthop groups where the kernel has them (Linux 5.13). "
        "Without them, each change of a route's nexthops moves flows on the others.",
    ),
    cfg.IntOpt(
        "ecmp_idle_timer",
        default=60,
        min=0,
        max=_DAY,
        help="The seconds for which a prefix's second nexthop waits, so that running "
        "connections get pinned to the first. Where there are no pins, how long a "
        "bucket of flows must have been idle before another nexthop may take it. 0 "
        "evens the shares at once, and moves flows.",
    ),
    cfg.BoolOpt(
        "ha_fast_failover",
        default=False,
        help="As the standby of an HA router, notice within half a second that the "
        "active node has died, where that runs the extension too. It then sends five "
        "frames a second for each router. A node that is cut off for over a second "
        "loses the role.",
    ),
    cfg.FloatOpt(
        "drain_routers_per_second",
        default=1.0,
        min=0.01,
        max=100,
        help="The pace at which this node gives up HA routers' active roles, for its "
        "own drain or at the end of another node's.",
    ),
    cfg.ListOpt(
        "gateway_uplinks",
        default=[],
        help="Pairs of a physical bridge and its uplink, such as br-ex:eth1. The agent "
        "keeps a bridge of its own between the two, and steers ARP requests and "
        "neighbour solicitations there. An uplink that is in use is moved only by "
        "`l3-route-agent gateway setup`. When empty, no bridge is touched.",
    ),
    cfg.BoolOpt(
        "gateway_filter_requests",
        default=False,
        help="On external networks, keep out ARP requests and neighbour solicitations "
        "for addresses that no router on this node has. Only for a node with no VM, "
        "DHCP server or other port on those networks: it would not be found.",
    ),
    cfg.IntOpt(
        "max_connections_per_router",
        default=0,
        min=0,
        max=_MOST_CONNECTIONS,
        help="The most open connections that one router may track. Past it, new ones "
        "are dropped and running ones go on. It also allows only a twentieth as many "
        "new TCP connections a second, in each direction. 0 sets no cap.",
    ),
    cfg.IntOpt(
        "nat_log_megabytes",
        default=0,
        min=0,
        help="The size of the NAT log, which tells who used a public address and port "
        "at some time. When it is full, the router that has the most loses its oldest. "
        "0 keeps no log.",
    ),
    cfg.PortOpt(
        "metrics_port",
        default=0,
        help="The TCP port to serve Prometheus metrics on. 0 serves none.",
    ),
    cfg.HostAddressOpt(
        "metrics_host",
        default="127.0.0.1",
        help="The address to serve metrics on. There is no authentication.",
    ),
    cfg.BoolOpt(
        "metrics_per_floating_ip",
        default=False,
        help="Count each floating IP's traffic too. It costs two look-ups for each "
        "packet and four series for each floating IP, and needs Linux 5.7.",
    ),
]


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(OPTIONS, GROUP)


def set_slips_aside(conf: cfg.ConfigOpts) -> list[str]:
    """Says what is wrong with our options. One with a bad value gets its default."""
    slips = list(_misplaced_keys(conf))
    for option in OPTIONS:
        if slip := _bad_value(conf, option.name):
            slips.append(f"[{GROUP}] {option.name} {slip}")
            conf.set_override(option.name, option.default, GROUP)
    return slips


def _bad_value(conf: cfg.ConfigOpts, name: str) -> str | None:
    try:
        value = conf[GROUP][name]
    except cfg.Error as error:
        return f"is not valid: {error.__context__ or error}"
    if value is None:
        return "is empty; give it a value, or remove the line"
    if isinstance(value, float) and math.isnan(value):
        return "is not a number"
    if name == "nexthop_dead_after" and 0 < value < _SHORTEST_DETECTION:
        return f"is too short: it must be 0, or at least {_SHORTEST_DETECTION}"
    return None


def _misplaced_keys(conf: cfg.ConfigOpts) -> Iterator[str]:
    """oslo.config passes over them, and an unset include_routers means all routers."""
    known = [option.name for option in OPTIONS]
    in_folders = (
        f for each in conf.config_dirs for f in sorted(Path(each).glob("*.conf"))
    )
    for file in dict.fromkeys(map(str, (*conf.config_file, *in_folders))):
        sections: dict[str, dict[str, list[str]]] = {}
        cfg.ConfigParser(str(Path(file).expanduser()), sections).parse()
        for section, keys in sections.items():
            for key in keys:
                if section.lower() == GROUP and key not in known:
                    (nearest,) = difflib.get_close_matches(key.lower(), known, 1, 0)
                    yield (
                        f"{file}: [{GROUP}] has no option {key!r}; "
                        f"the nearest is {nearest}"
                    )
                # Other sections may have metrics of their own.
                elif section.lower() != GROUP and key in known and "metrics" not in key:
                    yield f"{file}: {key} is in [{section}], and belongs in [{GROUP}]"


def read_settings(
    conf: cfg.ConfigOpts, use_ipv6: bool, kernel_has_groups: bool
) -> Settings:
    ours = conf[GROUP]
    return Settings(
        use_ipv6=use_ipv6,
        ipv6_gateway=ip.parse_address(conf.ipv6_gateway) if conf.ipv6_gateway else None,
        use_veth=conf.ovs_use_veth,
        userspace_datapath=conf.OVS.datapath_type == "netdev",
        random_fully=conf.AGENT.use_random_fully,
        ingress_mark=int(conf.external_ingress_mark, 0),
        use_groups=kernel_has_groups and ours.resilient_ecmp,
        idle_seconds=ours.ecmp_idle_timer,
        count_floating_ips=bool(ours.metrics_port and ours.metrics_per_floating_ip),
        host=conf.host,
        agent_mode=conf.agent_mode,
        most_connections=ours.max_connections_per_router,
        logs_nat=bool(ours.nat_log_megabytes),
    )


def read_choice(conf: cfg.ConfigOpts, in_doubt: bool = False) -> Choice:
    ours = conf[GROUP]
    kinds = {Kind(each.lower()) for each in ours.router_kinds}
    return Choice(kinds, set(ours.include_routers), set(ours.exclude_routers), in_doubt)


def read_pairs(conf: cfg.ConfigOpts) -> list[Pair]:
    pairs = parse_pairs(conf[GROUP].gateway_uplinks)
    integration = conf.OVS.integration_bridge
    if any(integration in pair for pair in pairs):
        raise GatewayError(
            f"gateway_uplinks names {integration}, the integration bridge; name a "
            "bridge of the L2 agent's bridge_mappings"
        )
    return pairs


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return [(GROUP, OPTIONS)]
