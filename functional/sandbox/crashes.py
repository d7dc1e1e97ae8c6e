"""Makes a test host fall silent and answer again, or a device vanish."""

from functional.sandbox.processes import run

_DEAF = (
    "table inet deaf { chain in { type filter hook input priority 0; policy drop; }; }"
)


def kill(host):
    """As a crashed VM: the port stays, and nothing passes."""
    run(
        "ovs-ofctl",
        "add-flow",
        "br-int",
        f"priority=100,in_port={host.port_name},actions=drop",
    )
    host.run("nft", "-f", "-", stdin=_DEAF)


def revive(host):
    run("ovs-ofctl", "del-flows", "br-int", f"in_port={host.port_name}")
    host.run("nft", "delete", "table", "inet", "deaf")


def delete_device(namespace, device):
    (link,) = namespace.ip("-details", "link", "show", device)
    # `ip` may not delete an internal port of the kernel datapath.
    if link["linkinfo"]["info_kind"] == "openvswitch":
        run("ovs-dpctl", "del-if", "ovs-system", device)
    else:
        namespace.run("ip", "link", "delete", device)
