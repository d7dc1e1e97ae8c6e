"""Heat itself: its files, its database, its engine and its API."""

import socket

from functional.keystone import service as keystone
from functional.keystone.identity import Login
from functional.sandbox import config, services
from functional.sandbox.processes import Daemon, listens, run

PORT = 8004
URL = f"http://127.0.0.1:{PORT}/v1"
LOGIN = Login("heat", "service")
PLUGIN = config.CHECKOUT / "heat_plugin"

_FILE = config.ETC / "heat/heat.conf"
_ENVIRONMENTS = _FILE.with_name("environment.d")


def configure(resources=True, environment=True):
    """With our resources and environment installed as docs/heat.md says, or not."""
    database = f"root@localhost/heat?unix_socket={config.DATABASE_SOCKET}"
    login = {"auth_type": "password", **LOGIN.options()}
    settings = {
        "DEFAULT": {
            "use_stderr": True,
            "transport_url": config.TRANSPORT_URL,
            "auth_encryption_key": "s" * 32,
            "rpc_ping_enabled": True,
            "num_engine_workers": 1,
            "plugin_dirs": PLUGIN / "resources" if resources else _ENVIRONMENTS,
            "environment_dir": _ENVIRONMENTS,
            # A retry would hide a resource that fails for the order it came in.
            "action_retry_limit": 0,
        },
        "database": {"connection": f"mysql+pymysql://{database}"},
        "paste_deploy": {"api_paste_config": config.PREFIX / "etc/heat/api-paste.ini"},
        "keystone_authtoken": {"www_authenticate_uri": keystone.URL, **login},
        "clients_keystone": {"auth_uri": keystone.URL},
        "trustee": {"auth_type": "password", **Login(LOGIN.user).options()},
    }
    config.write_ini(_FILE, settings)
    _ENVIRONMENTS.mkdir(exist_ok=True)
    link = _ENVIRONMENTS / "l3-route-agent.yaml"
    link.unlink(missing_ok=True)
    if environment:
        link.symlink_to(PLUGIN / "environment.yaml")


def create_database():
    services.sql("CREATE DATABASE heat CHARACTER SET utf8", database=None)
    run(config.PREFIX / "bin/heat-manage", "--config-file", _FILE, "db_sync")


def engine(rpc):
    return Daemon(
        "heat-engine",
        [config.PREFIX / "bin/heat-engine", "--config-file", _FILE],
        ready=lambda: rpc.answers("engine", exchange="heat"),
    )


def api():
    return Daemon(
        "heat-api",
        [
            config.PREFIX / "bin/uwsgi",
            *("--http-socket", f"127.0.0.1:{PORT}"),
            *("--module", "heat.wsgi.api:application"),
            *("--pyargv", f"--config-file {_FILE}"),
            *("--threads", 4),
            *("--add-header", "Connection: close"),
            *("--buffer-size", 65535),
            "--need-app",
            "--die-on-term",
        ],
        ready=lambda: listens(socket.AF_INET, ("127.0.0.1", PORT)),
    )
