"""Finds the rules of others, in iptables-save's text, that may drop a packet."""

import ipaddress
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from l3_route_agent.model.forwards import PROTOCOLS
from l3_route_agent.model.kernel import Packet

_PROTOCOLS = PROTOCOLS | {"ipv6-icmp": 58, "icmpv6": 58}
_DROPPING = "DROP", "REJECT"
# They only load a match, or annotate.
_NEUTRAL = "-m", "--comment"


class Crossing(NamedTuple):
    packet: Packet
    ingress: str
    # Empty before routing.
    egress: str
    is_reply: bool


class Suspect(NamedTuple):
    rule: str
    is_certain: bool


class Firewall:
    def __init__(self, saved: str) -> None:
        self._rules: dict[tuple[str, str], list[str]] = {}
        self._policies: dict[tuple[str, str], str] = {}
        table = ""
        for line in saved.splitlines():
            if line.startswith("*"):
                table = line[1:]
            elif line.startswith(":"):
                chain, policy, *_ = line[1:].split()
                self._policies[table, chain] = policy
            elif line.startswith("-A "):
                self._rules.setdefault((table, line.split()[1]), []).append(line)

    def suspects(self, chain: str, crossing: Crossing) -> Iterator[Suspect]:
        """Of a built-in chain, in each table that can drop there."""
        for table in ("raw", "mangle", "filter"):
            walk = _Walk(self._rules, table, crossing)
            if (
                not walk.ends(chain, True)
                and self._policies.get((table, chain)) == "DROP"
            ):
                walk.note(f"-P {chain} DROP", True)
            yield from walk.found


class _Walk:
    def __init__(
        self, rules: dict[tuple[str, str], list[str]], table: str, crossing: Crossing
    ) -> None:
        self._rules, self._table, self._crossing = rules, table, crossing
        self._may_have_passed = False
        self.found: list[Suspect] = []

    def note(self, rule: str, is_reached: bool) -> None:
        is_certain = is_reached and not self._may_have_passed
        self.found.append(Suspect(f"-t {self._table} {rule}", is_certain))

    def ends(self, chain: str, is_reached: bool) -> bool:
        """Whether a packet that enters the chain surely gets its verdict there."""
        may_have_left = False
        for rule in self._rules.get((self._table, chain), ()):
            conditions, jump, target = _split(rule)
            if (matches := _matches(conditions, self._crossing)) is False:
                continue
            is_sure = bool(matches) and is_reached and not may_have_left
            is_final = target in (*_DROPPING, "ACCEPT")
            if target in _DROPPING:
                self.note(rule, is_sure)
            elif target == "ACCEPT":
                self._may_have_passed = True
            elif (self._table, target) in self._rules:
                is_final = self.ends(target, is_sure)
            if matches and is_final:
                return not may_have_left
            if target == "RETURN" or jump == "-g":
                if matches:
                    return False
                may_have_left = True
        return False


def _split(rule: str) -> tuple[list[str], str, str]:
    words = shlex.split(rule)[2:]
    for position, word in enumerate(words[:-1]):
        if word in ("-j", "-g") and words[position - 1 : position] != ["--comment"]:
            return words[:position], word, words[position + 1]
    return words, "", ""


def _matches(words: Sequence[str], crossing: Crossing) -> bool | None:
    """None if it depends on something that we do not know."""
    outcomes = [
        None
        if (found := _test(word, value, crossing)) is None
        else found != (before == "!")
        for before, word, value in zip(
            ("", *words), words, (*words[1:], ""), strict=False
        )
        if word.startswith("-") and word not in _NEUTRAL and before != "--comment"
    ]
    return False if False in outcomes else None if None in outcomes else True


def _test(option: str, value: str, crossing: Crossing) -> bool | None:
    packet, ingress, egress, is_reply = crossing
    match option:
        case "-s" | "-d":
            address = packet.source if option == "-s" else packet.destination
            try:
                return ipaddress.ip_address(address) in ipaddress.ip_network(value)
            except ValueError:
                # Its mask has holes.
                return None
        case "-i" | "-o":
            device = ingress if option == "-i" else egress
            return (
                device.startswith(value[:-1]) if value[-1] == "+" else device == value
            )
        case "-p":
            return value in (str(packet.protocol), "all") or (
                _PROTOCOLS.get(value) == packet.protocol
            )
        case "--dport" | "--dports" | "--sport" | "--sports":
            port = packet.port if option.startswith("--d") else packet.source_port
            ranges = (each.split(":") for each in value.split(","))
            return any(int(each[0]) <= port <= int(each[-1]) for each in ranges)
        case "--state" | "--ctstate":
            if ("ESTABLISHED" if is_reply else "NEW") in value.split(","):
                return True
            return None if "NAT" in value else False
    return None
