"""Who has used the processors, among the sandbox's processes."""

import collections
import contextlib

import psutil

_MACHINE = "the whole machine"
_DAEMONS = "privileged daemons"
# The first that is in a process's command line names it.
_OWNERS = {
    "--privsep_context": _DAEMONS,
    "neutron-l3-agent": "the L3 agent",
    "benchmarks.starts": "the L3 agent",
    "neutron-openvswitch-agent": "the L2 agent",
    **dict.fromkeys(("ovs-vswitchd", "ovsdb-server"), "OVS"),
    **dict.fromkeys(
        ("neutron-rpc-server", "uwsgi", "mariadbd", "beam.smp"),
        "the server, its database and the broker",
    ),
}


def milliseconds():
    """By owner, so far."""
    machine = psutil.cpu_times()
    busy = machine.user + machine.nice + machine.system + machine.softirq + machine.irq
    spent = collections.Counter({_MACHINE: 1e3 * busy})
    for each in psutil.process_iter():
        with contextlib.suppress(psutil.NoSuchProcess):
            words, times = " ".join(each.cmdline()), each.cpu_times()
            owner = next((name for w, name in _OWNERS.items() if w in words), None)
            if owner:
                spent[owner] += 1e3 * (times.user + times.system)
            if owner == _DAEMONS:
                spent["their programs"] += 1e3 * sum(times[2:4])
    return spent


def since(before):
    return {owner: spent - before[owner] for owner, spent in milliseconds().items()}


def rows(title, contender, spent):
    for owner, value in spent.items():
        yield f"{title}: processor time of {owner}, ms", contender, value
