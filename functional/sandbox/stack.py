"""A whole Neutron deployment on one sealed node."""

import re

from functional.sandbox import config, rpc, seal, services
from functional.sandbox.hosts import Namespace
from functional.sandbox.ovs import OpenVSwitch
from functional.sandbox.waiting import side_by_side
from l3_route_agent.state import State

EXTENSION = "l3_route_agent"
ACTIVE_LINE = "l3_route_agent is programming routers"
_TABLE = "table inet l3_route_agent"


def router_namespace(router_id):
    return Namespace(f"qrouter-{router_id}")


class Stack:
    """One per sandbox, and it ends with the sandbox.

    `database`, `broker`, `api`, `rpc_server`, `l2_agent` and `l3_agent` are Daemons.
    `l3_prefix` and `server_prefix` are the virtual environments that the L3 agent and
    the servers run from. `server` overrides the servers' options.
    `progress` is called, from any thread, with a line for each finished step.
    """

    tenant_networks = "vlan"

    def __init__(
        self,
        *,
        service_plugins=("router",),
        extensions=(EXTENSION,),
        l3_prefix=config.PREFIX,
        server_prefix=config.PREFIX,
        server=None,
        progress=lambda _line: None,
    ):
        seal.require()
        self._progress = progress
        self._l3_prefix = l3_prefix
        self._server_prefix = server_prefix
        self.ovs = OpenVSwitch()
        self.rpc = rpc.ServerRpc()
        self.database = services.database()
        self.broker = services.broker()
        self.api = services.api(server_prefix)
        self.rpc_server = services.rpc_server(self.rpc, server_prefix)
        self.l2_agent = services.l2_agent()
        self.l3_agent = services.l3_agent(l3_prefix)

        config.NEUTRON_STATE.mkdir()
        config.write_ini(config.COMMON_FILE, config.common())
        config.write_ini(
            config.SERVER_FILE, config.server(service_plugins), server or {}
        )
        config.write_ini(config.L2_AGENT_FILE, config.l2_agent())
        self.configure_l3_agent(extensions)

    def start(self):
        side_by_side(self._start_database, self._start_broker, self._start_switch)
        side_by_side(self._start_api, self._start_rpc_server_and_agents)
        return self

    def configure_l3_agent(self, extensions=(EXTENSION,), overrides=None):
        """For its next start. `overrides` is {section: {option: value}}."""
        self._extensions = extensions
        settings = config.l3_agent(extensions, self._l3_prefix)
        config.write_ini(config.L3_AGENT_FILE, settings, overrides or {})

    def start_l3_agent(self):
        """Start it, and fail if it was given the extension but stayed on stock."""
        self.l3_agent.start()
        if EXTENSION in self._extensions:
            self.l3_agent.wait_for(
                lambda: ACTIVE_LINE in self.l3_agent.log(),
                "the extension to take over from the stock classes",
            )
            # That call has the server give the agent every unhosted router.
            progress = State(config.NEUTRON_STATE).read_progress
            self.l3_agent.wait_for(
                lambda: progress()["waiting"] is not None,
                "the server to list the agent's routers",
            )

    def restart_l3_agent(self, extensions=(EXTENSION,), overrides=None):
        self.l3_agent.stop()
        self.configure_l3_agent(extensions, overrides)
        self.start_l3_agent()

    def restart_and_sync(self, extensions=(EXTENSION,), overrides=None):
        self.restart_l3_agent(extensions, overrides)
        self.wait_for_sync()

    def wait_for_sync(self):
        """Until the agent, since it started, has been through every router."""
        routers = {payload["id"] for payload in self.rpc.sync_routers(None)}

        def synced():
            log = self.l3_agent.log()
            return routers.issubset(
                re.findall(r"Finished a router update for ([\w-]+)", log)
            )

        self.l3_agent.wait_for(synced, "a pass over every router", timeout=120)

    def payload(self, router_id):
        """The router as `sync_routers` gives it to the agent."""
        (payload,) = self.rpc.sync_routers([router_id])
        return payload

    def programmed_by_extension(self, router_id):
        namespace = router_namespace(router_id)
        return namespace.exists() and _TABLE in namespace.run("nft", "list", "tables")

    def _start_database(self):
        services.create_database_files()
        self.database.start()
        self._progress("MariaDB is up")
        services.create_schema(self._server_prefix)
        self._progress("Neutron's schema is in place")

    def _start_broker(self):
        self.broker.start()
        self._progress("RabbitMQ is up")

    def _start_switch(self):
        self.ovs.start()
        self.ovs.add_bridge(config.INTEGRATION_BRIDGE)
        self.ovs.add_bridge(config.PHYSICAL_BRIDGE)
        self._progress("Open vSwitch is up")

    def _start_api(self):
        self.api.start()
        self._progress("the API server is up")

    def _start_rpc_server_and_agents(self):
        # An agent's first call is lost if nobody listens, which costs it a minute.
        self.rpc_server.start()
        self._progress("the RPC server is up")
        side_by_side(self._start_l2_agent, self._start_first_l3_agent)

    def _start_l2_agent(self):
        self.l2_agent.start()
        self._progress("the L2 agent is up")

    def _start_first_l3_agent(self):
        self.start_l3_agent()
        self.l3_agent.wait_for(self.rpc.knows_l3_agent, "its first report")
        loaded = ", ".join(self._extensions) or "no extension"
        self._progress(f"the L3 agent is up, with {loaded}")
