"""What Neutron's tests need in order to run in the sandbox. Both runs share it."""

import functools
import os
import shlex
import threading

import fixtures
from neutron.agent.common import ovs_lib
from neutron.agent.l3 import agent, ha
from neutron.conf.agent import common as agent_options
from neutron.tests.functional.agent.l3 import framework
from neutron.tests.functional.agent.l3.extensions.qos import test_fip_qos_extension
from oslo_config import cfg

from functional.sandbox import config
from functional.sandbox.ovs import OpenVSwitch

_CONFIG_FILE = config.ETC / "upstream.conf"
_TEST_SECONDS = 300


def prepare_sandbox():
    OpenVSwitch().start()
    common = config.common()
    config.write_ini(
        _CONFIG_FILE,
        {section: common[section] for section in ("ovs", "privsep")},
        # No test stops its agent's heartbeat, whose thread would outlive the run.
        {"agent": {"report_interval": 0}},
    )
    # The tests look for their commands among a root helper's children.
    root_helper = ["sudo", "-n", "env", f"PATH={os.environ['PATH']}"]
    os.environ.update(
        OS_SUDO_TESTING="1",
        OS_ROOTWRAP_CMD=shlex.join(root_helper),
        OS_TEST_TIMEOUT=str(_TEST_SECONDS),
    )
    _remove_skips()


def _remove_skips():
    for case, method in (
        # Release 29 skips these outright.
        (framework.L3AgentTestFramework, "setUp"),
        (test_fip_qos_extension.L3AgentFipQoSExtensionTestFramework, "setUp"),
        # These would report any error as a skip.
        (framework.L3AgentTestFramework, "manage_router"),
        (framework.L3AgentTestFramework, "wait_until_ha_router_has_state"),
    ):
        setattr(case, method, getattr(case, method).__wrapped__)


class Sandboxed:
    """Goes before one of Neutron's test cases among a class's bases."""

    router_package = "neutron"

    def setUp(self):
        self._packages_used = set()
        self.wrap(agent.L3NATAgent, "_create_router", self._note_class)
        self.wrap(
            ha.L3AgentKeepalivedStateChangeServer, "run", self._serve_state_changes
        )
        add_bridge = functools.partialmethod(
            ovs_lib.BaseOVS.add_bridge, datapath_type=OpenVSwitch.datapath_type
        )
        self.patch(ovs_lib.BaseOVS, "add_bridge", add_bridge)
        self.useFixture(fixtures.FakeLogger("l3_route_agent"))
        super().setUp()
        if "conntrack_helper" in self.conf.agent.extensions:
            # Its rules are not spelled as iptables-save spells them.
            self.config(debug_iptables_rules=False, group="AGENT")

    def tearDown(self):
        super().tearDown()
        self.assertEqual(set(), self._packages_used - {self.router_package})

    def wrap(self, owner, method, wrapper):
        """During this test, `wrapper` gets the bound method and its arguments."""
        original = getattr(owner, method)

        def wrapped(instance, *arguments):
            return wrapper(original.__get__(instance), *arguments)

        self.patch(owner, method, wrapped)

    def setup_config(self, args=None):
        super().setup_config([*(args or ()), "--config-file", str(_CONFIG_FILE)])

    def _get_config_opts(self):
        # As in a real agent: an extension can read no other configuration.
        agent_options.register_process_monitor_opts(cfg.CONF)
        return cfg.CONF

    def _serve_state_changes(self, run):
        """Release 29's tests mock the loop away, and its agents share one handler."""
        run()
        owner = run.__self__
        server = owner._server._server
        handler = ha.KeepalivedStateChangeHandler
        server.RequestHandlerClass = type(
            "Handler", (handler,), {"_agent": owner.agent}
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.shutdown)

    def _note_class(self, create_router, *arguments):
        router = create_router(*arguments)
        self._packages_used.add(type(router).__module__.partition(".")[0])
        return router
