"""Finds our privileged daemon, which has left the agent's family of processes."""

import psutil

from functional.sandbox.waiting import wait_until
from l3_route_agent.dataplane.context import privileged


def privileged_daemon(context=privileged):
    """Ours, in this sandbox. After a kill there may be none, or two, for a moment."""

    def only_one():
        processes = psutil.process_iter(["cmdline"])
        ours = [p for p in processes if context.pypath in (p.info["cmdline"] or ())]
        return ours[0] if len(ours) == 1 and ours[0].num_threads() > 1 else None

    return wait_until(only_one, "our privileged daemon to serve the agent", 90)
