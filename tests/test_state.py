import json
import stat

import fixtures
import testtools

from l3_route_agent.state import RecordError, State
from l3_route_agent.state.files import RECORD_KEYS

BLANK = dict.fromkeys(RECORD_KEYS)


class StateTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.state = State(self.useFixture(fixtures.TempDir()).path)
        self.state.occupy()
        self.addCleanup(self.state.leave)
        self.path = self.state.records.folder / "id.json"

    def test_a_second_agent_is_told_of_the_first(self):
        second = State(str(self.state.folder.parent))
        self.addCleanup(second.leave)
        error = self.assertRaises(BlockingIOError, second.occupy)
        self.assertIn("a second L3 agent", str(error))

    def test_a_record_comes_back_whole_and_is_private(self):
        record = {
            "a": {'"': [{"n": n} for n in range(1001)], "b": {}},
            "c": [],
            "d": None,
        }
        record |= BLANK
        self.state.records.write("id", record)
        self.assertEqual({"version": 1} | record, self.state.records.read("id"))
        self.assertEqual([self.path], list(self.path.parent.iterdir()))
        modes = [
            stat.S_IMODE(path.stat().st_mode) for path in (self.path, self.state.folder)
        ]
        self.assertEqual([0o600, 0o700], modes)

    def test_a_failed_write_leaves_the_old_record(self):
        self.state.records.write("id", BLANK | {"n": 1})
        self.assertRaises(TypeError, self.state.records.write, "id", {"n": object()})
        self.assertEqual(1, self.state.records.read("id")["n"])
        self.assertEqual([self.path], list(self.path.parent.iterdir()))

    def test_damage_and_other_formats_are_named(self):
        for content, cause in (
            ("{", "is damaged"),
            (json.dumps({"version": 1}), "it lacks"),
            (json.dumps({"version": 2}), "format"),
        ):
            self.path.write_text(content)
            self.assertIn(
                cause,
                str(self.assertRaises(RecordError, self.state.records.read, "id")),
            )

    def test_the_agents_presence_ends_with_it(self):
        self.assertTrue(self.state.agent_runs())
        self.state.leave()
        self.assertFalse(self.state.agent_runs())
