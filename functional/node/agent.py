"""A real L3 agent in this process, with real OVS, and payloads from the caller.

It stands in for the server, which lets tests send what a server never would, and for
the L2 agent, whose one job here is to put ports on their VLANs.
"""

import collections
import copy
import functools
import json
import sys
import threading
import uuid
from unittest import mock

from neutron.agent import l3_agent
from neutron.agent.l3 import agent as stock_agent
from neutron.agent.l3 import l3_agent_extensions_manager
from neutron.agent.l3.extensions import port_forwarding
from neutron.agent.l3.extensions.qos import base as qos
from neutron.api.rpc.callbacks import events
from neutron.api.rpc.handlers import resources_rpc
from neutron.common import config as common_config
from neutron.conf.agent import common as agent_config
from neutron.objects.base import NeutronObject
from oslo_config import cfg

from functional.node.objects import Objects
from functional.sandbox import command, config, seal
from functional.sandbox.ovs import OpenVSwitch
from l3_route_agent import options
from l3_route_agent.agent.neutron import rpc
from l3_route_agent.model import gateway_api
from l3_route_agent.model.names import PORT_PREFIXES

BRIDGE = config.INTEGRATION_BRIDGE
OURS = ("l3_route_agent",)
STOCK = ()
_FORWARDING = port_forwarding.PortForwardingAgentExtension
_WITHOUT_A_SERVER = {
    "DEFAULT": {
        "transport_url": "fake:/",
        "use_stderr": False,
        "log_file": seal.STATE / "l3-agent.log",
        "enable_metadata_proxy": False,
        "ha_vrrp_advert_int": 1,
    },
    # Its thread would keep this process from ending.
    "agent": {"check_child_processes_interval": 0},
}


@functools.cache
def open_vswitch():
    """Starts OVS and configures Neutron, once per process."""
    ovs = OpenVSwitch().start()
    ovs.add_bridge(BRIDGE)
    configure()
    return ovs


def configure():
    config.write_ini(config.COMMON_FILE, config.common())
    config.write_ini(
        config.L3_AGENT_FILE, config.l3_agent(OURS, config.PREFIX), _WITHOUT_A_SERVER
    )
    l3_agent.register_opts(cfg.CONF)
    l3_agent_extensions_manager.register_opts(cfg.CONF)
    options.register(cfg.CONF)
    common_config.init(command.FILE_OPTIONS)
    agent_config.setup_logging()
    # oslo.log would send a crash to a file that goes with the sandbox.
    sys.excepthook = sys.__excepthook__
    agent_config.setup_privsep()


class Server:
    """Answers the agent's RPC calls from `routers`. Set `failure` for an outage."""

    def __init__(self):
        self.routers = {}
        self.statuses = {}
        self.subnets = []
        self.objects = Objects()
        self.route_statuses = {}
        # What distributed routers are told of their subnets.
        self.ports = []
        self.vm_ports = []
        self.fetches = 0
        self.failure = None

    def get_host_ha_router_count(self, context):
        return 0

    def get_networks(self, context, filters=None, fields=None):
        return []

    def get_router_ids(self, context):
        return list(self.routers)

    def get_ports(self, filters):
        if self.failure:
            raise self.failure
        addresses = filters.get("fixed_ips", {}).get("ip_address")
        return [
            port
            for port in self.vm_ports
            if all(
                port[key] in filters[key]
                for key in filters.keys() & port.keys() - {"fixed_ips"}
            )
            and (not addresses or port["fixed_ips"][0]["ip_address"] in addresses)
        ]

    def get_ports_by_subnet(self, context, subnet_id):
        if self.failure:
            raise self.failure
        return self.ports

    def update_ha_routers_states(self, context, states):
        pass

    def get_subnets(self, network_id):
        if self.failure:
            raise self.failure
        return self.subnets

    def get_routers(self, context, router_ids):
        self.fetches += 1
        if self.failure:
            raise self.failure
        return self.fetch_all(router_ids)

    def fetch_all(self, router_ids):
        return [self.fetch(each) for each in router_ids if each in self.routers]

    def update_floatingip_statuses(self, context, router_id, statuses):
        if self.failure:
            raise self.failure
        self.statuses.update(statuses)

    def fetch(self, router_id):
        payload = json.loads(json.dumps(self.routers[router_id]))
        payload |= self.objects.of_router(router_id)
        forwarded = payload.get("_pf_floatingips", ())
        for each in (*(payload.get("_floatingips") or ()), *forwarded):
            if isinstance(each, dict) and each.get("id") in self.statuses:
                each["status"] = self.statuses[each["id"]]
        for each in payload.get("router_routes") or ():
            each.update(self.route_statuses.get(each["id"], {}))
        return payload


