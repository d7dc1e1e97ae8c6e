"""Keystone itself: its files, its database and its server."""

import socket

from cryptography.fernet import Fernet

from functional.sandbox import config, services
from functional.sandbox.processes import Daemon, listens, run

PORT = 5000
URL = f"http://127.0.0.1:{PORT}/v3"
REGION = "RegionOne"
# The name of the first user, and of its project.
ADMIN = "admin"
PASSWORD = "sandbox"

_FOLDER = config.ETC / "keystone"
_FILE = _FOLDER / "keystone.conf"
_KEYS = _FOLDER / "keys"


def configure():
    keys = {"key_repository": _KEYS}
    database = f"root@localhost/keystone?unix_socket={config.DATABASE_SOCKET}"
    settings = {
        "DEFAULT": {"use_stderr": True},
        "database": {"connection": f"mysql+pymysql://{database}"},
        "identity": {"password_hash_rounds": 4},
        # A sandbox may outlast the default hour.
        "token": {"expiration": 24 * 3600},
        **dict.fromkeys(("fernet_tokens", "fernet_receipts", "credential"), keys),
    }
    config.write_ini(_FILE, settings)
    # keystone-manage would take seconds to write each set of keys.
    _KEYS.mkdir(mode=0o700)
    for name in "01":
        (_KEYS / name).write_bytes(Fernet.generate_key())


def create_database():
    services.sql("CREATE DATABASE keystone CHARACTER SET utf8", database=None)
    _manage("db_sync")
    _manage(
        "bootstrap",
        *("--bootstrap-password", PASSWORD, "--bootstrap-region-id", REGION),
        *("--bootstrap-public-url", URL, "--bootstrap-internal-url", URL),
    )


def _manage(*arguments):
    program = config.PREFIX / "bin/keystone-manage"
    run(program, "--config-file", _FILE, *arguments, timeout=300)


def server():
    return Daemon(
        "keystone",
        [
            config.PREFIX / "bin/uwsgi",
            *("--http-socket", f"127.0.0.1:{PORT}"),
            *("--module", "keystone.wsgi.api:application"),
            *("--threads", 4),
            # It closes each connection, and clients must not try to reuse one.
            *("--add-header", "Connection: close"),
            "--need-app",
            "--die-on-term",
        ],
        environment={"OS_KEYSTONE_CONFIG_DIR": _FOLDER},
        # Requests wait in the socket's queue while the application loads.
        ready=lambda: listens(socket.AF_INET, ("127.0.0.1", PORT)),
    )
