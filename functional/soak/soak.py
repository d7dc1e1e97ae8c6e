"""One run: the schedule of changes and faults, and the verdict."""

import collections
import random
import time

from functional import convergence
from functional.sandbox import config
from functional.sandbox.assertions import ConnectivityAssertions
from functional.sandbox.stack import router_namespace
from functional.sandbox.waiting import wait_until
from functional.soak import changes, faults, usage
from functional.stack.routers import device_of
from functional.stack.traffic import Traffic, wait_for_paths

# Processes are killed only this early, so that one pair lives through the rest.
_KILLING_ENDS = 0.3
_MEASURING_BEGINS = 0.5
_SETTLE_SECONDS = 90


class Soak(ConnectivityAssertions):
    """The agent must be running with our extension and port_forwarding."""

    def __init__(self, shared, tenant, seed, log=print):
        self._stack, self._cloud, self._tenant = shared.stack, shared.cloud, tenant
        self._random = random.Random(seed)
        self._log = log
        self._steady = changes.SteadyChurn(shared, self._random, tenant)
        self._wild = changes.WildChurn(shared, self._random)
        self._churns = (self._steady, self._wild)
        self.changes = collections.Counter()
        self.faults = collections.Counter()

    def run(self, change_count, fault_count, seconds):
        """Returns what went wrong. A router that does not converge raises."""
        self._deadline = time.monotonic() + seconds
        self._plan_faults(change_count, fault_count)
        self._check_against_api()
        wait_for_paths(self._tenant.paths)
        paths, forbidden = self._tenant.paths, self._tenant.forbidden
        with Traffic(paths, forbidden, limit=seconds) as self.traffic:
            self._churn_until(change_count * _MEASURING_BEGINS)
            self._check_against_api()
            self.before = usage.measure(self._stack)
            self._churn_until(change_count)
            self._check_against_api()
            self.after = usage.measure(self._stack)
        return self.traffic.faults() + usage.growth(self.before, self.after)

    def remove(self):
        for churn in self._churns:
            churn.remove()

    def _plan_faults(self, change_count, fault_count):
        """Each fault is due after a number of changes. The first two are kills."""
        early = [faults.kill_agent, faults.kill_daemon]
        self._due = collections.deque()
        for number in range(fault_count):
            moment = (number + 1) / fault_count
            if number < len(early):
                fault = early[number]
                moment = min(moment, _KILLING_ENDS)
            elif moment <= _KILLING_ENDS:
                fault = self._random.choice([*early, None, None, None])
            else:
                fault = None
            self._due.append((moment * change_count, fault))

    def _churn_until(self, count):
        while self.changes.total() < count:
            if time.monotonic() > self._deadline:
                raise TimeoutError(f"out of time after {self.changes.total()} changes")
            churn = self._random.choice(self._churns)
            for name in self._random.choice(churn.choices())():
                self.changes[name] += 1
                self._log(f"change {self.changes.total()}: {churn.router.name}: {name}")
            while self._due and self._due[0][0] <= self.changes.total():
                _, kill = self._due.popleft()
                if kill:
                    self._kill(kill)
                else:
                    self._edit()

    def _kill(self, kill):
        self._count_fault(kill.__name__.replace("_", " the "))
        kill(self._stack)

    def _edit(self):
        churn = self._random.choice(self._churns)
        self._settle(churn)
        edits = faults.harmless_edits(churn)
        if churn is self._wild and self._random.random() < 0.75:
            edits = faults.drastic_edits(churn)
        name = self._random.choice(list(edits))
        self._count_fault(name)
        churn.namespace.run(*edits[name].split())
        # Otherwise the repair races with the next changes.
        if self._random.random() < 0.5:
            self._settle(churn)

    def _count_fault(self, name):
        self.faults[name] += 1
        self._log(f"fault {self.faults.total()}: {name}")

    def _settle(self, churn):
        payload = self._stack.payload(churn.router.id)
        convergence.assert_converged(payload, _SETTLE_SECONDS)

    def _check_against_api(self):
        for churn in self._churns:
            self._settle(churn)
            for floating_ip in churn.floating_ips:
                vm = churn.targets[floating_ip.id]
                self._cloud.wait_for_status(floating_ip, "ACTIVE" if vm else "DOWN")
                if vm:
                    address = floating_ip.floating_ip_address
                    self.assertReaches(churn.outside, vm, at=address)
        wait_until(
            lambda: not self._leftovers(), lambda: f"{self._leftovers()} to go", 60
        )

    def _leftovers(self):
        plugged = self._stack.ovs.ports(config.INTEGRATION_BRIDGE)
        known = set(map(device_of, self._cloud.api.ports()))
        namespaces = (router_namespace(each.id) for each in self._wild.deleted_routers)
        return [
            *(n for n in plugged if n.startswith(("qr-", "qg-")) and n not in known),
            *(namespace for namespace in namespaces if namespace.exists()),
        ]
