"""Fetches a Debian kernel, and builds the initial RAM disk that boots it."""

import lzma
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

CACHE = Path(__file__).resolve().parents[2] / ".guest"
# The packages that depend on each series' newest kernel.
SERIES = {"6.1": "linux-image-amd64", "6.12": "linux-image-6.12-amd64"}
CHOSEN = os.environ.get("LINUX", "6.1")

_BOOT_MODULES = (
    *("virtio_pci", "virtio_console", "virtio_blk", "9pnet_virtio", "9p"),
    *("overlay", "crc32c_generic", "ext4"),
)


def _output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


class Image:
    """It is unpacked into the checkout, and never installed."""

    def __init__(self, series):
        self._root = CACHE / series
        if not self._root.exists():
            self._fetch(SERIES[series])
        (self.kernel,) = self._root.glob("boot/vmlinuz-*")
        self.modules = self._root / "lib/modules"

    def write_ram_disk(self, path):
        with tempfile.TemporaryDirectory() as name:
            tree = Path(name)
            shutil.copy(shutil.which("busybox"), tree)
            shutil.copy(Path(__file__).with_name("init"), tree)
            for number, module in enumerate(self._boot_modules()):
                read = lzma.open if module.suffix == ".xz" else open
                with read(module, "rb") as file:
                    (tree / f"{number:02}.ko").write_bytes(file.read())
            names = "\n".join(each.name for each in tree.iterdir())
            archive = "busybox", "cpio", "-o", "-H", "newc", "-F", path
            _output(*archive, input=names, cwd=tree, stderr=subprocess.STDOUT)

    def _boot_modules(self):
        """Each comes after those that it needs."""
        where = f"--dirname={self._root}", f"--set-version={_release(self._root)}"
        listing = _output("modprobe", *where, "--show-depends", "-a", *_BOOT_MODULES)
        return map(Path, dict.fromkeys(re.findall(r"(?m)^insmod (\S+)", listing)))

    def _fetch(self, newest):
        CACHE.mkdir(exist_ok=True)
        _output("apt-get", "--quiet", "update")
        listing = _output("apt-cache", "depends", newest)
        (package,) = re.findall(r"Depends: (linux-image-\S+)", listing)
        with tempfile.TemporaryDirectory(dir=CACHE) as name:
            root = Path(name, "root")
            as_root = "--option=APT::Sandbox::User=root"
            _output("apt-get", "--quiet", as_root, "download", package, cwd=name)
            _output("dpkg-deb", "--extract", *Path(name).glob("*.deb"), root)
            _output("depmod", "--basedir", root, _release(root))
            root.rename(self._root)


def _release(root):
    (folder,) = (root / "lib/modules").iterdir()
    return folder.name
