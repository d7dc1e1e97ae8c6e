"""A tunnel from VPNaaS's strongSwan driver, on a router, to a strongSwan outside."""

import copy
import pathlib
import tempfile

import fixtures
from neutron_vpnaas.services.vpn import agent as vpn_agent
from neutron_vpnaas.services.vpn.device_drivers import ipsec, strongswan_ipsec

from functional.node import agent, base
from functional.node.base import FLOATING_IP, GATEWAY_IP, A
from functional.sandbox.processes import Daemon
from functional.stack.traffic import Path, Traffic, wait_for_paths
from tests import payloads

PEER, REMOTE = "198.18.0.1", "172.30.0.1"
_SECRET = "shared by two test hosts"
_PEER_CONNECTION = f"""conn router
    keyexchange=ikev2
    authby=psk
    left={PEER}
    leftsubnet=172.30.0.0/24
    right={GATEWAY_IP}
    rightsubnet=10.1.0.0/24
    ike=aes128-sha256-modp2048
    esp=aes128-sha256-modp2048
    auto=add
"""
_PEER_START = """set -e
mount --bind "$1/ipsec.conf" /etc/ipsec.conf
mount --bind "$1/ipsec.secrets" /etc/ipsec.secrets
mount -t tmpfs tmpfs /run
exec ipsec start --nofork
"""


def vpn_service(router):
    """As the server describes one."""
    policy = {
        "encryption_algorithm": "aes-128",
        "auth_algorithm": "sha256",
        "pfs": "group14",
        "lifetime_value": 36000,
    }
    state = {"status": "ACTIVE", "admin_state_up": True}
    connection = state | {
        "id": payloads.new_id(),
        "external_ip": GATEWAY_IP,
        "local_cidrs": ["10.1.0.0/24"],
        "peer_address": PEER,
        "peer_id": PEER,
        "peer_cidrs": ["172.30.0.0/24"],
        "psk": _SECRET,
        "initiator": "bi-directional",
        "dpd_action": "hold",
        "dpd_interval": 30,
        "dpd_timeout": 120,
        "ikepolicy": policy | {"ike_version": "v2"},
        "ipsecpolicy": policy | {"encapsulation_mode": "tunnel"},
    }
    return state | {
        "id": payloads.new_id(),
        "router_id": router["id"],
        "ipsec_site_connections": [connection],
    }


class VpnTest(base.NodeTest):
    extensions = ("vpnaas",)

    def setUp(self):
        agent.open_vswitch()
        self.router = base.usual_router()
        service = vpn_service(self.router)
        # The driver finds rootwrap's file only as the third word, as after sudo.
        self.configure("AGENT", root_helper=f"env {agent.cfg.CONF.AGENT.root_helper}")
        driver = strongswan_ipsec.StrongSwanDriver
        vpn_agent.cfg.CONF.set_override(
            "vpn_device_driver", [f"{driver.__module__}.{driver.__name__}"], "vpnagent"
        )
        # With no server, nobody hears its reports, and each is slow to make.
        for owner, name in (
            (ipsec, "n_rpc"),
            (ipsec, "loopingcall"),
            (driver, "report_status"),
        ):
            self.useFixture(fixtures.MockPatchObject(owner, name))
        self.patch(
            ipsec.IPsecVpnDriverApi,
            "get_vpn_services_on_host",
            lambda *_: [copy.deepcopy(service)],
        )
        super().setUp()
        self.outside = self.upstream()
        self.outside.add_address(REMOTE, "lo")
        self.start_peer()

    def start_peer(self):
        folder = pathlib.Path(tempfile.mkdtemp())
        (folder / "ipsec.conf").write_text(_PEER_CONNECTION)
        (folder / "ipsec.secrets").write_text(f': PSK "{_SECRET}"\n')
        enter = "nsenter", f"--net=/run/netns/{self.outside.namespace}"
        peer = Daemon(
            "strongswan",
            [*enter, "unshare", "--mount", "sh", "-c", _PEER_START, "sh", folder],
            ready=lambda: self.outside.run("ss", "-Huln", "sport = :500"),
        )
        self.addCleanup(peer.stop)
        peer.start()

    def test_the_tunnel_loses_nothing_at_a_takeover_or_a_restart(self):
        exposed, hidden, outside = self.vm(A), self.vm(A, 11), self.outside
        self.build(self.router)
        paths = [
            Path("tunnel", hidden, outside, REMOTE, hidden.address()),
            Path("tunnel, floating IP", exposed, outside, REMOTE, exposed.address()),
            Path("SNAT", hidden, outside, PEER, GATEWAY_IP),
            Path("floating IP", outside, exposed, FLOATING_IP, PEER),
        ]
        wait_for_paths(paths)
        namespace = base.namespace_of(self.router)
        with Traffic(paths, interval=0.5) as traffic:
            for _start in ("takeover", "restart"):
                self.restart((*agent.OURS, "vpnaas"))
                traffic.wait_for_echoes()
                self.assertIn("l3_route_agent", namespace.run("nft", "list", "tables"))
        self.assertEqual([], traffic.faults())
        associations = outside.run("ip", "-statistics", "xfrm", "state")
        self.assertRegex(associations, r"[1-9]\d*\(packets\)")
        self.assertReaches(outside, hidden, source=REMOTE, as_source=REMOTE)
        self.assertEqual([], self.log_lines("drift"))
