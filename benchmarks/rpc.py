"""End to end, under a real server, broker and L2 agent. Runs inside a sandbox."""

import sys
import time

import psutil

from benchmarks import glances, processors, switch, work
from functional.sandbox.cloud import PROJECT, Cloud
from functional.sandbox.stack import EXTENSION, Stack, router_namespace
from functional.sandbox.waiting import wait_until
from functional.stack import agent_process

_ROUTERS = work.FEW_ROUTERS
_ROUTES = 1000
_FLEET = f"{_ROUTERS} routers from nothing over RPC, ms"
_MANY_ROUTES = f"{_ROUTES:,} routes over RPC, ms"
CONTENDERS = {"ours": (EXTENSION,), "stock": ()}
_OPTIONS = {
    # So that a full sync starts when it is asked for.
    "DEFAULT": {"periodic_interval": 1},
    "l3_route_agent": {"gateway_uplinks": switch.UPLINKS},
}


def wait_for_quiet():
    wait_until(lambda: psutil.cpu_percent(1) < 15, "the machine to be idle", 300)


def build(cloud, public, number):
    """Two ports, three floating IPs and ten routes."""
    network = cloud.network(f"n{number}", "10.1.0.0/24")
    router = cloud.router(f"r{number}", network, gateway=public)
    port = cloud.api.create_port(
        network_id=network.id,
        project_id=PROJECT,
        fixed_ips=[{"subnet_id": network.subnet().id}] * 3,
    )
    floating_ips = [
        cloud.floating_ip(public, port_id=port.id, fixed_ip_address=each["ip_address"])
        for each in port.fixed_ips
    ]
    set_routes(cloud, router, 10)
    return router, floating_ips


def set_routes(cloud, router, count):
    cloud.set_routes(router, *(tuple(each.values()) for each in work.routes(count)))


def has_routes(router, count):
    """Returns a check that goes on where it left off: stock adds them in any order."""
    namespace, unseen = router_namespace(router.id), work.routes(count)

    def check():
        while unseen and glances.routes_via(
            namespace, unseen[-1]["destination"], work.NEXTHOP
        ):
            unseen.pop()
        return not unseen

    return check


def set_agent(cloud, up):
    (agent,) = cloud.api.agents(agent_type="L3 agent")
    cloud.api.update_agent(agent, is_admin_state_up=up)


def from_nothing(cloud, fleet):
    """From when the agent is enabled, which starts a full sync."""
    checks = []
    for router, floating_ips in fleet:
        addresses = [each.floating_ip_address for each in floating_ips]
        namespace = router_namespace(router.id)
        checks += (lambda n=namespace, a=a: glances.holds(n, a) for a in addresses)
        checks.append(has_routes(router, 10))

    def is_done():
        while checks and checks[-1]():
            checks.pop()
        time.sleep(0.02 * bool(checks))
        return not checks

    wait_for_quiet()
    before = processors.milliseconds()
    spent = work.milliseconds(lambda: set_agent(cloud, up=True), is_done)
    profile = processors.since(before)
    for router, floating_ips in fleet:
        glances.assert_translated(router_namespace(router.id), floating_ips)
    return spent, profile


def many_routes(stack, cloud, router):
    """The clock starts when the API has answered: until then no agent knows."""
    is_done = has_routes(router, _ROUTES)
    worker = agent_process.worker(stack)
    worker.suspend()
    set_routes(cloud, router, _ROUTES)
    yield work.milliseconds(worker.resume, is_done)
    yield work.milliseconds(lambda: stack.payload(router.id))
    set_routes(cloud, router, 10)
    namespace = router_namespace(router.id)
    wait_until(lambda: len(namespace.ip("route")) < 20, "the routes to go", 600)


def samples(runs):
    switch.add_uplink()
    stack = Stack()
    stack.configure_l3_agent(overrides=_OPTIONS)
    stack.start()
    cloud = Cloud(stack)
    public = cloud.network("public", "198.18.0.0/24", external=True)
    fleet = [build(cloud, public, number) for number in range(_ROUTERS)]
    for _ in range(runs):
        for contender, extensions in CONTENDERS.items():
            print(f"  {contender}", file=sys.stderr, flush=True)
            set_agent(cloud, up=False)
            wait_until(
                lambda: not any(router_namespace(r.id).exists() for r, _ in fleet),
                "the routers to go",
                600,
            )
            stack.restart_l3_agent(extensions, _OPTIONS)
            spent, profile = from_nothing(cloud, fleet)
            yield _FLEET, contender, spent
            if extensions:
                yield from processors.rows(
                    _FLEET.removesuffix(", ms"), contender, profile
                )
                switch.wait_for_flow(fleet[-1][1][-1].floating_ip_address)
            wait_for_quiet()
            spent, fetch = many_routes(stack, cloud, fleet[0][0])
            yield _MANY_ROUTES, contender, spent
            yield _MANY_ROUTES, "floor", fetch
            ids = [router.id for router, _ in fleet]
            yield (
                _FLEET,
                "floor",
                work.milliseconds(lambda ids=ids: stack.rpc.sync_routers(ids)),
            )


if __name__ == "__main__":
    work.publish(samples(int(sys.argv[1])))
