"""Has one namespace's nexthops probed and resolved, and acts on their health."""

from collections.abc import Callable, Mapping

from oslo_log import log

from l3_route_agent.agent.nexthops.prober import Prober
from l3_route_agent.agent.nexthops.resolver import Key, Resolver
from l3_route_agent.agent.status.log import LineLimit, describe
from l3_route_agent.agent.timers import Debouncer, Timers
from l3_route_agent.model import ip
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.health import Health
from l3_route_agent.model.kernel import Leg
from l3_route_agent.model.router import Port
from l3_route_agent.model.watches import source_for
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
        self._unprobeable: set[Leg] = set()
        # The legs that share a prefix with another.
        self._rivals: frozenset[Leg] = frozenset()
        self._lines = LineLimit(self._subject, "nexthops' health", "routes")
        self._desired: Desired | None = None
        self.standby = False
        # Of the legs that share a prefix. A standby has the active node's word.
        self.dead: tuple[bytes, ...] = ()

    def current_health(self) -> HealthOf:
        prober = self._prober
        if not prober.is_on:
            return lambda _: Health.UNPROBED
        health = prober.latest_health(self._namespace)
        for leg in self._unprobeable:
            health[leg] = Health.DOWN if leg.nexthop in self.dead else Health.UNPROBED
        # A leg that an update is removing is no longer probed, and must not rejoin.
        return lambda leg: health.get(leg, Health.UNKNOWN)

    def deciding_health(self) -> dict[Leg, Health]:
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
        legs = {
            leg
            for each in selections
            for leg in each.legs.values()
            if leg.device in ports
        }
        sources = {
            leg: source
            for leg in legs
            if not (self.standby or leg.device in desired.unprobed)
            and (source := source_for(ports[leg.device], leg.nexthop))
        }
        self._unprobeable = legs - sources.keys()
        peers: dict[Leg, set[Leg]] = {}
        for candidates in {
            each for selection in selections for each in selection.ecmp.values()
        }:
            rivals = {each.leg for each in candidates}
            for leg in rivals:
                peers.setdefault(leg, set()).update(rivals - {leg})
        self._rivals = frozenset(leg for leg, others in peers.items() if others)
        self._prober.watch(
            self._namespace, sources, peers, self._health_changed, self.dead
        )
        self._list_the_dead()
        keys = frozenset(_key(ports[leg.device], leg) for leg in legs)
        self._resolver.watch(self._namespace, keys, self._on_news)

    def note_working(self, devices: frozenset[str]) -> None:
        self._prober.note_working(self._namespace, devices)

    def abandon(self) -> None:
        self._prober.watch(self._namespace, {}, {}, self._health_changed)
        self._resolver.watch(self._namespace, frozenset(), self._on_news)

    def _list_the_dead(self) -> None:
        if self._desired and self._desired.virtual and not self.standby:
            health = self._prober.health(self._namespace)
            dead = {
                leg.nexthop for leg in self._rivals if health.get(leg) is Health.DOWN
            }
            self.dead = tuple(sorted(dead))

    def _health_changed(self, changes: Mapping[Leg, Health]) -> None:
        self._list_the_dead()
        # A prefix's only nexthop stays, whatever its health.
        can_fail_over = not (changes and self._rivals.isdisjoint(changes))
        if can_fail_over and len(self._rivals) <= _MOST_RIVALS_INLINE:
            self._fail_over()
        elif can_fail_over:
            self._large_failover.request(0)
        self._on_news()
        for leg, health in self._lines.allow(changes.items()):
            report = LOG.warning if health is Health.DOWN else LOG.info
            report("%s: nexthop %s is %s", self._subject, ip.show(leg.nexthop), health)

    def _fail_over(self) -> None:
        try:
            self._steer()
        except Exception as error:
            # The pass that follows tries again, and reports a lasting fault in full.
            LOG.warning("%s: cannot fail over at once: %r", self._subject, error)
        self._run_pass()


def _key(port: Port, leg: Leg) -> Key:
    return port.network_id or "", leg.nexthop
