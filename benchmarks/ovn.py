"""OVN on the same work: one transaction, until the switch has its flows."""

import statistics
import uuid
from pathlib import Path

from benchmarks import work
from functional.sandbox import seal
from functional.sandbox.ovs import OpenVSwitch
from functional.sandbox.processes import Daemon, run
from functional.sandbox.waiting import wait_until

_RUN = Path("/run/ovn")
_CHASSIS = "bench"
_QUIET = ("--no-chdir", "-vsyslog:off", "-vconsole:warn")


class Ovn:
    def __init__(self):
        self._ovs = OpenVSwitch().start()
        _RUN.mkdir()
        for short in ("nb", "sb"):
            database, socket = seal.STATE / f"{short}.db", _RUN / f"ovn{short}_db.sock"
            run(
                "ovsdb-tool",
                "create",
                database,
                f"/usr/share/ovn/ovn-{short}.ovsschema",
            )
            command = [
                "ovsdb-server",
                database,
                f"--remote=punix:{socket}",
                f"--unixctl={socket}.ctl",
            ]
            Daemon(short, [*command, *_QUIET], ready=socket.exists).start()
            run(f"ovn-{short}ctl", "init")
        settings = {
            "system-id": _CHASSIS,
            "ovn-remote": f"unix:{_RUN}/ovnsb_db.sock",
            "ovn-encap-type": "geneve",
            "ovn-encap-ip": "127.0.0.1",
            "ovn-bridge-datapath-type": OpenVSwitch.datapath_type,
        }
        self._ovs.vsctl(
            "set",
            "Open_vSwitch",
            ".",
            *(f"external_ids:{k}={v}" for k, v in settings.items()),
        )
        for program in ("ovn-northd", "ovn-controller"):
            Daemon(program, [program, *_QUIET]).start()
        wait_until(lambda: _CHASSIS in run("ovn-sbctl", "show"), "the chassis")
        # As a daemon it keeps its copy of the database, as Neutron's driver does.
        self._socket = _RUN / "nbctl.ctl"
        run(
            "sh",
            "-c",
            f"ovn-nbctl --detach --no-chdir -u {self._socket} >/dev/null 2>&1",
        )

    def commit(self, commands, *expected, times=1):
        """Returns its milliseconds. The flows must name `expected` so many times."""
        words = [word for command in commands for word in ("--", *command.split())]
        spent = work.milliseconds(
            lambda: run(
                "ovn-nbctl", "-u", self._socket, "--wait=hv", *words, timeout=600
            )
        )
        flows = run("ovs-ofctl", "-O", "OpenFlow15", "dump-flows", "br-int")
        assert all(flows.count(text) >= times for text in expected), expected
        return spent

    def new_router(self):
        name = uuid.uuid4().hex[:8]
        return name, self.commit(router_commands(name), "198.18.0.2")

    def remove(self, name):
        self.commit([f"lr-del {name}", f"ls-del s0{name}", f"ls-del s1{name}"])

    def add_floating_ips(self, name, floating_ips):
        last = floating_ips[-1]
        return self.commit(
            floating_ip_commands(name, floating_ips),
            last["floating_ip_address"],
            last["fixed_ip_address"],
        )

    def add_routes(self, name, routes):
        return self.commit(route_commands(name, routes), routes[-1]["destination"])

    def add_usual_routers(self, count):
        commands = []
        for router in map(work.usual_router, range(count)):
            name = router["id"][:8]
            commands += router_commands(name)
            commands += floating_ip_commands(name, router["_floatingips"])
            commands += route_commands(name, router["routes"])
        return self.commit(commands, router["routes"][-1]["destination"], times=count)


def router_commands(name):
    commands = [
        f"lr-add {name}",
        f"set Logical_Router {name} options:chassis={_CHASSIS}",
    ]
    for number, address in enumerate(("10.1.0.1/16", "198.18.0.2/16")):
        switch, port = f"s{number}{name}", f"p{number}{name}"
        commands += [
            f"ls-add {switch}",
            f"lrp-add {name} {port} fa:16:3e:00:00:0{number} {address}",
            f"lsp-add {switch} l{port}",
            f"lsp-set-type l{port} router",
            f"lsp-set-addresses l{port} router",
            f"lsp-set-options l{port} router-port={port}",
        ]
    commands += [
        f"lr-route-add {name} 0.0.0.0/0 198.18.0.1",
        f"lr-nat-add {name} snat 198.18.0.2 10.1.0.0/16",
    ]
    return commands


def floating_ip_commands(name, floating_ips):
    # As rows: lr-nat-add would look through all the others each time.
    rows = [
        f"NAT type=dnat_and_snat external_ip={each['floating_ip_address']} "
        f"logical_ip={each['fixed_ip_address']}"
        for each in floating_ips
    ]
    return added(name, "nat", rows)


def route_commands(name, routes):
    rows = [
        "Logical_Router_Static_Route "
        f"ip_prefix={each['destination']} nexthop={each['nexthop']}"
        for each in routes
    ]
    return added(name, "static_routes", rows)


def added(name, column, rows):
    ids = [f"@{column}{name}-{number}" for number in range(len(rows))]
    return [
        *(f"--id={i} create {row}" for i, row in zip(ids, rows, strict=True)),
        f"add Logical_Router {name} {column} {' '.join(ids)}",
    ]


def rows():
    ovn, spent = Ovn(), []
    for _ in range(4):
        name, milliseconds = ovn.new_router()
        spent.append(milliseconds)
        ovn.remove(name)
    # The first warms it up.
    yield work.NEW_ROUTER, statistics.median(spent[1:])
    name, _ = ovn.new_router()
    yield work.routes_row(1000), ovn.add_routes(name, work.routes(1000))
    for count in (250, 1000):
        ovn.remove(name)
        name, _ = ovn.new_router()
        yield (
            work.floating_ips_row(count),
            ovn.add_floating_ips(name, work.floating_ips(count)),
        )
    more = work.floating_ips(1007)[1000:]
    yield (
        work.ONE_MORE,
        statistics.median(ovn.add_floating_ips(name, [f]) for f in more),
    )
    ovn.remove(name)
    yield (
        f"{work.FEW_ROUTERS} routers from the first update, ms",
        ovn.add_usual_routers(work.FEW_ROUTERS),
    )


if __name__ == "__main__":
    work.publish((row, "OVN", value) for row, value in rows())
