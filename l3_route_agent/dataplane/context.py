"""Our privsep contexts."""

import threading
from collections.abc import Callable
from typing import Any

from oslo_config import cfg
from oslo_privsep import capabilities, priv_context

from l3_route_agent.dataplane import admission

CONFIG_SECTION = "privsep_l3_route_agent"


class _Context(priv_context.PrivContext):
    """Also survives a daemon that dies with a request unread.

    That resets the socket, where oslo.privsep expects only its end: callers would
    wait for ever, and the daemon would never be started again.
    """

    def start(self, *args: Any, **kwargs: Any) -> None:
        super().start(*args, **kwargs)
        threading.Thread(target=_mourn, args=[self.channel], daemon=True).start()

    def _wrap(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if not self.client_mode:
            return super()._wrap(func, *args, **kwargs)
        with admission.calls.admit(func.__name__, args[0] if args else None):
            return super()._wrap(func, *args, **kwargs)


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
# Started only for the NAT log.
nat_logging = _Context(
    "l3_route_agent.dataplane.nat_events",
    cfg_section=CONFIG_SECTION + "_nat_log",
    pypath=__name__ + ".nat_logging",
    capabilities=[capabilities.CAP_SYS_ADMIN, capabilities.CAP_NET_ADMIN],
)
cfg.CONF.set_default("thread_pool_size", admission.THREADS, group=CONFIG_SECTION)
