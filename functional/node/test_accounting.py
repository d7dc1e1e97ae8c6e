"""The NAT log, `top`, and the cap on a router's connections."""

import contextlib
import datetime
import socket
import threading

from functional.node import agent
from functional.node.base import FLOATING_IP, GATEWAY_IP, OUTSIDE, A, B
from functional.node.commands_base import STATE, CommandsTestCase
from functional.sandbox import command, config, metrics, seal
from functional.sandbox.privsep import privileged_daemon
from functional.sandbox.probes import TcpSession
from functional.sandbox.processes import run
from functional.sandbox.waiting import wait_until
from l3_route_agent.dataplane import nat_events
from l3_route_agent.dataplane.context import nat_logging
from tests import payloads

UPSTREAM = "198.18.0.1"
LOG_IS_ON = seal.STATE / "nat-log.ini"
LOOKUP = f"--config-file={LOG_IS_ON}", "nat", "lookup"


def now(offset=0):
    moment = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=offset)
    return moment.isoformat()


class AccountingTestCase(CommandsTestCase):
    def setUp(self):
        super().setUp()
        self.exposed, self.outside = self.vm(A), self.upstream()
        self.web = self.name_vm(A, "web")
        self.masked = self.name_vm(B, "masked", project_id="guest")

    def connections(self):
        return int(self.namespace.sysctl("net/netfilter/nf_conntrack_count"))

    def open_many(self, count, session):
        """From the appliance, and answered by nobody. The session paces them."""
        unanswered = "-p udp --dport 1000:9999 -j DROP"
        self.outside.run("iptables", "-A", "INPUT", *unanswered.split())
        with self.appliance.socket(kind=socket.SOCK_DGRAM) as sender:
            for port in range(1000, 1000 + count):
                # Only a connection's first packet may count.
                for _ in range(3):
                    sender.sendto(b"?", (UPSTREAM, port))
                if port % 20 == 0:
                    self.assertTrue(session.download(1))


