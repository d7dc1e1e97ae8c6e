"""Build networks, routers and VMs through the API, as a user of the cloud would."""

import dataclasses
import functools
import ipaddress
import itertools

import openstack.connection
from keystoneauth1 import noauth, session

from functional.sandbox import config, seal
from functional.sandbox.hosts import Host
from functional.sandbox.waiting import wait_until

PROJECT = "sandbox"


@dataclasses.dataclass
class Network:
    id: str
    vlan: int
    subnets: list

    def subnet(self, version=4):
        return next(each for each in self.subnets if each.ip_version == version)

    def cidr_of(self, fixed_ip):
        """A port's fixed IP, with its subnet's prefix length."""
        subnet = next(each for each in self.subnets if each.id == fixed_ip["subnet_id"])
        return f"{fixed_ip['ip_address']}/{ipaddress.ip_network(subnet.cidr).prefixlen}"


class Vm(Host):
    """A host behind a Neutron port, which is its `port`."""

    def __init__(self, ovs, network, port, configured):
        self.port = port
        subnets = network.subnets if configured else []
        fixed_ips = port.fixed_ips if configured else []
        super().__init__(
            ovs,
            config.INTEGRATION_BRIDGE,
            name=port.name,
            mac=port.mac_address,
            addresses=[network.cidr_of(fixed_ip) for fixed_ip in fixed_ips],
            gateways=[subnet.gateway_ip for subnet in subnets if subnet.gateway_ip],
            external_ids={"iface-id": port.id, "attached-mac": port.mac_address},
        )


class Cloud:
    """`api` is openstacksdk's network proxy, for whatever has no shorthand here."""

    def __init__(self, stack):
        self._ovs = stack.ovs
        self._tenant_networks = stack.tenant_networks
        self._vlans = itertools.count(100)
        http = session.Session(auth=noauth.NoAuth(config.API_URL), timeout=120)
        self.api = openstack.connection.Connection(
            session=http, network_endpoint_override=config.API_URL
        ).network

    def network(self, name, *cidrs, external=False, **subnet_attributes):
        vlan = next(self._vlans)
        kind = "vlan" if external else self._tenant_networks
        cable = {"provider_physical_network": config.PHYSICAL_NETWORK}
        created = self.api.create_network(
            name=name,
            project_id=PROJECT,
            is_router_external=external,
            is_port_security_enabled=False,
            provider_network_type=kind,
            provider_segmentation_id=vlan,
            **(cable if kind == "vlan" else {}),
        )
        network = Network(created.id, vlan, [])
        for cidr in cidrs:
            self.subnet(network, cidr, **subnet_attributes)
        return network

    def subnet(self, network, cidr, **attributes):
        """Neutron allocates from .10 to .199; the rest is for hosts with no port."""
        prefix = ipaddress.ip_network(cidr)
        subnet = self.api.create_subnet(
            **{
                "network_id": network.id,
                "project_id": PROJECT,
                "cidr": cidr,
                "ip_version": prefix.version,
                "gateway_ip": str(prefix[1]),
                "is_dhcp_enabled": False,
                "allocation_pools": [
                    {"start": str(prefix[10]), "end": str(prefix[199])}
                ],
                **attributes,
            }
        )
        network.subnets.append(subnet)
        return subnet

    def slaac_network(self, cidr):
        modes = dict.fromkeys(("ipv6_ra_mode", "ipv6_address_mode"), "slaac")
        return self.network("slaac", cidr, is_dhcp_enabled=True, **modes)

    def router(self, name, *networks, gateway=None, kind=None, **gateway_attributes):
        """`kind` may have is_ha and is_distributed."""
        attributes = {"name": name, "project_id": PROJECT, **(kind or {})}
        if gateway:
            attributes["external_gateway_info"] = {
                "network_id": gateway.id,
                **gateway_attributes,
            }
        router = self.api.create_router(**attributes)
        for network in networks:
            self.attach(router, network)
        return router

    def attach(self, router, network):
        """Give the router one port, which holds every subnet's gateway address."""
        fixed_ips = [
            {"subnet_id": subnet.id, "ip_address": subnet.gateway_ip}
            for subnet in network.subnets
        ]
        port = self.api.create_port(
            network_id=network.id, project_id=PROJECT, fixed_ips=fixed_ips
        )
        # By position: openstacksdk renamed these arguments after Neutron 26.
        self.api.add_interface_to_router(router, None, port.id)
        return port

    def router_port(self, router, network):
        (port,) = self.api.ports(device_id=router.id, network_id=network.id)
        return port

    def gateway_address(self, router, version=4):
        gateway = self.api.get_router(router.id).external_gateway_info
        addresses = (each["ip_address"] for each in gateway["external_fixed_ips"])
        return next(a for a in addresses if ipaddress.ip_address(a).version == version)

    def vm(self, name, network, *, configured=True, node=None, secured=False):
        """A VM that is not `configured` starts with no address and no route.

        A `secured` one is behind the L2 agent's firewall, which is open to all.
        """
        security = {}
        if secured:
            security["is_port_security_enabled"] = True
            security["security_group_ids"] = [self._open_group.id]
        port = self.api.create_port(
            name=name,
            project_id=PROJECT,
            network_id=network.id,
            device_owner="compute:sandbox",
            binding_host_id=node.name if node else seal.HOSTNAME,
            **security,
        )
        return Vm(node.ovs if node else self._ovs, network, port, configured)

    @functools.cached_property
    def _open_group(self):
        group = self.api.create_security_group(name="open", project_id=PROJECT)
        for version in ("IPv4", "IPv6"):
            self.api.create_security_group_rule(
                security_group_id=group.id,
                project_id=PROJECT,
                direction="ingress",
                ether_type=version,
            )
        return group

    def physical_host(self, name, network, *addresses, gateways=()):
        """A machine on the network's VLAN that Neutron knows nothing of."""
        return Host(
            self._ovs,
            config.PHYSICAL_BRIDGE,
            name=name,
            tag=network.vlan,
            addresses=addresses,
            gateways=gateways,
        )

    def floating_ip(self, network, vm=None, **attributes):
        if vm:
            attributes["port_id"] = vm.port.id
        return self.api.create_ip(
            floating_network_id=network.id, project_id=PROJECT, **attributes
        )

    def point(self, floating_ip, vm):
        """Associate a floating IP with a VM, or with nothing if that is None."""
        self.api.update_ip(floating_ip.id, port_id=vm.port.id if vm else None)

    def wait_for_status(self, floating_ip, status):
        wait_until(
            lambda: self.api.get_ip(floating_ip.id).status == status,
            f"floating IP {floating_ip.floating_ip_address} to be {status}",
            timeout=90,
        )

    def set_routes(self, router, *routes):
        """Each route is a pair: destination, nexthop."""
        self.api.update_router(router.id, routes=_route_list(routes))

    def add_routes(self, router, *routes):
        body = {"router": {"routes": _route_list(routes)}}
        self.api.add_extra_routes_to_router(router.id, body)

    def remove_routes(self, router, *routes):
        body = {"router": {"routes": _route_list(routes)}}
        self.api.remove_extra_routes_from_router(router.id, body)


def _route_list(routes):
    return [{"destination": prefix, "nexthop": nexthop} for prefix, nexthop in routes]
