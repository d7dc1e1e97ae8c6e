"""The check that ends every functional test: a fresh plan is empty."""

import functools

from functional.sandbox import config
from functional.sandbox.ovs import OpenVSwitch
from functional.sandbox.waiting import wait_until
from l3_route_agent.cli import kernel, records
from l3_route_agent.dataplane import observer
from l3_route_agent.diagnosis.findings import findings
from l3_route_agent.model import forwards, limits
from l3_route_agent.model.parts import desire_parts
from l3_route_agent.model.router import Settings
from l3_route_agent.ovs.database import Endpoint
from l3_route_agent.ovs.ports import IntegrationBridge
from l3_route_agent.state import RecordError, State

_ADDED = forwards.PAYLOAD_KEY, forwards.FLOATING_IPS_KEY, limits.PAYLOAD_KEY


@functools.cache
def _bridge():
    return IntegrationBridge("br-int", Endpoint(OpenVSwitch.connection, 30))


def differences(payload, memory=None, **settings):
    """Keywords are the fields of Settings in which the agent is not at its default.

    `memory` stands in for the record's, which lags a pass by a moment.
    """
    saved = State(config.NEUTRON_STATE).records
    record = saved.read(payload["id"]) if saved.stamp(payload["id"]) else {}
    # The agent asks the server for these by itself.
    added = {k: v for k, v in (record.get("payload") or {}).items() if k in _ADDED}
    (desired,) = desire_parts(payload | added, Settings(**settings)).namespaces
    return _differences(desired, memory or records.memory_of(record, desired))


def recorded_differences(router_id):
    """For any kind of router, by the agent's record: that has its allocations."""
    try:
        record = State(config.NEUTRON_STATE).records.read(router_id)
    except RecordError as error:
        return [str(error)]
    return [
        found
        for each in records.parts_of(record).namespaces
        for found in _differences(each, records.memory_of(record, each))
    ]


def _differences(desired, memory):
    # The namespace may have been made anew since this process last looked.
    observer.forget(desired.namespace)
    observed, rows = kernel.observe(desired), _bridge().rows()
    found = findings(desired, observed, rows, memory)
    return [" ".join(each) for each in found]


def assert_converged(payload, timeout=30, **settings):
    def plan():
        if payload.get("distributed"):
            return recorded_differences(payload["id"])
        return differences(payload, **settings)

    wait_until(lambda: not plan(), lambda: f"an empty plan; it has {plan()}", timeout)
