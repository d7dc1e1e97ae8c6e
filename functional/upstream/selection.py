"""Which of Neutron's tests are run.

test_metadata_proxy must stay out: its tests send packets to the metadata address.
"""

import unittest

from neutron.tests.functional.agent.l3 import (
    test_dvr_router,
    test_ha_router,
    test_legacy_router,
)
from neutron.tests.functional.agent.l3.extensions import (
    test_conntrack_helper_extension,
    test_gateway_ip_qos_extension,
    test_ndp_proxy_extension,
    test_port_forwarding_extension,
)
from neutron.tests.functional.agent.l3.extensions.qos import test_fip_qos_extension

_EXTENSION_CASES = (
    test_conntrack_helper_extension.TestL3AgentConntrackHelperExtension,
    test_fip_qos_extension.TestL3AgentFipQosExtension,
    test_gateway_ip_qos_extension.TestRouterGatewayIPQosAgentExtension,
    test_ndp_proxy_extension.TestL3AgentNDPProxyExtension,
    test_port_forwarding_extension.TestL3AgentFipPortForwardingExtension,
)


_ROUTER_CASES = {
    "legacy": [test_legacy_router.L3AgentTestCase],
    "ha": [test_ha_router.L3HATestCase, test_ha_router.L3HATestFailover],
    "dvr": [test_dvr_router.TestDvrRouter],
}


def router_tests():
    """Each test's label, its case's class, and its name there."""
    names_in = unittest.defaultTestLoader.getTestCaseNames
    for group, cases in _ROUTER_CASES.items():
        for case in cases:
            for name in names_in(case):
                yield f"{group}.{name}", case, name
    for case in _EXTENSION_CASES:
        for name in names_in(case):
            if name.startswith("test_legacy_router"):
                yield f"extensions.{name}", case, name