class NatLogTest(AccountingTestCase):
    def setUp(self):
        super().setUp()
        config.write_ini(LOG_IS_ON, {"l3_route_agent": {"nat_log_megabytes": 10}})
        # The daemon outlives each test's agent, and has the last router's connections.
        nat_events.collect_translations([])
        self.reconfigure(nat_log_megabytes=10, metrics_port=metrics.PORT)
        self.await_listening()

    def await_listening(self):
        wait_until(lambda: self.router_id in STATE.nat_log.ids(), "the log to begin")
        self.await_holder("masked")

    def await_holder(self, name):
        def holders():
            return STATE.ask("holders", self.router_id, ["10.2.0.10"])

        wait_until(lambda: name in str(holders()), f"{name} to be known")

    def send(self, client, server, at):
        """The source that the server sees."""
        self.assertReaches(client, server, at=at)
        with (
            server.socket(kind=socket.SOCK_DGRAM) as listener,
            client.socket(kind=socket.SOCK_DGRAM) as sender,
        ):
            listener.settimeout(10)
            listener.bind(("", 5353))
            sender.sendto(b"?", (at, 5353))
            return listener.recvfrom(1)[1]

    def lookup(self, address, port, *more):
        status, rows = command.table(*LOOKUP, address, str(port), *more)
        keys = "Port", "Port ID", "Project", "Direction"
        return status, [(*map(row.get, keys), bool(row["Ended"])) for row in rows]

    @contextlib.contextmanager
    def stalled(self):
        daemon = privileged_daemon(nat_logging)
        daemon.suspend()
        try:
            yield
        finally:
            daemon.resume()

    @contextlib.contextmanager
    def unwritable(self):
        folder = STATE.folder / "nat"
        run("mount", "--bind", "-o", "ro", folder, folder)
        try:
            yield
        finally:
            run("umount", "--lazy", folder)

    def assertCannotTell(self, cause, *words):
        result = command.attempt(*LOOKUP, *map(str, words))
        self.assertEqual(2, result.returncode, result.stderr)
        self.assertIn(cause, result.stderr)

    def test_it_tells_who_had_a_port_while_open_and_after(self):
        address, port = self.send(self.appliance, self.outside, UPSTREAM)
        self.send(self.outside, self.exposed, FLOATING_IP)
        at, masked = f"--at={now()}", ("masked", self.masked["id"], "guest", "out")
        self.assertEqual(
            (GATEWAY_IP, (0, [(*masked, False)])), (address, self.lookup(address, port))
        )

        # Its VM is deleted, and another gets the address, before the connection ends.
        self.server.vm_ports.remove(self.masked)
        later = self.name_vm(B, "later", project_id="innocent") | {"created_at": now(5)}
        self.server.vm_ports[-1] = later
        for pushed in (self.masked, later):
            self.agent.services.notice_port(
                {"id": pushed["id"], "network_id": later["network_id"]}
            )
        self.await_holder("later")
        self.assertEqual((0, [(*masked, False)]), self.lookup(address, port))
        self.namespace.run("conntrack", "--flush")
        self.assertEqual((0, [(*masked, True)]), self.lookup(address, port, at))
        web = "web", self.web["id"], "project", "in", True
        self.assertEqual((0, [web]), self.lookup(FLOATING_IP, 5353, at))
        self.assertEqual((1, []), self.lookup(address, port, f"--at={now(60)}"))
        self.assertEqual(
            (1, []), self.lookup(address, port, f"--at={now(2)}", "--proto=tcp")
        )
        self.assertEqual((2, []), self.lookup(address, port, "--at=2020-01-01T00:00Z"))
        for text, cause in (
            ("2020-01-01 00:00", "no time zone"),
            ("noon", "not a time"),
        ):
            result = command.attempt(*LOOKUP, address, "1", "--at", text)
            self.assertOneLineError(result, 2, cause)

    def test_a_router_that_is_deleted_leaves_its_connections_there(self):
        address, port = self.send(self.appliance, self.outside, UPSTREAM)
        at = f"--at={now()}"
        self.agent.remove(self.router_id)
        masked = "masked", self.masked["id"], "guest", "out", True
        wait_until(lambda: self.lookup(address, port, at) == (0, [masked]), "the log")

    def track(self, count):
        lines = (
            f"-I -s 10.2.0.10 -d {UPSTREAM} -p udp --sport 9 --dport {1 + n} -t 600 "
            f"-n {GATEWAY_IP} -u SEEN_REPLY"
            for n in range(count)
        )
        self.namespace.run(
            "conntrack", "--load-file", "-", stdin="\n".join(lines) + "\n"
        )

    def test_a_call_that_leaves_some_unread_has_not_caught_up(self):
        self.agent.halt()
        self.track(nat_events.MOST_PER_CALL + 1000)
        self.namespace.run("conntrack", "--flush")

        def has_caught_up():
            found = nat_events.collect_translations([self.namespace.namespace])
            return nat_events.Collected(*found).has_caught_up

        self.assertFalse(has_caught_up())
        wait_until(has_caught_up, "the rest to be read")
        self.restart()

    def test_what_it_cannot_keep_up_with_is_counted(self):
        at, count = f"--at={now()}", 3 * nat_events.MOST_PER_CALL
        self.track(count)
        with self.stalled():
            self.namespace.run("conntrack", "--flush")

        def totals():
            return [
                metrics.value(f"nat_log_{n}_total") for n in ("connections", "dropped")
            ]

        wait_until(lambda: sum(totals()) == count, lambda: f"{count}: {totals()}")
        self.assertGreater(min(totals()), 1000)
        missed = f"missed {int(totals()[1]):,} connections"
        self.assertCannotTell(missed, GATEWAY_IP, 1, at)

    def test_it_does_not_say_nobody_while_it_is_behind(self):
        question = *self.send(self.appliance, self.outside, UPSTREAM), f"--at={now()}"
        with self.stalled():
            self.namespace.run("conntrack", "--flush")
            self.assertCannotTell("the log is behind", *question)
        self.assertEqual(0, self.lookup(*question)[0])

    def test_nor_while_it_cannot_write(self):
        question = *self.send(self.appliance, self.outside, UPSTREAM), f"--at={now()}"
        with self.unwritable():
            self.namespace.run("conntrack", "--flush")
            self.assertCannotTell("could not be written, and has missed", *question)

    def test_nor_after_a_restart_that_the_log_does_not_show_yet(self):
        question = GATEWAY_IP, 1, f"--at={now(1)}"
        self.assertEqual((1, []), self.lookup(*question))
        self.agent.halt()
        # A real agent's daemon ends with it.
        nat_events.collect_translations([])
        self.agent = agent.Agent(self.server)
        self.assertCannotTell("is not being logged", *question)
        with self.unwritable():
            self.agent.process(self.server.fetch(self.router_id))
            self.await_holder("masked")
            self.assertCannotTell("is not being logged", *question)
        self.assertCannotTell("was interrupted", *question)

    def test_nor_while_a_record_is_damaged(self):
        record = STATE.records.folder / f"{payloads.new_id()}.json"
        record.write_text('{"version": 1, "pay')
        self.addCleanup(record.unlink, missing_ok=True)
        self.assertCannotTell("left out are not read", GATEWAY_IP, 1)


