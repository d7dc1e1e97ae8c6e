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
]


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(OPTIONS, GROUP)


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    return [(GROUP, OPTIONS)]
