"""Watches, and can break, the agent's calls to our privileged daemon."""

import threading

import fixtures
from oslo_privsep import daemon

from functional.sandbox.privsep import privileged_daemon
from l3_route_agent.dataplane.context import privileged


def kill_daemon():
    channel = privileged.channel
    privileged_daemon().kill()
    channel.reader_thread.join(10)


class PrivilegedCalls(fixtures.Fixture):
    """`names` lists the calls that this thread makes; `before` runs ahead of each."""

    def __init__(self, before=lambda number, name: None):
        self.names = []
        self._before = before

    def _setUp(self):
        thread = threading.current_thread()
        # Not the live channel's type: there is none while the daemon restarts.
        channel_class = daemon.RootwrapClientChannel
        remote_call = channel_class.remote_call

        def counted(channel, name, *arguments):
            if threading.current_thread() is thread and name.startswith("l3_route_"):
                self.names.append(name.rpartition(".")[2])
                self._before(len(self.names), self.names[-1])
            return remote_call(channel, name, *arguments)

        self.useFixture(fixtures.MockPatchObject(channel_class, "remote_call", counted))
