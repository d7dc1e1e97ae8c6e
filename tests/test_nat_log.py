"""The NAT log's files, and whom it blames."""

import datetime
import time
import uuid
from pathlib import Path

import fixtures
import testtools

from functional.sandbox.waiting import wait_until
from l3_route_agent.agent.status import holders
from l3_route_agent.cli import nat
from l3_route_agent.model.translations import End, Holder, holder_at
from l3_route_agent.state.journal import Journal
from l3_route_agent.state.nat_log import NatLogFiles

ADDRESS = "10.1.0.10"


class JournalTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.folder = Path(self.useFixture(fixtures.TempDir()).path, "log")
        self.journal = Journal(self.folder, "name", 4)

    def test_it_keeps_the_latest_within_its_size(self):
        for number in range(1000):
            self.journal.append([{"number": number}], 4000)
        sizes = [each.stat().st_size for each in self.folder.iterdir()]
        self.assertTrue(len(sizes) == 4 and 3000 < sum(sizes) <= 4000, sizes)
        numbers = [each["number"] for each in self.journal.read()]
        self.assertEqual(list(range(numbers[0], 1000)), numbers)
        self.assertEqual(
            [numbers[0], 990], [e["number"] for e in self.journal.read(" 990")]
        )

    def test_a_line_that_a_crash_cut_short_costs_no_other(self):
        self.journal.append([{"number": 1}], 4000)
        with (self.folder / "name.jsonl").open("a") as file:
            file.write('{"version": 1, "nu')
        self.journal.append([{"number": 2}], 4000)
        self.assertEqual([1, 2], [each["number"] for each in self.journal.read()])
        self.assertEqual(1, self.journal.damaged)

    def test_a_loss_counts_for_all_of_the_second_in_which_it_was_written(self):
        self.journal.append([{"at": 1, "begun": True}, {"at": 100, "dropped": 7}], 4000)
        gaps = [
            nat._read(self.journal, "name", End(bytes(4), 1), asked)[2]
            for asked in (100.5, 101)
        ]
        self.assertEqual([["has since missed 7 connections"], []], gaps)

    def test_a_flood_in_one_router_costs_no_other_its_records(self):
        files, (quiet, busy) = (
            NatLogFiles(self.folder),
            (str(uuid.uuid4()) for _ in "ab"),
        )
        files.append(quiet, [{"number": 0}], 50_000)
        for number in range(300):
            files.append(busy, [{"number": number, "padding": "x" * 400}], 50_000)
            files.trim(20_000, {quiet, busy})
        self.assertTrue(
            19_000 < sum(f.stat().st_size for f in self.folder.iterdir()) <= 20_000
        )
        self.assertEqual([0], [each["number"] for each in files.of(quiet).read()])
        numbers = [each["number"] for each in files.of(busy).read()]
        self.assertEqual(list(range(numbers[0], 300)), numbers)


class ChangeOfHolderTest(testtools.TestCase):
    def blamed(self, *changes):
        """For the second before, the second 100, and the one after."""
        known = [Holder(since, port, "", "") for since, port in changes]
        found = (holder_at(known, began) for began in (99, 100, 101))
        return [each and each.port_id for each in found]

    def test_a_port_keeps_the_second_of_its_deletion(self):
        self.assertEqual(["a", "a", None], self.blamed((0, "a"), (100, "")))
        self.assertEqual(["a", "a", "b"], self.blamed((0, "a"), (100, ""), (101, "b")))

    def test_a_port_has_the_second_of_its_creation(self):
        self.assertEqual([None, "a", "a"], self.blamed((100, "a")))
        self.assertEqual([None, "b", "b"], self.blamed((0, "a"), (50, ""), (100, "b")))
        self.assertEqual([None, "a", None], self.blamed((100, "a"), (100, "")))

    def test_neither_is_blamed_for_a_second_that_two_share(self):
        self.assertEqual(["a", None, "b"], self.blamed((0, "a"), (100, "b")))
        # The deletion is heard of after the next port was created.
        self.assertEqual(["a", None, "b"], self.blamed((0, "a"), (102, ""), (100, "b")))


class HoldersTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.patch(holders, "_GATHER_SECONDS", 0)
        self.now, self.ports = int(time.time()), {}
        self.holders = holders.Holders(self.get_ports)
        self.addCleanup(self.holders.stop)

    def get_ports(self, filters):
        ((key, values),) = filters.items()
        return [each for each in list(self.ports.values()) if each[key] in values]

    def stamp(self, age):
        return f"{datetime.datetime.fromtimestamp(self.now - age, datetime.UTC):%FT%TZ}"

    def add(self, name, age, network="net", updated=0, address=ADDRESS):
        self.ports[name] = {
            "id": name,
            "network_id": network,
            "project_id": f"project of {name}",
            "created_at": self.stamp(age),
            "updated_at": self.stamp(updated),
            "fixed_ips": [{"ip_address": address}],
        }
        return self.ports[name]

    def blamed(self, age):
        found = holder_at(self.holders.of("net", ADDRESS), self.now - age)
        return found and found.port_id

    def test_a_connection_belongs_to_the_port_that_had_its_address_as_it_began(self):
        self.add("first", 1000)
        self.add("elsewhere", 900, network="other")
        self.holders.watch({"net", "other"}, 0)
        wait_until(lambda: self.blamed(500) == "first", "the listing")
        del self.ports["first"]
        self.holders.notice_port(self.add("second", 100))
        self.holders.notice_port({"id": "first"})
        wait_until(lambda: self.blamed(-60) == "second", "the new port")
        self.assertEqual(
            [None, "first", "second"], list(map(self.blamed, (2000, 500, 50)))
        )

        del self.ports["second"]
        self.holders.notice_port({"id": "second"})
        wait_until(lambda: self.blamed(-60) is None, "the deletion")
        # One that was created long ago is given the address.
        self.holders.notice_port(self.add("old", 5000))
        wait_until(lambda: self.blamed(-60) == "old", "the old port")
        self.assertEqual(
            [None, "first", "second"], list(map(self.blamed, (2000, 500, 50)))
        )

    def test_a_port_that_is_given_an_address_has_it_from_that_update(self):
        self.add("first", 1000)
        self.add("second", 900, address="10.1.0.11")
        self.holders.watch({"net"}, 0)
        wait_until(lambda: self.blamed(500) == "first", "the listing")
        del self.ports["first"]
        self.holders.notice_port({"id": "first"})
        self.holders.notice_port(self.add("second", 900, updated=100))
        wait_until(lambda: self.blamed(-60) == "second", "the update")
        self.assertEqual(["first", "second"], list(map(self.blamed, (500, 50))))

        # An update that leaves it the address changes nothing.
        self.add("second", 900)["name"] = "renamed"
        self.holders.notice_port({"id": "second"})
        wait_until(lambda: "renamed" in self.holders.of("net", ADDRESS)[-1], "the name")
        self.assertEqual(["first", "second"], list(map(self.blamed, (500, 50))))

    def test_a_port_that_is_older_than_neutrons_timestamps(self):
        port = self.add("ancient", 0)
        del port["created_at"], port["updated_at"]
        self.holders.watch({"net"}, 0)
        wait_until(lambda: self.blamed(500) == "ancient", "the listing")
