"""Kolla's releases, each in a folder of its own. Run this module to install them."""

import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
OUR_FILES = CHECKOUT / "etc/kolla"


def _read_pins():
    lines = Path(__file__).with_name("releases.txt").read_text().splitlines()
    return [line.split() for line in lines if not line.startswith("#")]


def _folder(pins):
    return Path(sys.prefix, "releases", "_".join(pins).replace("==", "-"))


FOLDERS = [_folder(pins) for pins in _read_pins()]


def run(release, *command, **variables):
    """The output of a command that can import the release."""
    result = subprocess.run(
        [sys.executable, *map(str, command)],
        env=os.environ | {"PYTHONPATH": str(release), **variables},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, f"{release.name}: {result.stdout}{result.stderr}"
    return result.stdout


def install():
    # The newest kolla-ansible asks for Python 3.12; what we use of it does not.
    options = "--quiet", "--no-deps", "--no-compile", "--ignore-requires-python"
    for pins in _read_pins():
        if not _folder(pins).exists():
            pip = sys.executable, "-m", "pip", "install", *options
            subprocess.run([*pip, "--target", _folder(pins), *pins], check=True)


if __name__ == "__main__":
    install()
