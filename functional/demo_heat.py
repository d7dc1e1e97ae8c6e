"""The demo's --heat: real Heat builds a routed network, starting from the wrong end."""

from functional.heat import split
from functional.heat.stacks import EXAMPLES, HeatCloud, example


def show_heat(say, show_path):
    """Returns the options with which to log in, and commands to try."""
    say("Starting a private Neutron stack with Keystone and Heat, all sealed off")
    heat = HeatCloud(progress=lambda line: say(f"  {line}"))
    say("  Keystone and Heat are up")

    say("Creating a stack of ten OS::Neutron::ExtraRoute resources on one router")
    router = heat.api.get_router(heat.create(example("ten-routes")).ids()["router"])
    assert len(router.routes) == 10, router.routes
    say(f"  ok: the router has {len(router.routes)} routes")

    say("Building one site from separate stacks: its floating IP before its router")
    site = split.SplitSite(heat, "demo")

    def show(verb, *parts):
        for part in parts:
            getattr(site, verb)(part)
            say(f"  {verb}d split/{part}.yaml")
        now = site.floating_ip()
        where = "is on the router" if now.router_id else "waits for a path"
        say(f"  {now.floating_ip_address} {where}")
        return now.floating_ip_address

    show("create", "network", "port", "floating-ip")
    web, outside = heat.boot(site.ids["port"]), heat.upstream
    address = show("create", "router", "route", "interface", "gateway")
    show_path("outside to web", outside, web, address, outside.address())

    say("Deleting the interface's stack under the floating IP, and making it again")
    show("delete", "interface")
    show("create", "interface")
    show_path("outside to web", outside, web, address, outside.address())

    say("Turning on automatic floating IPs for that network, and adding a VM")
    network = heat.api.update_network(
        site.ids["network"], auto_floating_network_id=heat.public.id
    )
    port = heat.api.create_port(network_id=network.id, project_id=network.project_id)
    vm = heat.boot(port.id)
    (automatic,) = heat.api.ips(port_id=port.id)
    address = automatic.floating_ip_address
    show_path("outside to the new VM", outside, vm, address, outside.address())
    say("Every packet went where it should.")
    return heat.member.arguments(), (
        "openstack stack list",
        "openstack auto floating ip list",
        "openstack router static route list",
        f"openstack stack create --wait -t {EXAMPLES}/firewall-pair.yaml pair",
    )
