"""A router with a record, for tests of the l3-route-agent command."""

from functional.node import base
from functional.node.base import B
from functional.sandbox import command, config
from functional.sandbox.waiting import wait_until
from l3_route_agent.state import State
from tests import payloads

STATE = State(config.NEUTRON_STATE)


class CommandsTestCase(base.NodeTest):
    def setUp(self):
        super().setUp()
        routes = [payloads.route("172.16.0.0/16", "10.2.0.10")]
        self.appliance = self.vm(B)
        self.router = self.build(base.usual_router(name="edge", routes=routes))
        self.router_id = self.router["id"]
        self.namespace = base.namespace_of(self.router)
        self.wait_for_record(lambda record: "ACTIVE" in record["floating_ips"].values())

    def wait_for_record(self, holds, router_id=None):
        router_id = router_id or self.router_id
        wait_until(
            lambda: (
                STATE.records.stamp(router_id) and holds(STATE.records.read(router_id))
            ),
            "the agent to record the router",
        )

    def assertOneLineError(self, result, status, cause):
        self.assertEqual(
            (status, 1),
            (result.returncode, len(result.stderr.splitlines())),
            result.stderr,
        )
        self.assertIn(cause, result.stderr)

    def name_vm(self, network, name, number=10, project_id="project"):
        """Gives the server a port for the VM at that address."""
        port = {
            "id": payloads.new_id(),
            "name": name,
            "project_id": project_id,
            "network_id": payloads.network_id(network),
            "status": "ACTIVE",
            "created_at": "2020-01-01T00:00:00Z",
            "fixed_ips": [{"ip_address": f"10.{network}.0.{number}"}],
        }
        self.server.vm_ports.append(port)
        return port

    def reconfigure(self, **options):
        self.configure("l3_route_agent", **options)
        self.restart()
        run = self.agent.services.state.run
        self.wait_for_record(lambda record: record["run"] == run)

    def trace(self, *words):
        """The exit status, and the steps as text."""
        status, rows = command.table("trace", *words)
        return status, "\n".join(f"{row['Step']}: {row['Result']}" for row in rows)
