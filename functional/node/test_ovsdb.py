"""Our copy of the integration bridge, and transactions that callers share."""

import concurrent.futures

import psutil
import testtools

from functional.node import agent
from functional.sandbox.waiting import wait_until
from l3_route_agent.model.kernel import BridgePort
from l3_route_agent.ovs.database import BridgeError, Database, Endpoint
from l3_route_agent.ovs.ports import IntegrationBridge
from l3_route_agent.ovs.tag_guard import TagGuard, Wiring

NAME = "qr-00000000-00"


class OvsdbTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.ovs = agent.open_vswitch()
        self.endpoint = Endpoint(self.ovs.connection, 30)

    def transactions(self):
        return int(self.ovs.vsctl("get", "Open_vSwitch", ".", "next_cfg"))

    def commit_while_busy(self, records):
        """Each caller labels a bridge. Returns their errors."""
        columns = {
            "Open_vSwitch": ["next_cfg", "cur_cfg"],
            "Bridge": ["name", "external_ids"],
        }
        database = Database(self.endpoint, columns)
        self.addCleanup(database.close)
        self.addCleanup(self.ovs.vsctl, "clear", "Bridge", agent.BRIDGE, "external_ids")

        def label(number, record):
            setting = "external_ids", {f"caller{number}": "here"}
            database.commit(
                [database.api.db_set("Bridge", record, setting, if_exists=False)]
            )

        vswitchd, before = psutil.Process(self.ovs.vswitchd.pid), self.transactions()
        with concurrent.futures.ThreadPoolExecutor(1 + len(records)) as pool:
            vswitchd.suspend()
            try:
                pool.submit(label, "first", agent.BRIDGE)
                wait_until(
                    lambda: self.transactions() > before, "the first transaction"
                )
                outcomes = [pool.submit(label, *each) for each in enumerate(records)]
                wait_until(lambda: len(database._waiting) == len(records), "the others")
            finally:
                vswitchd.resume()
        return [each.exception() for each in outcomes]

    def labels(self):
        return self.ovs.vsctl("br-get-external-id", agent.BRIDGE).count("caller")

    def test_callers_who_wait_share_a_transaction(self):
        before = self.transactions()
        self.assertEqual([None] * 5, self.commit_while_busy([agent.BRIDGE] * 5))
        self.assertEqual((2, 6), (self.transactions() - before, self.labels()))

    def test_one_callers_mistake_fails_alone(self):
        first, mistaken, last = self.commit_while_busy(
            [agent.BRIDGE, "no-such-bridge", agent.BRIDGE]
        )
        self.assertIsInstance(mistaken, BridgeError)
        self.assertEqual((None, None, 3), (first, last, self.labels()))

    def test_the_rows_follow_every_kind_of_change(self):
        bridge = IntegrationBridge(agent.BRIDGE, self.endpoint)
        self.addCleanup(bridge.close)
        self.ovs.add_bridge("br-other")
        self.addCleanup(self.ovs.vsctl, "del-br", "br-other")
        self.addCleanup(self.ovs.vsctl, "--if-exists", "del-port", NAME)
        plugged = BridgePort(NAME, "id", "fa:16:3e:00:00:01", "owner")

        def expect(row):
            wait_until(
                lambda: bridge.rows().get(NAME) == row,
                lambda: f"{row}, not {bridge.rows().get(NAME)}",
            )

        bridge.write([plugged])
        expect(plugged)
        self.ovs.vsctl("set", "Port", NAME, "tag=1")
        expect(plugged._replace(wired=True))
        self.ovs.vsctl("set", "Interface", NAME, "external_ids:iface-id=new")
        expect(moved := plugged._replace(wired=True, port_id="new"))
        row = self.ovs.vsctl("get", "Port", NAME, "_uuid")
        for source, target, expected in (
            (agent.BRIDGE, "br-other", None),
            ("br-other", agent.BRIDGE, moved),
        ):
            self.ovs.vsctl(
                *("remove", "Bridge", source, "ports", row),
                *("--", "add", "Bridge", target, "ports", row),
            )
            expect(expected)

        # A new connection starts from a dump, which tells of no deletion.
        with bridge._database.api.ovsdb_connection.lock:
            self.ovs.ovsdb.kill()
            self.ovs.ovsdb.start()
            self.ovs.vsctl("del-port", NAME)
        expect(None)

    def test_a_port_is_guarded_again_after_its_guard_has_ended(self):
        self.ovs.vsctl("add-port", agent.BRIDGE, NAME, "tag=7", "other_config:tag=7")
        self.addCleanup(self.ovs.vsctl, "del-port", NAME)
        wiring = Wiring(self.ovs.vsctl("get", "Port", NAME, "_uuid").strip(), 7, 1)
        guard = TagGuard(self.endpoint)
        self.addCleanup(guard.close)
        for wanted in ({wiring}, set(), {wiring}):
            guard.keep(wanted)
        self.ovs.vsctl("set", "Port", NAME, "tag=4095")
        self.assertEqual("7", self.ovs.vsctl("get", "Port", NAME, "tag").strip())
        self.assertEqual([wiring], guard.keep({wiring}))
