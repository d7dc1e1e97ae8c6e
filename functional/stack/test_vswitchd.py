"""ovs-vswitchd restarts, which takes every flow and userspace port with it."""

from functional.sandbox import config
from functional.stack import tenant_base
from functional.stack.traffic import Traffic, wait_for_paths


class VswitchdTest(tenant_base.TenantTestCase):
    def restart_l2_agent(self, **options):
        # It can hang on SIGTERM.
        self.stack.l2_agent.kill_group()
        config.write_ini(config.L2_AGENT_FILE, config.l2_agent(), {"agent": options})
        self.stack.l2_agent.start()

    def test_traffic_resumes_unaided_after_vswitchd_restarts(self):
        # Otherwise Neutron's L2 agent can forget the restart before it hears of its
        # ports again, and never put back the flows of their VLANs.
        self.addCleanup(self.restart_l2_agent)
        self.restart_l2_agent(minimize_polling=False)
        tenant = self.tenant
        wait_for_paths(tenant.paths)
        with Traffic(tenant.paths, tenant.forbidden) as traffic:
            self.stack.ovs.vswitchd.restart()
        self.assertEqual([], traffic.broken_sessions + traffic.leaks())
        for name, gap in traffic.longest_gaps().items():
            print(f"Gap after ovs-vswitchd restarted, {name}: {gap:.1f} s")
