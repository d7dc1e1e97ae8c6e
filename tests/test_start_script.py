import testtools

from l3_route_agent.diagnosis.start_script import deletes_routers


class StartScriptTest(testtools.TestCase):
    def test_a_forced_cleanup_deletes_routers(self):
        for script in (
            "neutron-netns-cleanup --force\nneutron-l3-agent\n",
            "# Why.\n/bin/neutron-netns-cleanup \\\n  --agent-type l3 \\\n  --force\n",
        ):
            self.assertTrue(deletes_routers(script), script)

    def test_other_scripts_do_not(self):
        for script in (
            "neutron-l3-agent\n",
            "# neutron-netns-cleanup --force\nneutron-l3-agent\n",
            "neutron-netns-cleanup # --force\n",
            "neutron-netns-cleanup\nrm --force x\n",
            "neutron-netns-cleanup && rm --force x\n",
        ):
            self.assertFalse(deletes_routers(script), script)
