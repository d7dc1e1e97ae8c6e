"""Router advertisements, through Neutron's own radvd manager."""

from collections.abc import Collection, Iterable
from typing import Any

from l3_route_agent.model import ip
from l3_route_agent.model.desired import Desired
from l3_route_agent.model.router import Port, Problem
from l3_route_agent.plan.result import PassResult


class Radvd:
    def __init__(self, radvd: Any) -> None:
        self._radvd = radvd
        self._configured: list[dict[str, Any]] | None = None

    def update(self, desired: Desired, result: PassResult) -> PassResult:
        """A failure is a problem, and the next pass tries again."""
        try:
            interfaces = () if result.standby else desired.router.interfaces
            self._update(interfaces, result.reset_devices)
        except (RuntimeError, OSError) as error:
            problem = Problem("router advertisements", repr(error))
            return result.with_problem(problem, failing=False)
        return result

    def _update(self, interfaces: Iterable[Port], plugged: Collection[str]) -> None:
        ports = [
            (port, described)
            for port in interfaces
            if port.enabled and (described := _describe(port))["subnets"]
        ]
        wanted = [described for _, described in ports]
        if wanted != self._configured or any(p.device in plugged for p, _ in ports):
            self._configured = None
            # With no port, this stops radvd.
            self._radvd.enable(wanted)
            self._configured = wanted


def _describe(port: Port) -> dict[str, Any]:
    """Made from checked values, because they become radvd's configuration."""
    return {
        "id": port.id,
        "mtu": port.mtu or 0,
        "subnets": [
            {
                "cidr": str(subnet.prefix),
                "ipv6_ra_mode": subnet.ra_mode,
                "dns_nameservers": [ip.show(each) for each in subnet.nameservers],
            }
            for subnet in port.subnets
            if ip.version(subnet.prefix.network) == 6
        ],
    }
