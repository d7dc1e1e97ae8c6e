"""Installs the last release and its client into a folder, without dependencies."""

import subprocess
import sys

from functional.sandbox import config

# Move it on at each release.
COMMIT = "e106ec61f2aca9cf2f3184838a35d55675ef243c"
FOLDER = config.PREFIX / f"release-{COMMIT}"


def install():
    if not FOLDER.exists():
        origin = f"git+file://{config.CHECKOUT}@{COMMIT}"
        options = "--quiet", "--no-deps", "--no-compile", f"--target={FOLDER}"
        both = origin, f"{origin}#subdirectory=client"
        subprocess.run(
            [sys.executable, "-m", "pip", "install", *options, *both], check=True
        )


if __name__ == "__main__":
    install()
