import testtools

from l3_route_agent.model.desired import ALL_FORWARDING_SYSCTL as ALL
from l3_route_agent.plan.sysctls import plan_sysctls
from tests.observations import holding

GATEWAY = "ipv6/conf/qg-0/forwarding"


class SysctlsTest(testtools.TestCase):
    def plan(self, wanted, held):
        return list(plan_sysctls(wanted, holding(sysctls=held)).items())

    def test_an_exception_is_written_after_the_switch_that_overrides_it(self):
        for held in (0, 1):
            self.assertEqual(
                [(ALL, 1), (GATEWAY, 0)],
                self.plan({GATEWAY: 0, ALL: 1}, {GATEWAY: held, ALL: 0}),
            )

    def test_nothing_is_written_that_holds_or_does_not_exist(self):
        wanted = {GATEWAY: 0, ALL: 1}
        self.assertEqual([], self.plan(wanted, wanted))
        self.assertEqual([(ALL, 1)], self.plan(wanted, {ALL: 0}))
