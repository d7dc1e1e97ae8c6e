# Sourced by the other tools: installs what this machine lacks.

CHECKOUT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
VENV=$CHECKOUT/.venv
SYSTEM_PYTHON=/usr/bin/python3
START_POLICY=/usr/sbin/policy-rc.d
PATH=$PATH:/usr/sbin:/sbin

SYSTEM_PACKAGES=(
    ca-certificates conntrack conntrackd curl ethtool git haproxy iproute2 iptables
    iputils-arping iputils-ping keepalived mariadb-server ncat nftables
    openvswitch-switch procps python3 python3-venv rabbitmq-server radvd sudo util-linux
)
# For the tests on Debian's kernel.
GUEST_PACKAGES=(
    busybox-static e2fsprogs kmod libstrongswan-standard-plugins qemu-system-x86
    strongswan-charon strongswan-starter systemd
)

die() {
    echo "$0: $*" >&2
    exit 1
}

installed_packages() {
    dpkg-query --show --showformat '${db:Status-Status} ${Package}\n' |
        sed -n 's/^installed //p' | sort -u
}

forbid_service_starts() {
    if [[ -e $START_POLICY || -L $START_POLICY ]]; then
        mv --no-clobber "$START_POLICY" "$START_POLICY.before-l3-route-agent"
    fi
    printf '#!/bin/sh\nexit 101\n' >"$START_POLICY"
    chmod 755 "$START_POLICY"
}

restore_start_policy() {
    rm "$START_POLICY"
    local saved=$START_POLICY.before-l3-route-agent
    if [[ -e $saved || -L $saved ]]; then
        mv "$saved" "$START_POLICY"
    fi
}

# Debian enables a package's services for the next boot as it installs them.
disable_services_of() {
    local package file
    for package in "$@"; do
        while read -r file; do
            case $file in
            *@.*) ;;
            /etc/init.d/?*) update-rc.d "${file##*/}" disable ;;
            */systemd/system/*.service | */systemd/system/*.socket | */systemd/system/*.timer)
                if [[ -f $file && ! -L $file ]] && command -v systemctl >/dev/null; then
                    systemctl --quiet disable "${file##*/}"
                fi
                ;;
            esac
        done < <(dpkg-query --listfiles "$package")
    done
}

# A subshell, so that its trap runs as soon as apt ends, however it ends.
install_without_services() (
    before=$(installed_packages)
    finish() {
        restore_start_policy
        mapfile -t added < <(comm -13 <(echo "$before") <(installed_packages))
        disable_services_of "${added[@]}"
    }
    forbid_service_starts
    trap finish EXIT
    export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
    apt-get --quiet update
    apt-get --quiet --yes --no-install-recommends --no-remove install "$@"
)

# Usage: install_system_packages [MORE_PACKAGES...]
install_system_packages() {
    [[ $EUID == 0 ]] || die "making network namespaces needs root: run it with sudo"
    command -v apt-get >/dev/null || die "only Debian and Ubuntu are supported"
    local missing
    mapfile -t missing < <(
        comm -23 <(printf '%s\n' "${SYSTEM_PACKAGES[@]}" "$@" | sort) <(installed_packages)
    )
    if ((${#missing[@]})); then
        echo "Installing with apt, leaving their services off: ${missing[*]}"
        install_without_services "${missing[@]}"
    fi
}

# Usage: install_python_packages NAME PIP_ARGUMENT...
install_python_packages() {
    local stamp=$VENV/installed-for-$1 wanted
    shift
    "$SYSTEM_PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        die "needs Python 3.11 or later, as in Debian 12 and Ubuntu 24.04"
    wanted=$(
        echo "$CHECKOUT" "$@"
        cat constraints.txt setup.cfg client/pyproject.toml ./*requirements.txt \
            ./*/requirements.txt functional/*/requirements.txt | sha256sum
    )
    if [[ -f $stamp && $(<"$stamp") == "$wanted" ]]; then
        return
    fi
    echo "Installing with pip, into $VENV: $*"
    "$SYSTEM_PYTHON" -m venv "$VENV"
    "$VENV/bin/python" -m pip install --quiet --disable-pip-version-check \
        --constraint constraints.txt "$@"
    echo "$wanted" >"$stamp"
}
