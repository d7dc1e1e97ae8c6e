"""The commands that leave the agent a request."""

import argparse
import signal
import time

from l3_route_agent.cli.base import CommandError, RouterCommand

_CONVERSION_SECONDS = 30


class Pause(RouterCommand):
    """Stop repairing drift in a router. Updates from the server still apply."""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        state, router_id = self.locate(parsed_args.router)
        state.paused.add(router_id)
        if router_id not in state.records.ids():
            self.warn("The router is not ours; it stays paused if it becomes ours")
        self.say(f"Repair is paused for router {router_id}")


class Resume(RouterCommand):
    """Repair drift in a paused router again."""

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        state, router_id = self.locate(parsed_args.router)
        state.paused.discard(router_id)
        self.say(f"Repair is on for router {router_id}")


class Convert(RouterCommand):
    """Give a taken-over router resilient groups and five-tuple hashing.

    About half of its live ECMP flows move to another nexthop, once.
    """

    def take_action(self, parsed_args: argparse.Namespace) -> None:
        state, router_id = self.locate(parsed_args.router)
        state.records.read(router_id)
        if not state.agent_runs():
            raise CommandError("the agent does the conversion; start it first")
        if router_id in state.paused:
            raise CommandError("the router is paused; resume it first")
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, signal.default_int_handler)
        deadline = time.monotonic() + _CONVERSION_SECONDS
        try:
            state.to_convert.add(router_id)
            while router_id in state.to_convert:
                if time.monotonic() > deadline:
                    raise CommandError("the agent did not finish in time; see its log")
                time.sleep(0.1)
        finally:
            # It must not move flows at some later moment that nobody chose.
            state.to_convert.discard(router_id)
        self.say(f"Router {router_id} is converted")
