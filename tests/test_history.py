import fixtures
import testtools

from l3_route_agent.agent.status.history import History
from l3_route_agent.agent.status.requests import Requests
from l3_route_agent.state import State
from tests import payloads


class HistoryTest(testtools.TestCase):
    def test_it_keeps_the_latest_in_a_quarter_of_a_megabyte(self):
        state = State(self.useFixture(fixtures.TempDir()).path)
        state.folder.mkdir()
        router_id = payloads.new_id()
        history = History(router_id, state, Requests())
        for number in range(600):
            history.note("repair", [f"{number:1000}"])
            history.flush()
        journal = state.history(router_id)
        self.assertLessEqual(journal.size(), 256 * 1024)
        numbers = [int(each["detail"]) for each in journal.read()]
        self.assertEqual(list(range(numbers[0], 600)), numbers)
        self.assertGreater(len(numbers), 100)
