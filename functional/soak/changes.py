"""Random changes through the API. Each method is a generator of single changes."""

from functional.sandbox.stack import router_namespace
from functional.stack.tenant import FORWARDED_PORT

_PREFIXES = {
    4: [f"172.21.{number}.0/24" for number in range(6)],
    6: [f"2001:db8:21:{number}::/64" for number in range(3)],
}


class Churn:
    """What may change on any router without touching its steady flows."""

    def __init__(self, cloud, new_cidrs, random, router, external, outside, node=None):
        self.cloud, self.api = cloud, cloud.api
        self.random, self.router = random, router
        self.external, self.outside = external, outside
        self.namespace = router_namespace(router.id)
        self.network = cloud.network("soak", *new_cidrs())
        # Neutron leaves a SNAT port behind when it removes a port with two subnets.
        self._spare = cloud.network(
            "soak", *new_cidrs()[: 1 if router.is_distributed else 2]
        )
        self.port = self.cloud.attach(router, self.network)
        self.vms = [cloud.vm("soak", self.network, node=node) for _ in range(3)]
        self.floating_ips = [self.cloud.floating_ip(external) for _ in range(3)]
        self.targets = dict.fromkeys(each.id for each in self.floating_ips)
        self.routes = set()
        self._spare_port = None

    def choices(self):
        return [self._route] * 5 + [self._point] * 5 + [self._interface, self._mtu]

    def remove(self):
        self.cloud.remove_routes(self.router, *self.routes)
        for floating_ip in self.floating_ips:
            self.api.delete_ip(floating_ip.id)
        for port in filter(None, (self.port, self._spare_port)):
            self.api.remove_interface_from_router(self.router, port=port.id)

    def _route(self):
        version = self.random.choice((4, 4, 6))
        nexthop = self.random.choice(self.vms).address(version)
        route = self.random.choice(_PREFIXES[version]), nexthop
        listed = route in self.routes
        change = self.cloud.remove_routes if listed else self.cloud.add_routes
        change(self.router, route)
        self.routes ^= {route}
        yield "remove a route" if listed else "add a route"

    def _point(self):
        floating_ip = self.random.choice(self.floating_ips)
        free = [vm for vm in self.vms if vm not in self.targets.values()]
        if self.targets[floating_ip.id]:
            free.append(None)
        yield from self._point_at(floating_ip, self.random.choice(free))

    def _point_at(self, floating_ip, vm):
        self.cloud.point(floating_ip, vm)
        self.targets[floating_ip.id] = vm
        yield "point a floating IP" if vm else "disassociate a floating IP"

    def _interface(self):
        if port := self._spare_port:
            self.api.remove_interface_from_router(self.router, port=port.id)
        self._spare_port = None if port else self.cloud.attach(self.router, self._spare)
        yield "remove an interface" if port else "add an interface"

    def _mtu(self):
        self.api.update_network(self.network.id, mtu=self.random.randint(1400, 1450))
        yield "change an MTU"


class SteadyChurn(Churn):
    """On the router that carries the steady traffic."""

    def __init__(self, shared, random, tenant):
        place = tenant.router, tenant.external, tenant.outside
        super().__init__(shared.cloud, shared.tenant_cidrs, random, *place)
        self._address = tenant.forwarding_ip.id
        self._forwarded_vm = tenant.in_a
        self._forward = None

    def choices(self):
        return [*super().choices(), self._port_forward]

    def remove(self):
        if self._forward:
            self.api.delete_floating_ip_port_forwarding(self._address, self._forward)
        super().remove()

    def _port_forward(self):
        if self._forward:
            self.api.delete_floating_ip_port_forwarding(self._address, self._forward)
            self._forward = None
            yield "remove a port forward"
            return
        self._forward = self.api.create_floating_ip_port_forwarding(
            self._address,
            protocol="udp",
            external_port=FORWARDED_PORT + 1,
            internal_port=FORWARDED_PORT + 1,
            internal_port_id=self._forwarded_vm.port.id,
            internal_ip_address=self._forwarded_vm.address(),
        )
        yield "add a port forward"


class WildChurn(Churn):
    """On a router of its own, where anything may change."""

    def __init__(self, shared, random):
        router = shared.cloud.router("soak", gateway=shared.public)
        place = router, shared.public, shared.upstream
        super().__init__(shared.cloud, shared.tenant_cidrs, random, *place)
        self._snat = True
        self.deleted_routers = []

    def choices(self):
        drastic = [self._toggle_snat, self._gateway, self._bounce, self._brief_router]
        return [*super().choices(), *drastic]

    def remove(self):
        super().remove()
        self.api.delete_router(self.router.id)

    def _set_gateway(self):
        gateway = {"network_id": self.external.id, "enable_snat": self._snat}
        self.api.update_router(self.router.id, external_gateway_info=gateway)

    def _toggle_snat(self):
        self._snat = not self._snat
        self._set_gateway()
        yield "toggle SNAT"

    def _gateway(self):
        for floating_ip in self.floating_ips:
            if self.targets[floating_ip.id]:
                yield from self._point_at(floating_ip, None)
        self.api.update_router(self.router.id, external_gateway_info={})
        yield "remove a gateway"
        self._set_gateway()
        yield "set a gateway"

    def _bounce(self):
        for up in (False, True):
            self.api.update_router(self.router.id, is_admin_state_up=up)
            yield "set a router up" if up else "set a router down"

    def _brief_router(self):
        router = self.cloud.router("brief", gateway=self.external)
        yield "create a router"
        self.api.delete_router(router.id)
        self.deleted_routers.append(router)
        yield "delete a router"
