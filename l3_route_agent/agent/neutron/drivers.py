"""Neutron's own ways to OVS."""

from typing import Any

from neutron.agent.linux import interface
from neutron.privileged.agent.ovsdb.native import helpers
from neutron_lib.utils import runtime


def load_ovs_interface_driver(conf: Any) -> bool:
    """Returns False if the agent has another driver."""
    driver = runtime.load_class_by_alias_or_classname(
        "neutron.interface_drivers", conf.interface_driver
    )
    if not issubclass(driver, interface.OVSInterfaceDriver):
        return False
    # Neutron 26 loads extensions first, and the driver registers options that we read.
    driver(conf)
    return True


def open_ovsdb(uri: str, timeout: int) -> None:
    helpers.enable_connection_uri(uri, check_exit_code=True, timeout=timeout)
