"""Builds ``sync_routers`` payloads in the shape that the server sends."""

import ipaddress
import uuid


def new_id():
    return str(uuid.uuid4())


def network_id(number):
    return str(uuid.UUID(int=number))


def subnet(cidr, gateway=None, ra_mode=None):
    return {
        "id": str(uuid.uuid5(uuid.NAMESPACE_OID, cidr)),
        "cidr": cidr,
        "gateway_ip": gateway,
        "dns_nameservers": [],
        "ipv6_ra_mode": ra_mode,
        "subnetpool_id": None,
    }


def port(network, *addresses, port_id=None, scopes=(None, None), extra=(), **fields):
    """A router port. Each subnet's gateway is its first host address."""
    port_id = port_id or new_id()
    interfaces = [ipaddress.ip_interface(address) for address in addresses]
    subnets = [subnet(str(i.network), str(i.network[1])) for i in interfaces]
    return {
        "id": port_id,
        "network_id": network_id(network),
        "mac_address": "fa:16:3e:" + uuid.UUID(port_id).bytes[:3].hex(":"),
        "admin_state_up": True,
        "mtu": 1500,
        "fixed_ips": [
            {
                "subnet_id": owner["id"],
                "ip_address": str(interface.ip),
                "prefixlen": interface.network.prefixlen,
            }
            for interface, owner in zip(interfaces, subnets, strict=True)
        ],
        "subnets": subnets,
        "extra_subnets": [subnet(cidr) for cidr in extra],
        "address_scopes": {"4": scopes[0], "6": scopes[1]},
    } | fields


def floating_ip(address, fixed_address, scope=None):
    return {
        "id": str(uuid.uuid5(uuid.NAMESPACE_OID, str(address))),
        "floating_ip_address": address,
        "fixed_ip_address": fixed_address,
        "fixed_ip_address_scope": scope,
        "status": "DOWN",
    }


def forward(address, ports, fixed_address, fixed_ports=None, protocol="udp", **fields):
    """Ports are a number, or text such as "80:89"."""
    outside, inside = (
        each if ":" in each else f"{each}:{each}"
        for each in (str(ports), str(fixed_ports or ports))
    )
    return {
        "id": str(uuid.uuid5(uuid.NAMESPACE_OID, f"{address} {protocol} {ports}")),
        "floatingip_id": floating_ip(address, None)["id"],
        "floating_ip_address": address,
        "protocol": protocol,
        "external_port_range": outside,
        "internal_ip_address": fixed_address,
        "internal_port_range": inside,
    } | fields


def limited(address, **directions):
    """Each direction has its kilobits a second, and its burst."""
    rules = [
        {"direction": direction, "max_kbps": rate, "max_burst_kbps": burst}
        for direction, (rate, burst) in directions.items()
    ]
    return {"address": address, "policy_id": "policy", "rules": rules}


def route(destination, nexthop):
    return {"destination": destination, "nexthop": nexthop}


def resource(destination, nexthop, distance=1, weight=1, **fields):
    """An entry of `router_routes`."""
    return {
        "id": new_id(),
        "destination": destination,
        "nexthop": nexthop,
        "nexthop_port_id": None,
        "unresolved_reason": None if nexthop else "its port was deleted",
        "distance": distance,
        "weight": weight,
        "revision_number": 0,
        "status": "PENDING",
        "status_reason": "no agent has reported on it",
        "share": None,
    } | fields


def router(*interfaces, gateway=None, floating_ips=(), routes=(), **fields):
    return {
        "id": new_id(),
        "project_id": "project",
        "distributed": False,
        "ha": False,
        "enable_snat": True,
        "external_gateway_info": gateway and {"network_id": gateway["network_id"]},
        "gw_port": gateway,
        "_interfaces": list(interfaces),
        "_floatingips": list(floating_ips),
        "routes": list(routes),
    } | fields


def many_routes(count, nexthop):
    first = ipaddress.ip_address("172.16.0.0")
    return [route(f"{first + 16 * number}/28", nexthop) for number in range(count)]


def many_floating_ips(count, first_address, first_fixed_address):
    outside, inside = map(ipaddress.ip_address, (first_address, first_fixed_address))
    return [floating_ip(str(outside + n), str(inside + n)) for n in range(count)]


def with_vrrp(payload, status="ACTIVE"):
    """As an HA router. keepalived starts only once its port is ACTIVE."""
    ha_port = port(90, "169.254.192.7/18", status=status)
    return payload | {"ha": True, "ha_vr_id": 7, "_ha_interface": ha_port}


def distributed(payload, host):
    """With its SNAT on that host. Its other ports have each subnet's third address."""

    def beside(router_port):
        addresses = [
            f"{ipaddress.ip_network(each['cidr'])[3]}/{each['cidr'].partition('/')[2]}"
            for each in router_port["subnets"]
        ]
        scopes = tuple(router_port["address_scopes"].values())
        return port(uuid.UUID(router_port["network_id"]).int, *addresses, scopes=scopes)

    gateway = payload["gw_port"]
    return payload | {
        "distributed": True,
        "gw_port_host": host,
        "_snat_router_interfaces": list(map(beside, payload["_interfaces"])),
        "_floatingip_agent_interfaces": [beside(gateway)] if gateway else [],
    }
