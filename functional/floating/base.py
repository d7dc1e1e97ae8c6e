"""The deployment that these tests share, and their base class."""

import contextlib
import functools
import re
import threading
import uuid

import requests

from functional.sandbox import client, config, database, services
from functional.sandbox.cloud import PROJECT
from functional.sandbox.waiting import side_by_side, wait_until
from functional.stack import base, deployment
from functional.stack.route_api import ADMIN, OWNER, Caller

# The one project that may use the operator's default external network.
DEFAULTED = uuid.uuid4().hex
SETTING = "auto_floating_network_id"


class Server:
    """`default` is the operator's default network, and `older` a network before it."""

    def __init__(self):
        shared = deployment.deployment()
        self._stack, api = shared.stack, shared.cloud.api
        self.default = api.create_network(
            project_id="operators", is_router_external=True
        )
        api.create_subnet(
            project_id="operators",
            network_id=self.default.id,
            cidr="198.18.250.0/24",
            ip_version=4,
        )
        (rule,) = api.rbac_policies(object_id=self.default.id)
        api.update_rbac_policy(rule, target_project_id=DEFAULTED)
        self.older = api.create_network(project_id=DEFAULTED)
        # Ours come first here and last in the cluster, since the order must not matter.
        plugins = (*config.FLOATING_IP_PLUGINS[::-1], "router", "port_forwarding")
        config.write_ini(
            config.SERVER_FILE,
            config.server((*plugins, config.ROUTE_PLUGIN)),
            {"auto_floating_ips": {"default_network_id": self.default.id}},
        )
        self.periodic = services.periodic_workers()
        self.daemons = self._stack.api, self._stack.rpc_server, self.periodic
        self.restart(*self.daemons)

    @staticmethod
    def restart(*daemons):
        for daemon in daemons:
            daemon.kill_group()
        side_by_side(*(daemon.start for daemon in daemons))

    def crash(self, request, moment, condition="TRUE"):
        """Kills the server as the request comes to a write, like INSERT ON ports."""
        with _stalled(moment, condition) as wait:
            caller = threading.Thread(target=_until_cut_off, args=(request,))
            caller.start()
            wait()
            self._stack.api.kill_group()
            self.periodic.kill_group()
        caller.join()
        self.restart(self._stack.api, self.periodic)


@contextlib.contextmanager
def _stalled(moment, condition):
    waiters = "SELECT 1 FROM information_schema.processlist WHERE state = 'User lock'"
    with database.connect() as holder:
        holder.query("DO GET_LOCK('stall', 0)")
        services.sql(
            f"CREATE OR REPLACE TRIGGER stall BEFORE {moment} FOR EACH ROW "
            f"IF {condition} THEN DO GET_LOCK('stall', 600); END IF"
        )
        yield lambda: wait_until(lambda: services.sql(waiters), moment)
    services.sql("DROP TRIGGER stall")


def _until_cut_off(request):
    with contextlib.suppress(requests.ConnectionError):
        request()


@functools.cache
def server():
    return Server()


def openstack(*arguments):
    """From the shared environment, since those of older Neutrons have no client."""
    return client.run(*arguments, prefix=config.CHECKOUT / ".venv")


def member_of(project):
    return Caller(project, "member", "reader")


class FloatingTestCase(base.StackTestCase):
    """Each test also ends by asserting that the servers logged no failure of ours."""

    def setUp(self):
        self.server = server()
        super().setUp()
        self._starts = {daemon: daemon.log_size() for daemon in self.server.daemons}

    def tearDown(self):
        for daemon, start in self._starts.items():
            failure = r"(?s)(?:ERROR l3_route_agent|Error during notification).{0,9000}"
            found = re.search(failure, daemon.log(since=start))
            self.assertIsNone(found, found and found[0])
        super().tearDown()

    def call(self, method, path, code, body=None, caller=OWNER):
        response = caller.send(method, path, body)
        self.assertEqual(code, response.status_code, response.text)
        return response.json() if response.content else None

    def post(self, kind, code=201, caller=OWNER, **values):
        answer = self.call("POST", f"{kind}s", code, {kind: values}, caller)
        return answer.get(kind) or answer["NeutronError"]

    def put(self, kind, item_id, code=200, caller=OWNER, **values):
        path = f"{kind.replace('_', '-')}s/{item_id}"
        answer = self.call("PUT", path, code, {kind: values}, caller)
        return answer.get(kind) or answer.get("NeutronError")

    def network(self, **attributes):
        return self.cloud.network(
            "own", self.deployment.tenant_cidrs()[0], **attributes
        )

    def port(self, network, caller=OWNER, **values):
        return self.post("port", caller=caller, network_id=network.id, **values)

    def delete_port(self, port_id, caller=OWNER):
        """As Nova does, for a user. Neutron 29 lets no user delete a VM's port."""
        headers = {"X-Service-Roles": "service"}
        response = caller.send("DELETE", f"ports/{port_id}", headers=headers)
        self.assertEqual(204, response.status_code, response.text)

    def associate(self, port_id, caller=OWNER, **values):
        values |= {"floating_network_id": self.public.id, "port_id": port_id}
        return self.post("floatingip", caller=caller, **values)

    def shown(self, floating_ip):
        return ADMIN.get(f"floatingips/{floating_ip['id']}")["floatingip"]

    def floating_ips(self, **filters):
        return ADMIN.get("floatingips", **filters)["floatingips"]

    def share(self, network):
        """Returns a member of a new project that may use it."""
        project = uuid.uuid4().hex
        self.api.create_rbac_policy(
            project_id=PROJECT,
            object_type="network",
            object_id=network.id,
            action="access_as_shared",
            target_project_id=project,
        )
        return project, member_of(project)

    def assertServes(self, floating_ip, vm):
        address = floating_ip["floating_ip_address"]
        self.assertReaches(self.upstream, vm, at=address)
        wait_until(lambda: self.shown(floating_ip)["status"] == "ACTIVE", "ACTIVE")

    def assertWaits(self, floating_ip):
        now = self.shown(floating_ip)
        self.assertEqual(
            ("DOWN", None, floating_ip["port_id"]),
            (now["status"], now["router_id"], now["port_id"]),
        )
