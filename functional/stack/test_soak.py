"""A short run of what tools/soak does at length."""

from testtools import content

from functional.soak.soak import Soak
from functional.soak.usage import AGENT_SETTINGS
from functional.stack import tenant_base


class SoakTest(tenant_base.TenantTestCase):
    overrides = AGENT_SETTINGS

    def test_changes_and_faults_lose_nothing_and_leak_nothing(self):
        events = []
        self.addOnException(
            lambda _: self.addDetail("events", content.text_content("\n".join(events)))
        )
        soak = Soak(self.deployment, self.tenant, seed=1, log=events.append)
        self.addCleanup(soak.remove)
        self.assertEqual([], soak.run(change_count=40, fault_count=10, seconds=600))
