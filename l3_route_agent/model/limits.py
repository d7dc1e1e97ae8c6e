"""Bandwidth limits: from QoS policies' rules to tc's policers."""

from collections.abc import Mapping, Sequence
from typing import Any

from l3_route_agent.model import ip
from l3_route_agent.model.fields import (
    as_mapping,
    as_sequence,
    as_text,
    field,
    quote,
    refuse_if_hindered,
)
from l3_route_agent.model.kernel import DIRECTIONS, Limit
from l3_route_agent.model.router import BandwidthRule, Port, Problem, Router

# The agent adds each address's rules to the payload, which has only policies' ids.
PAYLOAD_KEY = "l3_route_agent_limits"
# One table of tc's u32 classifier has ids for 4,095 filters.
MAX_ADDRESSES = 4_000

# As tc reads "kbit": 1,000 bits in a rate, and 1,024 in a size.
_BYTES_PER_KBPS, _BYTES_PER_KILOBIT = 125, 128
# Neutron's, with which TCP reaches the rate.
_USUAL_BURST_SECONDS = 0.8
# The kernel counts a burst in 32 bits of 64 ns.
_LONGEST_BURST_MICROSECONDS = 274_000_000


def parse_rules(
    raws: Sequence[Any], problems: list[Problem]
) -> tuple[BandwidthRule, ...]:
    """A rate of 0 is no limit. Of a direction's rules, the first counts."""
    rules: dict[tuple[bytes, str], BandwidthRule] = {}
    for position, raw in enumerate(raws):
        try:
            address = field(as_mapping(raw), "address", ip.parse_unicast_v4)
            policy_id = field(raw, "policy_id", as_text)
            refuse_if_hindered(raw)
            if position >= MAX_ADDRESSES:
                raise ValueError(f"over {MAX_ADDRESSES:,} addresses have a policy")
            raw_rules = field(raw, "rules", as_sequence)
        except ValueError as error:
            problems.append(Problem(_subject(raw), str(error)))
            continue
        for each in raw_rules:
            try:
                rule = _rule(address, as_mapping(each), policy_id)
                rules.setdefault((address, rule.direction), rule)
            except ValueError as error:
                problems.append(Problem(_subject(raw), str(error)))
    return tuple(each for each in rules.values() if each.kbps)


def limits_on(way_out: Port | None, router: Router) -> tuple[Limit, ...] | None:
    """For the addresses that this part of a router has. None leaves tc alone."""
    if router.bandwidth_rules is None or way_out is None:
        return None
    own = dict.fromkeys(router.floating_addresses.values(), way_out)
    own |= {a: port for a, port in router.other_owners.items() if a in own}
    own |= {address: port for port in router.gateways for address, _ in port.fixed_ips}
    return tuple(
        limit_of(own[each.address].device, each)
        for each in router.bandwidth_rules
        if each.address in own
    )


def limit_of(device: str, rule: BandwidthRule) -> Limit:
    rate = rule.kbps * _BYTES_PER_KBPS
    size = int((rule.burst or rule.kbps * _USUAL_BURST_SECONDS) * _BYTES_PER_KILOBIT)
    burst = min(size * 1_000_000 // rate, _LONGEST_BURST_MICROSECONDS)
    return Limit(device, rule.direction, rule.address, rate, burst)


def _subject(raw: object) -> str:
    return f"limit of {quote(raw.get('address') if isinstance(raw, dict) else raw)}"


def _rule(address: bytes, raw: Mapping[str, Any], policy_id: str) -> BandwidthRule:
    return BandwidthRule(
        address,
        field(raw, "direction", _direction),
        field(raw, "max_kbps", _amount),
        field(raw, "max_burst_kbps", _amount),
        policy_id,
    )


def _direction(value: object) -> str:
    if value not in DIRECTIONS:
        raise ValueError("is neither ingress nor egress")
    return str(value)


def _amount(value: object) -> int:
    if value is not None and (type(value) is not int or not 0 <= value < 2**31):
        raise ValueError("is no integer from 0 to 2,147,483,647")
    return value or 0
