"""Speak to the Neutron server as its agents do."""

import datetime
import functools
import uuid

import oslo_messaging
from oslo_config import cfg

from functional.sandbox import config, seal

_L3_TOPIC = "q-l3-plugin"
_AGENT_TOPICS = (_L3_TOPIC, "q-plugin", "q-reports-plugin")
_CONTEXT = {"is_admin": True, "roles": ["admin"]}
# Neutron 26's idle server can take over half a second to answer.
_PING_SECONDS = 2


class ServerRpc:
    def server_answers(self):
        return all(map(self.answers, _AGENT_TOPICS))

    def answers(self, topic, exchange="neutron"):
        try:
            self._call(topic, "oslo_rpc_server_ping", _PING_SECONDS, exchange)
        except oslo_messaging.MessagingTimeout:
            return False
        return True

    def sync_routers(self, router_ids, host=seal.HOSTNAME):
        return self._call(_L3_TOPIC, "sync_routers", host=host, router_ids=router_ids)

    def knows_l3_agent(self, host=seal.HOSTNAME):
        """An agent starts work before its first report has registered it."""
        try:
            self.sync_routers([str(uuid.uuid4())], host)
        except oslo_messaging.RemoteError as error:
            if error.exc_type != "AgentNotFoundByTypeHost":
                raise
            return False
        return True

    def router_ids(self):
        return self._call(_L3_TOPIC, "get_router_ids", host=seal.HOSTNAME)

    def report_agent(self, host, agent_type, zone="nova", **configurations):
        """Registers an agent that does not run, on a node that is not there."""
        state = {
            "host": host,
            "agent_type": agent_type,
            "binary": agent_type,
            "topic": "N/A",
            "availability_zone": zone,
            "configurations": configurations,
            "start_flag": True,
        }
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%f")
        self._call(
            "q-reports-plugin",
            "report_state",
            agent_state={"agent_state": state},
            time=now,
        )

    def notify(self, router_id):
        """Tells the L3 agent of a change, as the server does."""
        target = oslo_messaging.Target(
            exchange="neutron", topic="l3_agent", server=seal.HOSTNAME, version="1.1"
        )
        client = oslo_messaging.get_rpc_client(self._transport, target)
        client.cast(_CONTEXT, "routers_updated", routers=[router_id])

    def _call(self, topic, method, timeout=60, exchange="neutron", **arguments):
        target = oslo_messaging.Target(exchange=exchange, topic=topic, version="1.0")
        client = oslo_messaging.get_rpc_client(self._transport, target, timeout=timeout)
        return client.call(_CONTEXT, method, **arguments)

    @functools.cached_property
    def _transport(self):
        # In Neutron 26's time, oslo.messaging registered some options only globally.
        return oslo_messaging.get_rpc_transport(cfg.CONF, url=config.TRANSPORT_URL)
