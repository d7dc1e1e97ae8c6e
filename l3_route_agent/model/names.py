"""The names of namespaces and devices, which are the stock agent's."""

import re

NAMESPACE_PREFIX = "qrouter-"
INTERNAL_PREFIX = "qr-"
GATEWAY_PREFIX = "qg-"
_DEVICE_NAME_LENGTH = 14

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_DEVICE = re.compile(r"q[rg]-[0-9a-f]{8}-[0-9a-f]{2}")


def is_uuid(text: str) -> bool:
    return _UUID.fullmatch(text) is not None


def namespace(router_id: str) -> str:
    return NAMESPACE_PREFIX + router_id


def router_id(namespace_name: str) -> str:
    return namespace_name.removeprefix(NAMESPACE_PREFIX)


def is_router_namespace(name: str) -> bool:
    return name.startswith(NAMESPACE_PREFIX) and is_uuid(router_id(name))


def device(prefix: str, port_id: str) -> str:
    return (prefix + port_id)[:_DEVICE_NAME_LENGTH]


def is_router_device(name: str) -> bool:
    return _DEVICE.fullmatch(name) is not None


def veth_peer(device_name: str) -> str:
    """The end of a port's veth pair that stays on the bridge."""
    return "tap" + device_name[len(INTERNAL_PREFIX) :]
