"""Follows docs/operations.md, with its own settings and commands, under traffic."""

import configparser
import re
import shlex

from functional.sandbox import command, config
from functional.sandbox.guides import steps_by_heading
from functional.sandbox.processes import CommandFailed, run
from functional.sandbox.stack import EXTENSION, router_namespace
from functional.sandbox.waiting import wait_until
from functional.stack import tenant_base

GUIDE = config.CHECKOUT / "docs/operations.md"
# These would change the machine itself.
INSTALLERS = ("pip", "install", "rm")


class OperationsTest(tenant_base.TenantTestCase):
    extensions = ()

    def follow(self, heading):
        self.assertEqual(heading, next(iter(self.steps)))
        for language, text in self.steps.pop(heading):
            if language == "ini":
                self.settings.read_string(text)
            elif language != "console":
                for line in text.splitlines():
                    self.run_command(*shlex.split(line))

    def run_command(self, program, *arguments):
        if (program, *arguments) == ("systemctl", "restart", "neutron-l3-agent"):
            listed = self.settings["agent"]["extensions"].replace(",", " ").split()
            tenant_base.restart_and_sync(listed, self.settings)
        elif program == "l3-route-agent":
            command.run(*arguments)
        elif program == "ip":
            run(program, *arguments)
        else:
            self.assertIn(program, INSTALLERS)

    def assertOurs(self, *routers):
        programmed = self.stack.programmed_by_extension
        ours = [each.id for each in (self.router, self.other) if programmed(each.id)]
        self.assertEqual([each.id for each in routers], ours)

    def reported_repairs(self):
        (agent,) = self.api.agents(binary="neutron-l3-agent")
        return agent.configuration.get("drift_repairs", 0)

    def test_every_step_of_the_guide_loses_no_packet(self):
        self.routers.clear()
        guide = GUIDE.read_text()
        self.steps = steps_by_heading(guide.replace("ROUTER_ID", self.router.id))
        self.settings = configparser.ConfigParser()
        self.settings["agent"] = {"report_interval": 2}
        self.other = self.cloud.router("other", gateway=self.public)
        self.addCleanup(self.api.delete_router, self.other.id)
        self.assertLogged("Finished a router update", self.other.id)
        command.run("release")
        self.assertOurs()

        with self.assertLossless(self.tenant.own_paths):
            self.follow("Install")
            self.follow("Look first")
            self.assertOurs()
            self.follow("Start with one router")
            self.assertOurs(self.router)
            self.assertLogged(re.search(f"logs `({EXTENSION} is .*?)`", guide)[1])

            self.follow("Take all routers")
            self.assertOurs(self.router, self.other)
            self.follow("Upgrade")
            self.settle(self.router)
            refusal = self.assertRaises(CommandFailed, command.run, "release")
            self.assertIn("its traffic still goes through our rules", str(refusal))

            self.check_pause_and_resume()
        # A starting stock agent leaves address scopes unguarded for a moment.
        with self.assertLossless(self.tenant.own_paths, isolating=False):
            self.follow("Hand one router back")
            self.assertOurs(self.other)
            # Or stock would restart on a router that is its own, and lose what it does.
            self.settings.remove_option(EXTENSION, "exclude_routers")
            self.run_command("systemctl", "restart", "neutron-l3-agent")
            self.assertOurs(self.router, self.other)
            self.follow("Roll back")
            self.assertOurs()
        self.assertEqual({}, self.steps)
        for path in self.tenant.forbidden:
            self.assertNothingArrives(path.client, path.server, at=path.address)

        tenant_base.restart_and_sync()
        self.settle(self.router)

    def check_pause_and_resume(self):
        other = router_namespace(self.other.id)
        self.follow("Pause repair")
        for namespace in (self.namespace, other):
            namespace.run("ip", "route", "delete", "default")
        self.settle(self.other)
        wait_until(lambda: self.reported_repairs() == 1, "one repair to be reported")
        self.assertEqual([], self.kernel_routes(self.router, "default"))

        self.follow("Resume repair")
        self.settle(self.router)
        self.assertLogged("repaired drift", self.router.id)
        wait_until(lambda: self.reported_repairs() == 2, "two repairs to be reported")
