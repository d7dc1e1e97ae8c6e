"""How soon a full node names each outage, and what its probes ask of the upstream."""

import random
import time

from functional.node import agent, base
from functional.sandbox.capture import Capture
from functional.sandbox.hosts import Host
from functional.sandbox.processes import run
from functional.sandbox.waiting import wait_until

EXTERNAL, UPSTREAM = 2000, "198.18.0.1"
_REPEATS = 3
# It stands in for every VM and nexthop, and answers unicasts too.
_RESPONDER = (
    "priority=50,arp,arp_op=1,arp_tpa=10.1.0.0/16,actions="
    "move:eth_src->eth_dst,mod_dl_src:02:00:00:00:00:01,set_field:2->arp_op,"
    "move:arp_sha->arp_tha,set_field:02:00:00:00:00:01->arp_sha,"
    "push:arp_spa,move:arp_tpa->arp_spa,pop:arp_tpa,in_port"
)
_NOT_FOR_ROUTERS = "priority=51,arp,arp_op=1,arp_tpa=10.1.0.1,actions=drop"


class Outages:
    def __init__(self, running):
        self._running = running
        self._upstream = self._host(f"{UPSTREAM}/16")
        self._rival = self._host()
        for flow in (_NOT_FOR_ROUTERS, _RESPONDER):
            run("ovs-ofctl", "add-flow", agent.BRIDGE, flow)

    def requests_per_second(self, seconds):
        with Capture(self._upstream) as capture:
            time.sleep(seconds)
            return len(capture.packets(protocol="arp")) / seconds

    def rows(self, routers):
        for what, cause, switch in (
            ("a silent upstream", "upstream_silent", self._silence),
            ("one port that is cut off", "upstream_silent", self._cut_off),
            ("an unwired port", "port_unwired", self._tagger(4095)),
            ("a wrong VLAN", "wrong_vlan", self._tagger(3000)),
            ("a claimed address", "address_claimed", self._claim),
            ("a dead nexthop", "no_live_nexthop", self._kill_nexthop),
        ):
            some = random.sample(routers, _REPEATS)
            slowest = max(self._seconds(each, cause, switch) for each in some)
            yield f"Slowest of {_REPEATS} reports of {what}, s", slowest

    def _seconds(self, router, cause, switch):
        """Until the cause is in the record, which `list` and the metrics show."""

        def causes():
            record = self._running.services.state.records.read(router["id"])
            return {each["cause"] for each in record["faults"]}

        wait_until(lambda: not causes(), lambda: f"good health, not {causes()}", 120)
        # Or each would begin at the same point between two probes.
        time.sleep(random.uniform(0, 4))
        began = time.perf_counter()
        switch(router, True)
        wait_until(lambda: cause in causes(), cause, 120)
        seconds = time.perf_counter() - began
        switch(router, False)
        return seconds

    def _host(self, *addresses):
        return Host(self._running.ovs, agent.BRIDGE, addresses=addresses, tag=EXTERNAL)

    def _silence(self, _router, on):
        self._upstream.run("ip", "link", "set", "eth0", "arp", "off" if on else "on")

    def _cut_off(self, router, on):
        action = "no-forward" if on else "forward"
        run("ovs-ofctl", "mod-port", agent.BRIDGE, _gateway(router), action)

    def _tagger(self, tag):
        def switch(router, on):
            setting = f"tag={tag if on else EXTERNAL}"
            self._running.ovs.vsctl("set", "Port", _gateway(router), setting)

        return switch

    def _claim(self, router, on):
        address = router["_floatingips"][0]["floating_ip_address"]
        if on:
            self._rival.add_address(f"{address}/16")
            self._rival.run("arping", "-U", "-c", "1", "-I", "eth0", address)
        else:
            self._rival.remove_address(f"{address}/16")

    def _kill_nexthop(self, router, on):
        match = f"in_port={base.device_of(router['_interfaces'][0])}"
        if on:
            run(
                "ovs-ofctl",
                "add-flow",
                agent.BRIDGE,
                f"priority=60,{match},actions=drop",
            )
        else:
            run("ovs-ofctl", "del-flows", agent.BRIDGE, match)


def _gateway(router):
    return base.device_of(router["gw_port"], "qg-")
