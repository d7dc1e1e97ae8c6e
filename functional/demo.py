"""Build a router on a real Neutron stack, and show packets crossing it."""

import argparse
import logging
import shlex
import signal
import time

from functional.demo_ha import show_failover
from functional.demo_heat import show_heat
from functional.sandbox import client, command, config, processes, seal
from functional.sandbox.assertions import ConnectivityAssertions
from functional.sandbox.cloud import Cloud
from functional.sandbox.stack import Stack, router_namespace
from functional.sandbox.waiting import wait_until

_BEHIND_APPLIANCE = "10.200.7.1"
_EXTRA_PREFIXES = [f"10.200.{number}.0/24" for number in range(5, 8)]
_BEHIND_PORT = "10.201.0.1"
_FOLLOWING_PREFIX = "10.201.0.0/16"
_STARTED = time.monotonic()


def say(line):
    print(f"[{time.monotonic() - _STARTED:5.1f} s] {line}\n", end="", flush=True)


def show_path(story, caller, server, at, as_source):
    ConnectivityAssertions().assertReaches(caller, server, at=at, as_source=as_source)
    say(f"  ok: {story}: calls {at}, is seen as {as_source}")


def show_command(words, *options, until=""):
    def output():
        return command.run(*words, *options, "--max-width", "120")

    shown = wait_until(
        lambda: until in (text := output()) and "not looked up" not in text and text,
        "the agent's verdict",
    )
    say(f"$ l3-route-agent {' '.join(words)}")
    print(shown, flush=True)


def show_client(words, *options):
    say(f"$ openstack router static route {' '.join(words)}")
    print(client.static_route(*words, *options), flush=True)


def show_router(stack):
    cloud = Cloud(stack)
    say("Building a router, two subnets and three VMs through openstacksdk")
    public = cloud.network("public", "198.18.0.0/24", external=True)
    front = cloud.network("front", "10.0.1.0/24")
    back = cloud.network("back", "10.0.2.0/24")
    router = cloud.router("demo", front, back, gateway=public)
    web, appliance = cloud.vm("web", front), cloud.vm("appliance", back)
    spare = cloud.vm("spare", back)
    outside = cloud.physical_host("outside", public, "198.18.0.1/24")
    wait_until(
        lambda: stack.programmed_by_extension(router.id),
        "the extension's nftables table to appear in the router",
    )

    say("Sending UDP and TCP")
    gateway = cloud.gateway_address(router)
    show_path("web to appliance", web, appliance, appliance.address(), web.address())
    show_path("web to outside, by SNAT", web, outside, outside.address(), gateway)

    say("Giving web a floating IP")
    floating_ip = cloud.floating_ip(public, web)
    floating = floating_ip.floating_ip_address
    show_path("outside to web", outside, web, floating, outside.address())
    show_path("web to outside", web, outside, outside.address(), floating)
    cloud.wait_for_status(floating_ip, "ACTIVE")
    say("  ok: the server lists it as ACTIVE")

    say(f"Adding {len(_EXTRA_PREFIXES)} extra routes through the appliance")
    appliance.add_address(f"{_BEHIND_APPLIANCE}/32", device="lo")
    cloud.set_routes(router, *[(each, appliance.address()) for each in _EXTRA_PREFIXES])
    show_path("web by an extra route", web, appliance, _BEHIND_APPLIANCE, web.address())

    say("Adding a route that follows the appliance's port, and a backup for it")
    appliance.add_address(f"{_BEHIND_PORT}/32", device="lo")
    create = ("create", "demo", "--destination", _FOLLOWING_PREFIX, "--wait")
    brief = ("-c", "resolved_nexthop", "-c", "status", "-c", "status_reason")
    show_client((*create, "--nexthop-port", appliance.port.name), *brief)
    show_client((*create, "--nexthop-port", spare.port.name, "--distance", "9"), *brief)
    show_path("web by that route", web, appliance, _BEHIND_PORT, web.address())

    columns = ("Destination", "Nexthop", "Distance", "State", "Reason", "Behind")
    show_command(
        ("routes", "demo"), *(f"--column={each}" for each in columns), until="answers"
    )
    show_command(("trace", "demo", outside.address(), floating), "--port", "22")
    show_command(("trace", "demo", web.address(), _BEHIND_APPLIANCE))
    return router, web, outside


def explain_how_to_join(login, examples):
    inside = shlex.join(["sudo", *seal.join_command()])
    openstack = shlex.join(client.command(login=login))
    lines = (
        f'inside() {{ {inside} "$@"; }}',
        f'openstack() {{ inside {openstack} "$@"; }}',
        *examples,
    )
    print("\nThe stack stays up until you press Ctrl-C. In another terminal:\n")
    print(*(f"    {line}" for line in lines), sep="\n", flush=True)


def show_one_node():
    say("Starting a private Neutron stack, sealed off from this machine's network")
    stack = Stack(
        service_plugins=("router", config.ROUTE_PLUGIN),
        progress=lambda line: say(f"  {line}"),
    ).start()
    router, web, outside = show_router(stack)
    say("Every packet went where it should.")
    ours = shlex.join([f"{config.PREFIX}/bin/l3-route-agent", *command.FILE_OPTIONS])
    return (
        "openstack router show demo",
        "openstack floating ip list",
        "openstack router static route list",
        f"inside ip netns exec {router_namespace(router.id)} nft list ruleset",
        f"inside ip netns exec {web} ping -c 3 {outside.address()}",
        f"inside {ours} list",
        f"inside tail {processes.LOGS}/neutron-l3-agent.log",
    )


def main():
    parser = argparse.ArgumentParser(prog="tools/demo", description=__doc__)
    parser.add_argument(
        "--keep", action="store_true", help="leave the stack up until Ctrl-C"
    )
    story = parser.add_mutually_exclusive_group()
    story.add_argument(
        "--heat", action="store_true", help="show Heat build a network in any order"
    )
    story.add_argument(
        "--ha",
        action="store_true",
        help="show an HA router fail over between two nodes",
    )
    options = parser.parse_args()
    # Its advice on queue types is for production brokers.
    logging.getLogger("oslo.messaging").setLevel(logging.ERROR)
    if options.heat:
        login, examples = show_heat(say, show_path)
    else:
        login = client.NO_LOGIN
        examples = show_failover(say, show_path) if options.ha else show_one_node()
    if options.keep:
        explain_how_to_join(login, examples)
        signal.pause()


if __name__ == "__main__":
    main()
