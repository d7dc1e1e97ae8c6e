"""Gives the other L3 extensions work on the tenant's router, and checks on each."""

import functools
import socket

from functional.sandbox import probes
from functional.sandbox.cloud import PROJECT
from functional.sandbox.waiting import wait_until
from functional.stack import deployment, tenant
from functional.stack.routers import PROXY_PORT
from functional.stack.traffic import Path, wait_for_paths

EXTENSIONS = (
    "port_forwarding",
    "conntrack_helper",
    "ndp_proxy",
    "fwaas_v2",
)
SETTINGS = {"fwaas": {"enabled": True, "driver": "iptables_v2"}}

_TFTP_PORT = 69
_TFTP_READ_REQUEST = b"\0\1file\0octet\0"


class Neighbours:
    def __init__(self, cloud, site):
        self._tenant = site
        api, router = cloud.api, site.router
        api.create_conntrack_helper(
            router.id, helper="tftp", protocol="udp", port=_TFTP_PORT
        )

        api.update_router(router.id, enable_ndp_proxy=True)
        api.create_ndp_proxy(
            router_id=router.id, port_id=site.in_a.port.id, project_id=PROJECT
        )
        self._unproxied = cloud.vm("unproxied", site.a)
        site.outside.run("ip", "route", "add", site.a.subnet(6).cidr, "dev", "eth0")

        guarded = cloud.network("guarded", deployment.deployment().tenant_cidrs()[0])
        self._guarded = cloud.vm("guarded", guarded)
        self.firewalled = Path(
            "firewalled", site.masked, self._guarded, self._guarded.address(), ""
        )
        rule = api.create_firewall_rule(
            protocol="tcp", action="allow", project_id=PROJECT
        )
        tcp_only = api.create_firewall_policy(
            firewall_rules=[rule.id], project_id=PROJECT
        )
        api.create_firewall_group(
            name="guard",
            project_id=PROJECT,
            ingress_firewall_policy_id=tcp_only.id,
            ports=[cloud.attach(router, guarded).id],
        )

    def check(self, test):
        self._check_metadata()
        wait_for_paths(self._tenant.paths)
        self._check_conntrack_helper(test)
        masked = self._tenant.masked
        test.assertReaches(masked, self._guarded, protocols=["tcp"])
        test.assertNothingArrives(masked, self._guarded)

    def _check_metadata(self):
        """By reading only: on a cloud's own machine that address is a real service."""
        run = self._tenant.namespace.run
        wanted = (
            f"--dport 80 -j REDIRECT --to-ports {PROXY_PORT}",
            "--dport 80 -j MARK --set-xmark 0x1/0xffff",
            "INPUT -m mark --mark 0x1/0xffff -j ACCEPT",
            f"--dport {PROXY_PORT} -j DROP",
        )
        wait_until(
            lambda: all(map(run("iptables-save").__contains__, wanted)),
            "the metadata proxy's rules",
        )
        wait_until(
            lambda: "haproxy" in run("ss", "-Hltnp", f"sport = :{PROXY_PORT}"),
            "the metadata proxy to listen",
        )

    def _check_conntrack_helper(self, test):
        wait_until(lambda: self._answers_from_another_port(_TFTP_PORT), "TFTP")
        test.assertFalse(self._answers_from_another_port(_TFTP_PORT + 1))

    def _answers_from_another_port(self, port):
        """As a TFTP server does. Only the helper gets that back through SNAT."""
        outside = self._tenant.outside
        with (
            probes.udp_server(outside, socket.AF_INET, port) as server,
            probes.udp_server(outside, socket.AF_INET) as transfer,
            probes.udp_server(self._tenant.masked, socket.AF_INET) as client,
            probes.unless_unreachable(),
        ):
            server.settimeout(1)
            client.settimeout(0.5)
            client.sendto(_TFTP_READ_REQUEST, (outside.address(), port))
            _, peer = server.recvfrom(512)
            transfer.sendto(b"data", peer)
            return client.recv(512) == b"data"
        return False

    def check_ndp_proxy(self, test):
        outside = self._tenant.outside
        outside.run("ip", "neighbour", "flush", "to", self._tenant.a.subnet(6).cidr)
        test.assertReaches(outside, self._tenant.in_a, version=6)
        test.assertNothingArrives(outside, self._unproxied, version=6)


@functools.cache
def neighbours():
    return Neighbours(deployment.deployment().cloud, tenant.tenant())
