import types

import fixtures
import testtools

from l3_route_agent.agent.status import log
from l3_route_agent.model.router import Problem


class NamespaceLogTest(testtools.TestCase):
    def test_a_flood_of_problems_is_cut_short_for_a_minute(self):
        logger = self.useFixture(fixtures.FakeLogger("l3_route_agent"))
        clock = types.SimpleNamespace(monotonic=lambda: 0)
        self.patch(log, "time", clock)
        own = log.NamespaceLog("qrouter-a")
        for batch in range(3):
            flood = [Problem(f"route {batch} {n}", "refused") for n in range(5000)]
            self.assertEqual(flood, own.problems(flood))
        *named, last = logger.output.splitlines()
        self.assertEqual(50, len(named))
        self.assertIn("too many lines", last)
        clock.monotonic = lambda: 61
        own.problems([Problem("route later", "refused")])
        self.assertIn("route later", logger.output)