class Agent(stock_agent.L3NATAgent):
    def __init__(self, server, extensions=OURS, ovs=True, pooled=False):
        """Without `ovs`, another process runs that. Call `configure` first.

        Without the extension, one thread serves the queue, since Neutron's own workers
        would keep this process from ending. `pooled` starts them all the same.
        """
        self.ovs = ovs and open_vswitch()
        self.server = server
        self._locks = collections.defaultdict(threading.Lock)
        # Routers that a test has updated or removed past the queue.
        self._bypassed = set()
        self._processed = threading.Condition()
        # By router, how many of its payloads have been processed.
        self.processed = collections.Counter()
        cfg.CONF.set_override("extensions", list(extensions), "agent")
        with (
            mock.patch.object(stock_agent, "L3PluginApi", return_value=server),
            # Neutron never closes that listener, whose thread would poll for ever.
            mock.patch.object(stock_agent.agent_rpc, "create_consumers"),
            mock.patch.object(rpc, "get_ports", server.get_ports),
            mock.patch.object(rpc, "get_subnets", server.get_subnets),
            mock.patch.object(rpc, "pull", server.objects.pull),
            # Their listeners would outlive this agent. `push` stands in for them.
            mock.patch.object(_FORWARDING, "_register_rpc_consumers"),
            mock.patch.object(qos.L3QosAgentExtensionBase, "_register_rpc_consumers"),
        ):
            super().__init__(cfg.CONF.host, cfg.CONF)
            self.init_host()
        resources_rpc.ResourcesPullRpcApi().client = server.objects
        real = pooled or self.services
        serve = self._process_routers_loop if real else self._serve_queue
        threading.Thread(target=serve, daemon=True).start()

    @property
    def services(self):
        """The extension's shared parts; None if it is absent or has declined."""
        found = (getattr(each.obj, "services", None) for each in self.l3_ext_manager)
        return next(filter(None, found), None)

    def update(self, payload, wire=True):
        """Returns once the agent has processed it."""
        self.server.routers[payload["id"]] = copy.deepcopy(payload)
        self.process(self.server.fetch(payload["id"]))
        if wire:
            self.wire(payload)

    def process(self, payload):
        with self._locks[payload["id"]]:
            self._bypassed.add(payload["id"])
            self._process_router_if_compatible(payload)

    def sync(self):
        """A full sync, through the queue. Returns once each router has had its turn."""
        self.fullsync = True
        self._await(
            list(self.server.routers),
            lambda: self.periodic_sync_routers_task(self.context),
        )

    def notify(self, *router_ids):
        """As the server does. Returns once each has been fetched and processed."""
        self._await(router_ids, lambda: self.routers_updated(self.context, router_ids))

    def change(self, changed, event=events.CREATED):
        """A port forward or a QoS policy. The server sends no update of a router."""
        if event == events.DELETED:
            self.server.objects.delete(changed)
        else:
            self.server.objects.store(changed)
        self.push(changed.obj_to_primitive(), event)

    def push(self, primitive, event):
        """To each extension that listens for its kind."""
        kind = primitive["versioned_object.name"]
        if self.services:
            self.services.pushes.endpoints[kind].push(self.context, [primitive], event)
        for each in self.l3_ext_manager:
            if kind in getattr(each.obj, "SUPPORTED_RESOURCE_TYPES", ()):
                pushed = NeutronObject.clean_obj_from_primitive(primitive)
                each.obj._handle_notification(self.context, kind, [pushed], event)

    def remove(self, router_id):
        self.server.routers.pop(router_id, None)
        with self._locks[router_id]:
            self._bypassed.add(router_id)
            if not self._safe_router_removed(router_id):
                raise AssertionError(f"the agent failed to delete router {router_id}")

    def wire(self, payload):
        present = set(self.ovs.ports(BRIDGE))
        command = []
        ports = [
            *payload["_interfaces"],
            *gateway_api.ports_of(payload),
            payload.get("_ha_interface"),
            *payload.get("_snat_router_interfaces", ()),
            *payload.get("_floatingip_agent_interfaces", ()),
        ]
        for port in filter(None, ports):
            names = {prefix + port["id"][:11] for prefix in (*PORT_PREFIXES, "tap")}
            for name in names & present:
                tag = uuid.UUID(port["network_id"]).int
                command += ["--", "set", "Port", name, f"tag={tag}"]
                command += [f"other_config:tag={tag}"]
                command += ["--", "clear", "Port", name, "vlan_mode", "trunks"]
        if command:
            self.ovs.vsctl(*command)

    def halt(self):
        """Leaves the routers as they are, like the end of an agent's process."""
        self._exiting = True
        for lock in list(self._locks.values()):
            with lock:
                pass
        if self.services:
            self.l3_ext_manager[OURS[0]].obj.stop()

    def _await(self, router_ids, cause):
        before = self.processed.copy()
        cause()
        for each in router_ids:
            with self._processed:
                assert self._processed.wait_for(
                    lambda each=each: self.processed[each] > before[each], 600
                ), f"router {each} was never processed"

    def _process_router_if_compatible(self, router):
        super()._process_router_if_compatible(router)
        with self._processed:
            self.processed[router["id"]] += 1
            self._processed.notify_all()

    def _start_keepalived_notifications_server(self):
        """It is for HA routers, and never ends."""

    def _serve_queue(self):
        while not self._exiting:
            self._process_update()

    def _process_router_update(self, processor, update):
        with self._locks[update.id]:
            if update.id in self._bypassed:
                # The queue cannot know that what it fetched may be out of date.
                hosted = update.id in self.server.routers
                if update.resource != (
                    self.server.fetch(update.id) if hosted else None
                ):
                    update.action, update.resource = stock_agent.ADD_UPDATE_ROUTER, None
            if not self._exiting:
                super()._process_router_update(processor, update)
