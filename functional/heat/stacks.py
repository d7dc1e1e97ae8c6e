"""A cloud with Heat, and the stacks that a member of its project makes."""

import itertools
import time

import yaml

from functional.heat import service
from functional.keystone.stack import KeystoneCloud, KeystoneStack
from functional.sandbox import config, seal
from functional.sandbox.cloud import Network, Vm
from functional.sandbox.waiting import side_by_side, wait_until
from functional.stack.deployment import INTERNET

EXAMPLES = service.PLUGIN / "examples"
_numbers = itertools.count(1)


def example(name):
    return yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text())


class StackFailed(AssertionError):
    pass


class HeatCloud:
    """`upstream` is the physical router of the external network `public`."""

    def __init__(self, **options):
        plugins = ("router", config.ROUTE_PLUGIN, *config.FLOATING_IP_PLUGINS)
        self.stack = stack = KeystoneStack(plugins, **options).start()
        self.cloud = KeystoneCloud(stack)
        self.api, identity = self.cloud.api, stack.identity
        (services,) = identity.api.projects(name=service.LOGIN.project)
        identity.user(service.LOGIN.user, services, "service")
        identity.api.create_role(name="heat_stack_user")
        identity.publish("orchestration", f"{service.URL}/%(project_id)s")
        self.member = identity.user("member", stack.project, "member")
        self.session = self.member.session()
        self._booted = set()
        self.engine = service.engine(stack.rpc)
        service.configure()
        side_by_side(self._start_engine, service.api().start, self._build_outside)

    def _start_engine(self):
        service.create_database()
        self.engine.start()

    def _build_outside(self):
        self.public = self.cloud.network("public", "198.18.0.0/24", external=True)
        self.upstream = self.cloud.physical_host(
            "upstream", self.public, "198.18.0.1/24"
        )
        self.upstream.add_address(INTERNET[4], device="lo")

    def restart_engine(self, **installed):
        self.engine.kill_group()
        service.configure(**installed)
        self.engine.start()

    def create(self, template, **parameters):
        return HeatStack(self, template, parameters)

    def boot(self, port_id):
        """Does for a port what Nova would."""
        port = self.api.update_port(
            port_id, device_owner="compute:sandbox", binding_host_id=seal.HOSTNAME
        )
        port.name = "vm"
        self._booted.add(port_id)
        subnets = list(self.api.subnets(network_id=port.network_id))
        return Vm(self.stack.ovs, Network(port.network_id, None, subnets), port, True)

    def detach(self, port_ids):
        """As Nova does with a VM that is deleted. Until then no user deletes a port."""
        for each in self._booted.intersection(port_ids):
            self.api.update_port(each, device_owner="")
            self._booted.remove(each)


class HeatStack:
    """Each operation returns when it is complete, or raises StackFailed."""

    def __init__(self, cloud, template, parameters):
        self._cloud, self._session, self.template = cloud, cloud.session, template
        self.name = f"stack-{next(_numbers)}"
        self._url = f"{service.URL}/{cloud.stack.project.id}/stacks"
        created = self._send("POST", self._body(parameters) | {"stack_name": self.name})
        self._url += f"/{self.name}/{created.json()['stack']['id']}"
        self._await("CREATE")

    def update(self, environment=None, **parameters):
        before = self._show()["updated_time"]
        # Heat keeps that time in whole seconds.
        wait_until(lambda: time.strftime("%FT%TZ", time.gmtime()) != before, "a second")
        self._send("PUT", self._body(parameters) | {"environment": environment or {}})
        wait_until(
            lambda: self._show()["updated_time"] != before, "the update to begin"
        )
        self._await("UPDATE")

    def delete(self):
        self._cloud.detach(self.ids().values())
        self._send("DELETE")
        self._await("DELETE")

    def ids(self):
        listed = self._session.get(f"{self._url}/resources").json()["resources"]
        return {each["resource_name"]: each["physical_resource_id"] for each in listed}

    def attributes(self, name):
        shown = self._session.get(f"{self._url}/resources/{name}").json()
        return shown["resource"]["attributes"]

    def _body(self, parameters):
        version = str(self.template["heat_template_version"])
        template = self.template | {"heat_template_version": version}
        return {"template": template, "parameters": parameters}

    def _send(self, method, body=None):
        response = self._session.request(self._url, method, json=body, raise_exc=False)
        if not response.ok:
            raise StackFailed(response.json()["error"]["message"])
        return response

    def _show(self):
        shown = self._session.get(self._url, params={"resolve_outputs": False})
        return shown.json()["stack"]

    def _await(self, action):
        def ended():
            shown = self._show()
            if shown["stack_status"] == f"{action}_FAILED":
                raise StackFailed(shown["stack_status_reason"])
            return shown["stack_status"] == f"{action}_COMPLETE"

        wait_until(ended, f"{action}_COMPLETE", timeout=300)
