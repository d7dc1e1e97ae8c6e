"""Our privsep context."""

from oslo_config import cfg
from oslo_privsep import capabilities, priv_context

CONFIG_SECTION = "privsep_l3_route_agent"

privileged = priv_context.PrivContext(
    "l3_route_agent.dataplane.entrypoints",
    cfg_section=CONFIG_SECTION,
    pypath=__name__ + ".privileged",
    capabilities=[
        capabilities.CAP_SYS_ADMIN,  # to make and enter namespaces
        capabilities.CAP_NET_ADMIN,
        capabilities.CAP_NET_RAW,  # to send announcements
    ],
)
# A thread waits while nft runs; with one per core, a large router would delay others.
cfg.CONF.set_default("thread_pool_size", 8, group=CONFIG_SECTION)
