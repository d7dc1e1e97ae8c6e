"""The agent as it is deployed: an ordinary user, with sudo and rootwrap."""

import pwd
import shutil
import sys

import fixtures

from functional.sandbox import command, config, seal
from functional.sandbox.processes import run
from functional.sandbox.stack import router_namespace
from functional.sandbox.waiting import wait_until
from functional.stack import agent_process, base, tenant_base

USER = "nobody"
SUDOERS = config.ETC / "sudoers.d"


def install_sudoers(rootwrap):
    shipped = (config.CHECKOUT / "etc/l3-route-agent.sudoers").read_text()
    adapted = (
        shipped.replace(
            "/usr/bin/neutron-rootwrap /etc/neutron/rootwrap.conf", rootwrap
        )
        .replace("Defaults:neutron ", f"Defaults:{USER} ")
        .replace("\nneutron ", f"\n{USER} ")
    )
    SUDOERS.mkdir(exist_ok=True)
    file = SUDOERS / "l3-route-agent"
    file.write_text(adapted)
    file.chmod(0o440)
    run("visudo", "--check", "--strict", "--file", file)


class LeastPrivilegeTest(base.StackTestCase):
    customises_agent = True

    def start_as_ordinary_user(self):
        agent = self.stack.l3_agent
        filters = config.ETC / "shipped-filters"
        shutil.copytree(config.CHECKOUT / "rootwrap.d", filters, dirs_exist_ok=True)
        rootwrap = config.root_helper("ordinary", filter_folders=[filters])
        install_sudoers(rootwrap)

        agent.stop()
        self.addCleanup(self.stack.restart_and_sync)
        # What a distribution's packages give the agent's user.
        owned = (config.NEUTRON_STATE, self.stack.ovs.connection.removeprefix("unix:"))
        self.addCleanup(run, "chown", "--recursive", "root", *owned)
        run("chown", "--recursive", USER, *owned)
        launcher = ["env", f"--chdir={config.CHECKOUT}", sys.executable, "-m"]
        launcher += ["functional.stack.ordinary_user", USER, SUDOERS]
        self.useFixture(
            fixtures.MockPatchObject(agent, "command", launcher + agent.command)
        )
        settings = {"agent": {"root_helper": f"sudo {rootwrap}"}}
        tenant_base.restart_and_sync(overrides=settings)

    def test_an_ordinary_user_builds_repairs_and_deletes_a_router(self):
        self.start_as_ordinary_user()
        agent = agent_process.worker(self.stack)
        self.assertEqual({pwd.getpwnam(USER).pw_uid}, set(agent.uids()))

        router, network, vm = self.own_router_with_vm(self.public)
        namespace = router_namespace(router.id)
        gateway_address = self.cloud.gateway_address(router)
        self.assertReaches(vm, self.upstream, as_source=gateway_address)
        floating_ip = self.floating_ip(vm)
        self.cloud.wait_for_status(floating_ip, "ACTIVE")
        self.settle(router)

        namespace.run("nft", "flush", "ruleset")
        self.assertReaches(self.upstream, vm, at=floating_ip.floating_ip_address)
        self.settle(router)

        # The agent must be able to remove the mark that root leaves.
        command.run("pause", router.id)
        self.cloud.point(floating_ip, None)
        port = self.cloud.router_port(router, network)
        self.api.remove_interface_from_router(router, port=port.id)
        self.api.delete_router(router.id)
        self.routers.remove(router)
        wait_until(
            lambda: not (namespace.exists() or any(seal.STATE.rglob(router.id))),
            "the router's namespace and its pause to go",
        )
        self.assertNotRegex(self.agent_log(), "Permission denied|not permitted")
