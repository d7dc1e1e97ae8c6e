import errno
import threading

import testtools

from l3_route_agent.agent.status.readiness import Readiness


class DiskFullOnce:
    def __init__(self):
        self.attempts = []
        self.written = threading.Event()

    def write_waiting(self, router_ids):
        self.attempts.append(router_ids)
        if len(self.attempts) == 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        self.written.set()


class ReadinessTest(testtools.TestCase):
    def test_the_last_word_is_written_again_if_that_fails(self):
        state = DiskFullOnce()
        readiness = Readiness(state, True, lambda router_ids: None)
        self.addCleanup(readiness.stop)
        readiness.listed([])
        self.assertTrue(state.written.wait(30))
        self.assertEqual([[], []], state.attempts)
