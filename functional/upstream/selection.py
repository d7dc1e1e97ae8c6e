"""Which of Neutron's tests are run.

test_metadata_proxy must stay out: its tests send packets to the metadata address.
"""

import unittest

from neutron.tests.functional.agent.l3 import test_legacy_router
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


def legacy_router_tests():
    """Pairs of a test case class and the name of one of its tests."""
    names_in = unittest.defaultTestLoader.getTestCaseNames
    for name in names_in(test_legacy_router.L3AgentTestCase):
        if not name.endswith("_ha"):
            yield test_legacy_router.L3AgentTestCase, name
    for case in _EXTENSION_CASES:
        for name in names_in(case):
            if name.startswith("test_legacy_router"):
                yield case, name
