"""Boots a guest. Nothing that it writes reaches this machine, but its job's folder."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from functional.guest.image import CHOSEN, Image

_LONGEST = "8h"
_NO_STATUS = 125
# Fixed addresses let QEMU use its translations again for each new process.
_KERNEL_OPTIONS = (
    "console=ttyS0 quiet panic=-1 hostname=guest "
    "mitigations=off norandmaps init_on_alloc=0"
)
_EMULATION = (
    *("-accel", "tcg,tb-size=1024", "-cpu", "Nehalem", "-m", "4096"),
    # Its clock counts instructions, so a busy machine does not make a test late.
    *("-icount", "shift=0"),
    *("-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"),
)


def run(command):
    """As if it ran here, but with no input. Returns its exit status."""
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    kept = {n: v for n, v in os.environ.items() if n.startswith("PYTHON")}
    settings = kept | {"PATH": path, "LANG": "C.UTF-8", "SANDBOX_GUEST": "1"}
    words = "env", *map("=".join, settings.items()), *command
    with tempfile.TemporaryDirectory() as name:
        job = Path(name)
        boot(
            job,
            f"""
            /usr/sbin/modprobe --all openvswitch nf_nat_tftp
            # Started any sooner, OVS 3.1.0 forwards nothing on so few processors.
            until (($(cut -d. -f1 /proc/uptime) >= 10)); do sleep 1; done
            cd {shlex.quote(os.getcwd())}
            {shlex.join(words)} </dev/null >/dev/vport*
            echo $? >/job/status
            /bin/busybox poweroff -f
            """,
        )
        status = job / "status"
        return int(status.read_text()) if status.exists() else _NO_STATUS


def boot(job, script, disk=None):
    """Until it powers off or reboots. `script` is its first process, run by bash.

    It has the folder `job` as /job. With a `disk`, its other changes are kept there.
    """
    image = Image(CHOSEN)
    image.write_ram_disk(job / "initrd")
    (job / "modules").write_text(str(image.modules))
    (job / "start").write_text(script)
    shares = (
        "path=/,mount_tag=root,readonly=on,multidevs=remap",
        f"path={job},mount_tag=job",
    )
    command = [
        *("timeout", "--foreground", _LONGEST, "qemu-system-x86_64", *_EMULATION),
        *("-kernel", image.kernel, "-initrd", job / "initrd"),
        *("-append", _KERNEL_OPTIONS),
        *(w for s in shares for w in ("-virtfs", f"local,security_model=none,{s}")),
        *("-chardev", "file,id=console,path=/dev/stderr"),
        *("-chardev", "file,id=output,path=/dev/stdout"),
        *("-serial", "chardev:console", "-device", "virtio-serial"),
        *("-device", "virtserialport,chardev=output"),
        *(("-drive", f"file={disk},format=raw,if=virtio") if disk else ()),
    ]
    # Through pipes, since QEMU would open a file anew and write over its start.
    pipes = 'exec 3>&1; { "$@" | cat >&3; } 2>&1 | cat >&2'
    subprocess.run(
        ["bash", "-o", "pipefail", "-c", pipes, "bash", *command],
        stdin=subprocess.DEVNULL,
        check=True,
    )
