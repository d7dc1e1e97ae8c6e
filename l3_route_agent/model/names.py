"""The names of namespaces and devices, which are the stock agent's."""

import re

NAMESPACE_PREFIX = "qrouter-"
SNAT_NAMESPACE_PREFIX = "snat-"
FLOATING_NAMESPACE_PREFIX = "fip-"

INTERNAL_PREFIX = "qr-"
GATEWAY_PREFIX = "qg-"
SNAT_PORT_PREFIX = "sg-"
AGENT_GATEWAY_PREFIX = "fg-"
VRRP_PREFIX = "ha-"
PORT_PREFIXES = (
    INTERNAL_PREFIX,
    GATEWAY_PREFIX,
    SNAT_PORT_PREFIX,
    AGENT_GATEWAY_PREFIX,
    VRRP_PREFIX,
)
# The two ends of the veth pair between a qrouter and a fip namespace.
ROUTER_END_PREFIX = "rfp-"
FLOATING_END_PREFIX = "fpr-"
_OTHER_END = {
    ROUTER_END_PREFIX: FLOATING_END_PREFIX,
    FLOATING_END_PREFIX: ROUTER_END_PREFIX,
}
_DEVICE_NAME_LENGTH = 14

_ID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_UUID = re.compile(_ID)
_NAMESPACE = re.compile(rf"(?:qrouter|snat|fip)-{_ID}")
_DEVICE = re.compile(
    r"(?:qr|qg|sg|fg|ha)-[0-9a-f]{8}-[0-9a-f]{2}|(?:rfp|fpr)-[0-9a-f]{8}-[0-9a-f]"
)


def is_uuid(text: str) -> bool:
    return _UUID.fullmatch(text) is not None


def namespace(router_id: str) -> str:
    return NAMESPACE_PREFIX + router_id


def snat_namespace(router_id: str) -> str:
    return SNAT_NAMESPACE_PREFIX + router_id


def floating_namespace(network_id: str) -> str:
    return FLOATING_NAMESPACE_PREFIX + network_id


def own_namespaces(router_id: str) -> tuple[str, str]:
    """Those that a router may have to itself."""
    return namespace(router_id), snat_namespace(router_id)


def router_id(namespace_name: str) -> str:
    return owner(namespace_name).removeprefix(SNAT_NAMESPACE_PREFIX)


def owner(namespace_name: str) -> str:
    """How a namespace's ports are labelled in OVSDB."""
    return namespace_name.removeprefix(NAMESPACE_PREFIX)


def is_router_namespace(name: str) -> bool:
    return _NAMESPACE.fullmatch(name) is not None


def device(prefix: str, port_id: str) -> str:
    return (prefix + port_id)[:_DEVICE_NAME_LENGTH]


def is_router_device(name: str) -> bool:
    return _DEVICE.fullmatch(name) is not None


def is_way_out(device: str) -> bool:
    """Whether what leaves by it is on its way to the external network."""
    return device.startswith((GATEWAY_PREFIX, ROUTER_END_PREFIX))


def is_inner(device: str) -> bool:
    """Whether VMs are behind it."""
    return device.startswith((INTERNAL_PREFIX, SNAT_PORT_PREFIX))


def is_pair_end(device_name: str) -> bool:
    """It leads to another namespace, and not to the bridge."""
    return device_name[:4] in _OTHER_END


def veth_peer(device_name: str) -> str:
    """For a port, the end of its veth pair that stays on the bridge."""
    if is_pair_end(device_name):
        return _OTHER_END[device_name[:4]] + device_name[4:]
    return "tap" + device_name[len(INTERNAL_PREFIX) :]
