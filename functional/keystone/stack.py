"""A stack whose API takes only Keystone's tokens."""

import http
import socket

import requests

from functional.keystone import service
from functional.keystone.identity import ADMIN, Identity, Login
from functional.sandbox import config
from functional.sandbox.cloud import PROJECT, Cloud
from functional.sandbox.processes import Daemon, listens
from functional.sandbox.stack import Stack
from functional.sandbox.waiting import side_by_side, wait_until

_NEUTRON = Login("neutron", "service")

_PLUGINS = "router", config.ROUTE_PLUGIN, config.GATEWAY_PLUGIN


class KeystoneStack(Stack):
    """It runs the route plugin. `keystone` is a Daemon.

    Once it has started, `identity` manages users, and `project` is the one that owns
    what a Cloud builds.
    """

    def __init__(self, service_plugins=_PLUGINS, **options):
        super().__init__(
            service_plugins=service_plugins, server=_server_settings(), **options
        )
        self.keystone = service.server()
        self.api = Daemon(
            self.api.name,
            self.api.command,
            environment=self.api.environment,
            ready=_api_asks_for_a_token,
        )
        service.configure()

    def start(self):
        side_by_side(super().start, self._start_keystone)
        return self

    def _start_keystone(self):
        database = socket.AF_UNIX, str(config.DATABASE_SOCKET)
        wait_until(lambda: listens(*database), "MariaDB to listen", timeout=120)
        service.create_database()
        self.keystone.start()
        self.identity = identity = Identity()
        identity.user(_NEUTRON.user, identity.project(_NEUTRON.project), "service")
        identity.publish("network", config.API_URL)
        self.project = identity.project("garden", project_id=PROJECT)


class KeystoneCloud(Cloud):
    """Builds as the admin."""

    def __init__(self, stack):
        super().__init__(stack)
        self.api = ADMIN.connect().network


def _server_settings():
    return {
        "DEFAULT": {"auth_strategy": "keystone"},
        "keystone_authtoken": {
            "auth_type": "password",
            "www_authenticate_uri": service.URL,
            **_NEUTRON.options(),
        },
    }


def _api_asks_for_a_token():
    if not listens(socket.AF_INET, ("127.0.0.1", config.API_PORT)):
        return False
    answer = requests.get(f"{config.API_URL}/v2.0/networks", timeout=120)
    return answer.status_code == http.HTTPStatus.UNAUTHORIZED
