"""Has one namespace's nexthops probed and resolved, and acts on their health."""

from collections.abc import Callable, Mapping

from oslo_log import log

from l3_route_agent.agent.nexthops.prober import Prober
from l3_route_agent.agent.nexthops.resolver import Key, Resolver
from l3_route_agent.agent.status.log import LineLimit, describe
from l3_route_agent.agent.timers import Debouncer, Timers
from l3_route_agent.model import checks
from l3_route_agent.model.checks import Target
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.health import Health
from l3_route_agent.model.kernel import Leg
from l3_route_agent.model.router import Port
from l3_route_agent.model.watches import nearest
from l3_route_agent.plan.groups import HealthOf

LOG = log.getLogger(__name__)

# With more, steering takes long enough to delay other routers' probes.
_MOST_RIVALS_INLINE = 256


class Failover:
    def __init__(
        self,
        prober: Prober,
        resolver: Resolver,
        large_failovers: Timers,
        namespace: str,
        steer: Callable[[], object],
        run_pass: Callable[[], None],
        on_news: Callable[[], None],
    ) -> None:
        self._prober = prober
        self._resolver = resolver
        self._large_failover = Debouncer(large_failovers, self._fail_over)
        self._run_pass = run_pass
        self._namespace = namespace
        self._subject = describe(namespace)
        self._steer = steer
        self._on_news = on_news
        self._unprobeable: set[Target] = set()
        # The legs that share a prefix with another.
        self._rivals: frozenset[Target] = frozenset()
        self._lines = LineLimit(self._subject, "nexthops' health", "routes")
        self._desired: Desired | None = None
        self.standby = False
        # The keys of those legs. A standby has the active node's word.
        self.dead: tuple[bytes, ...] = ()

    def current_health(self) -> HealthOf:
        prober = self._prober
        if not prober.is_on:
            return lambda _: Health.UNPROBED
        health = prober.latest_health(self._namespace)
        for each in self._unprobeable:
            is_dead = checks.key_of(each) in self.dead
            health[each] = Health.DOWN if is_dead else Health.UNPROBED
        # A leg that an update is removing is no longer probed, and must not rejoin.
        return lambda leg: health.get(leg, Health.UNKNOWN)

    def macs(self) -> dict[Leg, bytes]:
        return self._prober.macs(self._namespace)

    def deciding_health(self) -> dict[Target, Health]:
        """Of the legs that share a prefix: no other's changes the kernel."""
        health_of = self.current_health()
        return {leg: health_of(leg) for leg in self._rivals}

    def take_role(self, standby: bool) -> bool:
        """Returns whether it is new."""
        is_new, self.standby = standby != self.standby, standby
        if is_new and self._desired:
            self.follow(self._desired)
        return is_new

    def inherit(self, dead: tuple[bytes, ...]) -> None:
        """A standby cannot probe, and steers by what the active node has found."""
        if self.standby and dead != self.dead:
            self.dead = dead
            self._large_failover.request(0)

    def follow(self, desired: Desired) -> None:
        self._desired = desired
        ports = {port.device: port for port in desired.router.ports}
        selections = [
            desired.selection,
            *desired.policy.tables.values(),
        ]
        every = frozenset[Target]().union(*[each.targets for each in selections])
        targets = {each for each in every if each.device in ports}
        sources = {
            each: source
            for each in (() if self.standby else targets)
            if (source := nearest(ports[each.device].fixed_ips, each.nexthop))
        }
        self._unprobeable = targets - sources.keys()
        peers: dict[Target, set[Target]] = {}
        for rivals in {some for each in selections for some in each.rivals.values()}:
            for each in rivals:
                peers.setdefault(each, set()).update(rivals - {each})
        self._rivals = frozenset(peers)
        self._prober.watch(
            self._namespace,
            sources,
            peers,
            self._health_changed,
            frozenset(self.dead),
            desired.replicated,
        )
        self._list_the_dead()
        keys = frozenset(_key(ports[each.device], each) for each in targets)
        self._resolver.watch(self._namespace, keys, self._on_news)

    def note_working(self, devices: frozenset[str]) -> None:
        self._prober.note_working(self._namespace, devices)

    def abandon(self) -> None:
        self._prober.watch(self._namespace, {}, {}, self._health_changed)
        self._resolver.watch(self._namespace, frozenset(), self._on_news)

    def _list_the_dead(self) -> None:
        if self._desired and self._desired.virtual and not self.standby:
            health = self._prober.health(self._namespace)
            dead = (each for each in self._rivals if health.get(each) is Health.DOWN)
            self.dead = tuple(sorted(set(map(checks.key_of, dead))))

    def _health_changed(self, changes: Mapping[Target, Health]) -> None:
        self._list_the_dead()
        # A prefix's only nexthop stays, whatever its health.
        can_fail_over = not (changes and self._rivals.isdisjoint(changes))
        if can_fail_over and len(self._rivals) <= _MOST_RIVALS_INLINE:
            self._fail_over()
        elif can_fail_over:
            self._large_failover.request(0)
        self._on_news()
        for target, health in self._lines.allow(changes.items()):
            report = LOG.warning if health is Health.DOWN else LOG.info
            report("%s: %s is %s", self._subject, checks.describe(target), health)

    def _fail_over(self) -> None:
        try:
            self._steer()
        except Exception as error:
            # The pass that follows tries again, and reports a lasting fault in full.
            LOG.warning("%s: cannot fail over at once: %r", self._subject, error)
        self._run_pass()


def _key(port: Port, leg: Target) -> Key:
    return port.network_id or "", leg.nexthop
