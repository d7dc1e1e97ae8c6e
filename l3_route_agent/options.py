"""The options of the [l3_route_agent] section."""

import uuid

from oslo_config import cfg, types

GROUP = "l3_route_agent"


class _RouterId(types.String):  # type: ignore[misc]
    """A mistyped id must stop the agent: it would put a router on the wrong path."""

    def __call__(self, value: object) -> str:
        try:
            return str(uuid.UUID(super().__call__(value)))
        except ValueError:
            raise ValueError(f"{value!r} is not a router id (a UUID)") from None


OPTIONS = [
    cfg.ListOpt(
        "include_routers",
        item_type=_RouterId(quotes=True),
        default=[],
        help="Ids of the only routers to program. The others stay on the stock "
        "classes. When empty, every centralised, non-HA router is programmed.",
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
        help="The most seconds from a nexthop's last answer until it leaves its ECMP "
        "groups. Each nexthop is probed twice in this time. 0 turns probes off.",
    ),
    cfg.FloatOpt(
        "nexthop_rejoin_after",
        default=5.0,
        min=0,
        help="The seconds for which a dead nexthop must answer before it is used "
        "again. Each further death doubles this, up to 16 times, until it has "
        "answered 300 probes in a row.",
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
        max=86400,
        help="The seconds for which a bucket of flows must have been idle before a "
        "nexthop that joins a group may take it. 0 evens the shares at once, and "
        "moves flows.",
    ),
]


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(OPTIONS, GROUP)


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return [(GROUP, OPTIONS)]
