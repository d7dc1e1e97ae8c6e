"""Our table in the current namespace: read over netlink, and its rules made by nft."""

import errno
import functools
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any

from l3_route_agent.dataplane import namespaces, netlink, programs, ruleset
from l3_route_agent.dataplane.netlink import Message, Netlink
from l3_route_agent.dataplane.set_types import (
    ELEMENT_KEY,
    ELEMENT_VALUE,
    SCHEMAS,
    Schema,
    layout_of,
)
from l3_route_agent.model import nat
from l3_route_agent.model.kernel import Elements, RuleOptions
from l3_route_agent.plan.nat import TableChange

_SUBSYSTEM = 10 << 8
_GET_TABLE, _GET_CHAIN, _GET_RULE = _SUBSYSTEM | 1, _SUBSYSTEM | 4, _SUBSYSTEM | 7
_GET_ELEMENTS, _GET_GENERATION = _SUBSYSTEM | 13, _SUBSYSTEM | 16
_GET_OBJECT, _OBJECT_NAME, _OBJECT_TYPE, _OBJECT_DATA = _SUBSYSTEM | 19, 2, 3, 4
_COUNTER_TYPE = (1).to_bytes(4)
_INET = struct.pack("=BBH", 1, 0, 0)
_ANY_FAMILY = bytes(len(_INET))
_FAMILIES = {1: "inet", 3: "arp"}
_IPTABLES_TABLES = "raw", "mangle", "nat", "filter", "security"
_TABLE_NAME = ruleset.TABLE.encode() + b"\0"
# In every kind of object, attribute 1 names the table.
_TABLE = 1
_IN_OUR_TABLE = _INET + netlink.attribute(_TABLE, _TABLE_NAME)
_TABLE_FLAGS = 2
_CHAIN_NAME, _CHAIN_HOOK, _CHAIN_POLICY, _CHAIN_TYPE = 3, 4, 5, 7
_RULE_CHAIN, _RULE_EXPRESSIONS = 2, 4
_SET_NAME, _ELEMENT_LIST = 2, 3
_ELEMENT_EXPRESSION, _EXPRESSION_DATA, _COUNTER_BYTES, _COUNTER_PACKETS = 7, 2, 1, 2
_GENERATION_ID = 1
_NEW_ELEMENTS, _DELETE_ELEMENTS = _SUBSYSTEM | 12, _SUBSYSTEM | 14
_BEGIN, _END = (
    Message(kind, 0, struct.pack(">HH", 0, _SUBSYSTEM >> 8)) for kind in (16, 17)
)
# An attribute holds 64 KiB.
_ELEMENTS_PER_MESSAGE = 1000

Rules = list[tuple[bytes | None, ...]]


def generation(connection: Netlink) -> int:
    """Grows by one with each transaction in the namespace, iptables-nft's too."""
    reply = connection.get(_GET_GENERATION, _INET)
    return int.from_bytes(netlink.attributes(reply, len(_INET))[_GENERATION_ID])


def write(change: TableChange, options: RuleOptions) -> None:
    """nft takes longer to start, and to parse addresses, than the kernel needs."""
    touched = change.add.keys() | change.delete.keys()
    is_plain = touched and all(n in SCHEMAS and SCHEMAS[n].is_plain for n in touched)
    if change.rebuild or change.flush or not is_plain:
        programs.run("nft", "-f", "-", text=ruleset.render(change, options))
    else:
        transact(element_changes(change))


def element_changes(change: TableChange) -> list[Message]:
    """For a change of plain sets alone."""
    messages: list[Message] = []
    for name, keys in change.delete.items():
        encoded = layout_of(SCHEMAS[name].key, None).encode(dict.fromkeys(keys))
        messages += _element_messages(_DELETE_ELEMENTS, 0, name, encoded)
    for name, elements in change.add.items():
        encoded = layout_of(*SCHEMAS[name][:2]).encode(elements)
        messages += _element_messages(_NEW_ELEMENTS, netlink.CREATE, name, encoded)
    return messages


def transact(messages: Sequence[Message]) -> None:
    try:
        with Netlink(netlink.NETFILTER) as connection:
            connection.transact(_BEGIN, messages, _END)
    except OSError as error:
        raise programs.ProgramError(f"nftables refused the change: {error}") from error


def _element_messages(
    kind: int, flags: int, name: str, elements: Sequence[bytes]
) -> Iterator[Message]:
    for start in range(0, len(elements), _ELEMENTS_PER_MESSAGE):
        some = b"".join(elements[start : start + _ELEMENTS_PER_MESSAGE])
        listed = netlink.attribute(_ELEMENT_LIST | netlink.NESTED, some)
        yield Message(kind, flags, _in_our_set(name) + listed)


def _in_our_set(name: str) -> bytes:
    return _IN_OUR_TABLE + netlink.attribute(_SET_NAME, name.encode() + b"\0")


def delete_tables(connection: Netlink) -> bool:
    """Returns whether there were any."""
    families = [_FAMILIES[table[0]] for table in _our_tables(connection)]
    if families:
        programs.run("nft", "-f", "-", text="".join(map(ruleset.deletion, families)))
    return bool(families)


