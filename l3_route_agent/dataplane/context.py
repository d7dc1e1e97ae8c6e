"""Our privsep context."""

import threading
from typing import Any

from oslo_config import cfg
from oslo_privsep import capabilities, priv_context

CONFIG_SECTION = "privsep_l3_route_agent"


class _Context(priv_context.PrivContext):
    """Also survives a daemon that dies with a request unread.

    That resets the socket, where oslo.privsep expects only its end: callers would
    wait for ever, and the daemon would never be started again.
    """

    def start(self, *args: Any, **kwargs: Any) -> None:
        super().start(*args, **kwargs)
        threading.Thread(target=_mourn, args=[self.channel], daemon=True).start()


def _mourn(channel: Any) -> None:
    channel.reader_thread.join()
    with channel.lock:
        channel.running = False
        for call in channel.outstanding_msgs.values():
            call.set_exception(OSError("the privileged daemon has died"))


privileged = _Context(
    "l3_route_agent.dataplane.entrypoints",
    cfg_section=CONFIG_SECTION,
    pypath=__name__ + ".privileged",
    capabilities=[
        capabilities.CAP_SYS_ADMIN,  # to make and enter namespaces
        capabilities.CAP_NET_ADMIN,
        capabilities.CAP_NET_RAW,  # to send announcements and probes
    ],
)
# A thread waits while nft runs; with one per core, a large router would delay others.
cfg.CONF.set_default("thread_pool_size", 8, group=CONFIG_SECTION)