class TopTest(AccountingTestCase):
    def top(self, *words):
        status, rows = command.table("top", *words)
        self.assertEqual(0, status)
        return rows

    @contextlib.contextmanager
    def downloading(self):
        """The exposed VM receives, for as long as the block takes."""
        done = threading.Event()
        with TcpSession(self.outside, self.exposed, FLOATING_IP) as session:

            def upload():
                for _ in range(2000):
                    if done.wait(0.02) or not session.upload(50_000):
                        break

            thread = threading.Thread(target=upload)
            thread.start()
            try:
                yield
            finally:
                done.set()
                thread.join()

    def test_by_router_project_and_vm(self):
        idle = payloads.router(
            gateway=payloads.port(OUTSIDE, "198.18.0.3/24"), project_id="idle"
        )
        self.wait_for_record(bool, self.build(idle)["id"])
        self.assertReaches(self.outside, self.exposed, at=FLOATING_IP)
        self.assertReaches(self.appliance, self.outside)
        with TcpSession(self.appliance, self.outside, UPSTREAM) as session:
            self.open_many(300, session)
        with self.downloading():
            busy, quiet = self.top()
            projects = self.top("--by=project")
            by_connections = self.top("edge", "--by=vm")[0]
            (by_traffic,) = self.top("--by=vm", "--order=traffic", "--limit=1")
        self.assertEqual((self.router_id, 0), (busy["Router ID"], quiet["Connections"]))
        self.assertEqual(["project", "idle"], [row["Project"] for row in projects])
        self.assertEqual(
            ("masked", "guest"), (by_connections["Port"], by_connections["Project"])
        )
        self.assertEqual(
            ("web", "10.1.0.10"), (by_traffic["Port"], by_traffic["Address"])
        )
        for row in (busy, projects[0], by_connections):
            self.assertTrue(300 <= row["Connections"] < 330, row)
        for row in (busy, projects[0], by_traffic):
            self.assertGreater(row["Received Mbit/s"], 5 * row["Sent Mbit/s"], row)


class CapTest(AccountingTestCase):
    def test_a_flood_stops_at_the_cap_and_harms_no_running_connection_or_other_router(
        self,
    ):
        self.settings["most_connections"] = 500
        self.reconfigure(max_connections_per_router=500, metrics_port=metrics.PORT)
        gateway = payloads.port(OUTSIDE, "198.18.0.3/24")
        self.build(payloads.router(payloads.port(3, "10.3.0.1/24"), gateway=gateway))
        self.assertReaches(self.outside, self.exposed, at=FLOATING_IP)
        self.assertReaches(self.appliance, self.outside)
        wait_until(lambda: self.agent.services.node.usage.refused, "a first reading")
        with TcpSession(self.appliance, self.outside, UPSTREAM) as session:
            self.open_many(2000, session)
            self.assertTrue(480 <= self.connections() <= 510, self.connections())
            self.assertTrue(session.download(100_000))
        self.assertReaches(self.host(3, "10.3.0.10/24"), self.outside)
        self.wait_for_record(
            lambda r: [f["cause"] for f in r["faults"]] == ["connection_cap"]
        )
        self.assertEqual(0, command.table("health", "edge")[0])
        self.assertGreater(metrics.value("router_refused_connections_total"), 1500)
        self.assertEqual(0, self.agent.services.repairs)
        self.namespace.run("conntrack", "--flush")
        self.assertReaches(self.appliance, self.outside)

        # Each is reset as soon as it is answered, and the kernel does not count it.
        with (
            TcpSession(self.appliance, self.outside, UPSTREAM) as session,
            self.outside.socket() as listener,
        ):
            listener.bind(("", 999))
            listener.listen(2000)
            for port in range(1000, 3000):
                with self.appliance.socket() as caller:
                    caller.setblocking(False)
                    caller.connect_ex((UPSTREAM, 999))
                if port % 20 == 0:
                    self.assertTrue(session.download(1))
        self.assertTrue(200 < self.connections() <= 1000, self.connections())