def others_that_drop() -> list[str]:
    """The tables, neither ours nor iptables', with a rule or a policy that drops."""
    listed = (
        line.split()[1:3] for line in programs.run("nft", "list", "tables").splitlines()
    )
    return [
        f"{family} {name}"
        for family, name in listed
        if name != ruleset.TABLE
        and not (family in ("ip", "ip6") and name in _IPTABLES_TABLES)
        and re.search(
            r"\b(drop|reject)\b", programs.run("nft", "list", "table", family, name)
        )
    ]


@functools.lru_cache(maxsize=16)
def expected_rules(options: RuleOptions) -> Rules:
    """Our rules as this nft and this kernel store them, tried in a spare namespace."""
    with namespaces.scratch(), Netlink(netlink.NETFILTER) as connection:
        write(TableChange(True, [], {}, {}), options)
        return read_rules(connection)


def are_ours(rules: Rules, options: RuleOptions) -> bool:
    if rules and rules != expected_rules(options):
        # An upgraded nft may store the same text differently.
        expected_rules.cache_clear()
    return rules == expected_rules(options)


def read_rules(connection: Netlink) -> Rules:
    """The tables, chains and rules, without their handles. Empty if there is none."""
    rules: Rules = []
    for table in _our_tables(connection):
        rules.append((table[:1], netlink.attributes(table, len(_INET))[_TABLE_FLAGS]))
        for query, wanted in (
            (_GET_CHAIN, (_CHAIN_NAME, _CHAIN_HOOK, _CHAIN_POLICY, _CHAIN_TYPE)),
            (_GET_RULE, (_RULE_CHAIN, _RULE_EXPRESSIONS)),
        ):
            for body in connection.dump(query, table[:1] + _IN_OUR_TABLE[1:]):
                found = netlink.attributes(body, len(_INET))
                if found[_TABLE] == _TABLE_NAME:
                    rules.append(tuple(map(found.get, wanted)))
    return rules


def _our_tables(connection: Netlink) -> list[bytes]:
    """Each message begins with its family."""
    return sorted(
        body
        for body in connection.dump(_GET_TABLE, _ANY_FAMILY)
        if body[0] in _FAMILIES
        and netlink.attributes(body, len(_INET))[_TABLE] == _TABLE_NAME
    )


def read_elements(connection: Netlink, options: RuleOptions) -> Elements | None:
    """None if a set that every table has is missing, or any holds what we never add."""
    elements: Elements = {name: {} for name in SCHEMAS}
    for name in nat.sets_for(options):
        try:
            elements[name] = _read_set(connection, name)
        except FileNotFoundError:
            if name not in (*nat.PIN_SETS, *nat.GATEWAY_SETS):
                return None
        except _Misshapen:
            return None
    return elements


class _Misshapen(Exception):
    pass


def read_counters(connection: Netlink, name: str) -> dict[bytes, tuple[int, int]]:
    """Packets and bytes for each address of a counting set, if it exists."""
    try:
        elements = _dump_set(connection, name)
    except FileNotFoundError:
        return {}
    counters = {}
    for found in elements:
        expression = netlink.attributes(found.get(_ELEMENT_EXPRESSION, b""))
        if counter := netlink.attributes(expression.get(_EXPRESSION_DATA, b"")):
            packets, octets = counter[_COUNTER_PACKETS], counter[_COUNTER_BYTES]
            counters[found[ELEMENT_KEY][4:]] = (
                int.from_bytes(packets),
                int.from_bytes(octets),
            )
    return counters


def read_refused() -> int:
    """How many packets the cap on connections has dropped since the table was made."""
    query = _IN_OUR_TABLE + netlink.attribute(_OBJECT_TYPE, _COUNTER_TYPE)
    query += netlink.attribute(_OBJECT_NAME, ruleset.REFUSED.encode() + b"\0")
    try:
        with Netlink(netlink.NETFILTER) as connection:
            found = netlink.attributes(connection.get(_GET_OBJECT, query), len(_INET))
    except FileNotFoundError:
        return 0
    return int.from_bytes(netlink.attributes(found[_OBJECT_DATA])[_COUNTER_PACKETS])


def _read_set(connection: Netlink, name: str) -> dict[Any, Any]:
    schema = SCHEMAS[name]
    if schema.is_plain:
        data = b"".join(_element_lists(connection, name))
        if (elements := layout_of(*schema[:2]).decode(data)) is not None:
            return elements
    return dict(_decode(found, schema) for found in _dump_set(connection, name))


def _element_lists(connection: Netlink, name: str) -> Iterator[bytes]:
    for body in connection.dump(_GET_ELEMENTS, _in_our_set(name)):
        yield netlink.attributes(body, len(_INET))[_ELEMENT_LIST]


def _dump_set(connection: Netlink, name: str) -> list[dict[int, bytes]]:
    for _ in range(netlink.DUMP_ATTEMPTS):
        elements = [
            netlink.attributes(element)
            for listed in _element_lists(connection, name)
            for _, element in netlink.each_attribute(listed)
        ]
        # While its hash table grows, a dump repeats some elements and misses others.
        if len({found.get(ELEMENT_KEY) for found in elements}) == len(elements):
            return elements
    raise InterruptedError(errno.EINTR, f"the set {name} kept changing")


def _decode(found: dict[int, bytes], schema: Schema) -> tuple[Any, Any]:
    try:
        # Each is wrapped in one more attribute.
        key = schema.key.decode(found[ELEMENT_KEY][4:])
        return key, schema.value and schema.value.decode(found[ELEMENT_VALUE][4:])
    except (LookupError, struct.error) as error:
        raise _Misshapen from error
