"""A private Open vSwitch."""

import socket
import tempfile
import uuid
from pathlib import Path

from functional.sandbox import machine, seal
from functional.sandbox.processes import Daemon, listens, run

# The sandbox's /run is its own, and here every OVS tool finds the sockets unaided.
_RUN = Path("/run/openvswitch")
_DATABASE_SOCKET = _RUN / "db.sock"
_SCHEMA = "/usr/share/openvswitch/vswitch.ovsschema"
# As ovs-ctl starts them. The switch forwards every packet, and must not wait its turn.
_PRIORITY = ("nice", "--adjustment=-10")


class OpenVSwitch:
    """`ovsdb` and `vswitchd` are Daemons: stop, kill or restart either."""

    connection = f"unix:{_DATABASE_SOCKET}"
    datapath_type = "system" if machine.IS_GUEST else "netdev"

    def __init__(self, run_folder=_RUN, node=None):
        """A node sees its `run_folder` in the usual place."""
        seal.require()
        self.node = node
        self._socket = run_folder / _DATABASE_SOCKET.name
        self._database = Path(tempfile.mkdtemp(prefix="ovs-")) / "conf.db"
        common = ["--pidfile", "--no-chdir", "-vsyslog:off", "-vconsole:info"]
        # Or it would load a module into the machine's own kernel.
        only_userspace = [] if machine.IS_GUEST else ["--disable-system"]
        self.ovsdb = Daemon(
            "ovsdb-server",
            [
                *_PRIORITY,
                "ovsdb-server",
                self._database,
                f"--remote=p{self.connection}",
                "--remote=db:Open_vSwitch,Open_vSwitch,manager_options",
                *common,
            ],
            ready=self._database_listens,
            node=node,
        )
        self.vswitchd = Daemon(
            "ovs-vswitchd",
            [*_PRIORITY, "ovs-vswitchd", self.connection, *only_userspace, *common],
            ready=self._configuration_applied,
            node=node,
        )

    def start(self):
        _RUN.mkdir(exist_ok=True)
        if not self._database.exists():
            run("ovsdb-tool", "create", self._database, _SCHEMA)
        self.ovsdb.start()
        self.vsctl("--no-wait", "init")
        self.vswitchd.start()
        return self

    def vsctl(self, *arguments):
        database = f"--db=unix:{self._socket}"
        timeout = f"--timeout={30 * machine.SLOWNESS}"
        return run("ovs-vsctl", database, timeout, *arguments).strip()

    def add_bridge(self, name):
        datapath = f"datapath_type={self.datapath_type}"
        self.vsctl("--may-exist", "add-br", name, "--", "set", "Bridge", name, datapath)

    def ports(self, bridge):
        return self.vsctl("list-ports", bridge).split()

    def _configuration_applied(self):
        # Only a change makes ovs-vsctl wait until ovs-vswitchd has its bridges up.
        self.vsctl("set", "Open_vSwitch", ".", f"external_ids:run={uuid.uuid4()}")
        return True

    def _database_listens(self):
        return listens(socket.AF_UNIX, str(self._socket))
