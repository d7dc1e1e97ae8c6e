# The guest's first process: makes it a small Debian host with one NIC, then runs systemd.
set -e
export PATH=/usr/sbin:/usr/bin
units=/etc/systemd/system

install_host() {
    # What the machine itself has enabled is no part of this host.
    rm -rf "$units" /etc/systemd/network /etc/fstab /.dockerenv
    mkdir -p "$units" /etc/systemd/{network,system-generators}
    ln -s /dev/null /etc/systemd/system-generators/systemd-getty-generator
    ln -s /dev/null /etc/systemd/system-generators/systemd-sysv-generator
    # These would go through all of the machine's files.
    systemctl --root=/ --quiet mask timers.target ldconfig systemd-tmpfiles-setup \
        systemd-sysusers systemd-journal-catalog-update systemd-hwdb-update
    systemd-machine-id-setup
    cat >/etc/systemd/network/eth0.network <<END
[Match]
Name=eth0
[Network]
Address=192.0.2.5/24
Gateway=192.0.2.1
Address=2001:db8:f::5/64
Gateway=2001:db8:f::1
IPv6AcceptRA=no
END
    cat >"$units/step.service" <<END
[Unit]
Wants=network-online.target
After=network-online.target openvswitch-switch.service l3-route-agent-gateway.service
SuccessAction=reboot
FailureAction=reboot
[Service]
Type=oneshot
ExecStart=sh -c 'bash -e /job/step >/job/output 2>&1; echo \$\$? >/job/status'
ExecStopPost=sh -c 'journalctl --boot >/job/journal'
[Install]
WantedBy=multi-user.target
END
    systemctl --root=/ --quiet enable systemd-networkd openvswitch-switch step
}

# The NIC is one end of a veth pair, and the host's gateway has the other.
plug_nic() {
    ip netns add gateway
    ip link add eth0 address 02:00:00:00:00:05 type veth peer eth0 netns gateway
    ip -netns gateway -batch - <<END
link set lo up
link set eth0 up
address add 192.0.2.1/24 dev eth0
address add 2001:db8:f::1/64 dev eth0 nodad
address add 203.0.113.1 dev lo
address add 2001:db8:ff::1 dev lo
END
}

[[ -e $units/step.service ]] || install_host
plug_nic
# So systemd-networkd does not wait for udev, which may not be installed.
mount -o remount,ro /sys
exec /lib/systemd/systemd --unit=multi-user.target
