"""How each service of the stack is started, and how to tell that it is ready."""

import http.client
import socket
import time

from functional.sandbox import config, seal
from functional.sandbox.database import cursor
from functional.sandbox.processes import Daemon, listens, run

_DATABASE_FILES = seal.STATE / "mariadb"
_BROKER_FILES = seal.STATE / "rabbitmq"
_SERVER_FILES = config.COMMON_FILE, config.SERVER_FILE
_MARIADB_OPTIONS = ("--no-defaults", f"--datadir={_DATABASE_FILES}")


def _neutron(program, files, prefix=config.PREFIX):
    return [prefix / "bin" / program, *(w for f in files for w in ("--config-file", f))]


def database():
    return Daemon(
        "mariadb",
        [
            "mariadbd",
            *_MARIADB_OPTIONS,
            f"--socket={config.DATABASE_SOCKET}",
            "--user=root",
            "--skip-networking",
            "--skip-grant-tables",
            "--innodb-flush-log-at-trx-commit=0",
        ],
        ready=lambda: listens(socket.AF_UNIX, str(config.DATABASE_SOCKET)),
    )


def create_database_files():
    run("mariadb-install-db", *_MARIADB_OPTIONS, "--skip-test-db")


def sql(statement, *values, database="neutron"):
    with cursor(database) as opened:
        opened.execute(statement, values or None)
        return opened.fetchall()


def manage_database(*arguments, prefix=config.PREFIX):
    command = _neutron("neutron-db-manage", _SERVER_FILES, prefix)
    return run(*command, *arguments, timeout=300)


def create_schema(prefix=config.PREFIX):
    sql("CREATE DATABASE neutron CHARACTER SET utf8", database=None)
    manage_database("upgrade", "heads", prefix=prefix)


def broker():
    _BROKER_FILES.mkdir()
    (_BROKER_FILES / "plugins").write_text("[].\n")
    # RabbitMQ 4 turns off, by default, the kind of queue that oslo.messaging uses.
    (_BROKER_FILES / "advanced.config").write_text(
        "[{rabbit, [{loopback_users, []}, {permit_deprecated_features, "
        "#{transient_nonexcl_queues => true}}]}]."
    )
    return Daemon(
        "rabbitmq",
        ["/usr/lib/rabbitmq/bin/rabbitmq-server"],
        environment={
            "HOME": _BROKER_FILES,
            "RABBITMQ_CONF_ENV_FILE": _BROKER_FILES / "none.conf",
            "RABBITMQ_CONFIG_FILE": _BROKER_FILES / "none",
            "RABBITMQ_ADVANCED_CONFIG_FILE": _BROKER_FILES / "advanced.config",
            "RABBITMQ_ENABLED_PLUGINS_FILE": _BROKER_FILES / "plugins",
            "RABBITMQ_MNESIA_BASE": _BROKER_FILES / "mnesia",
            "RABBITMQ_LOG_BASE": _BROKER_FILES,
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_NODENAME": "rabbit@localhost",
            # Erlang's idle schedulers spin, which starves the rest on few cores.
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": (
                "+sbwt none +sbwtdcpu none +sbwtdio none"
            ),
        },
        ready=lambda: listens(socket.AF_INET, ("127.0.0.1", config.BROKER_PORT)),
    )


def _api_answers():
    connection = http.client.HTTPConnection("127.0.0.1", config.API_PORT, timeout=120)
    try:
        connection.request("GET", "/v2.0/networks")
        return connection.getresponse().status == http.HTTPStatus.OK
    except ConnectionError:
        return False
    finally:
        connection.close()


def api(prefix=config.PREFIX):
    return Daemon(
        "neutron-api",
        [
            prefix / "bin/uwsgi",
            *("--http-socket", f"127.0.0.1:{config.API_PORT}"),
            *("--module", "neutron.wsgi.api:application"),
            *("--pythonpath", config.MIDDLEWARE),
            *("--set", f"start-time={int(time.time())}"),
            *("--threads", 4),
            # It closes each connection, and clients must not try to reuse one.
            *("--add-header", "Connection: close"),
            *("--buffer-size", 65535),
            "--lazy-apps",
            "--need-app",
            "--die-on-term",
        ],
        environment={
            "OS_NEUTRON_CONFIG_DIR": config.ETC,
            "OS_NEUTRON_CONFIG_FILES": (
                f"{config.COMMON_FILE.name};{config.SERVER_FILE.name}"
            ),
        },
        ready=_api_answers,
    )


def rpc_server(client, prefix=config.PREFIX):
    command = _neutron("neutron-rpc-server", _SERVER_FILES, prefix)
    return Daemon("neutron-rpc-server", command, ready=client.server_answers)


def _agent(name, command, ready_line, node):
    agent = Daemon(name, command, ready=lambda: ready_line in agent.log(), node=node)
    return agent


def l2_agent(files=(config.COMMON_FILE, config.L2_AGENT_FILE), node=None):
    name = "neutron-openvswitch-agent"
    return _agent(
        name, _neutron(name, files), "Agent rpc_loop - iteration:0 completed", node
    )


def l3_agent(prefix, files=(config.COMMON_FILE, config.L3_AGENT_FILE), node=None):
    name = "neutron-l3-agent"
    return _agent(name, _neutron(name, files, prefix), "L3 agent started", node)


def periodic_workers():
    """Only the floating IP plugins need them. They also answer agents' calls."""
    name = "neutron-periodic-workers"
    return _agent(name, _neutron(name, _SERVER_FILES), "workers process starting", None)
