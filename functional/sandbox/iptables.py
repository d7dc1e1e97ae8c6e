"""Switches a sandbox to the other iptables backend."""

import os
import shutil

import fixtures

from functional.sandbox.processes import run


class LegacyBackend(fixtures.Fixture):
    """Covers the nft backend's program with the legacy one, in this sandbox only."""

    def _setUp(self):
        covered = os.path.realpath(shutil.which("iptables-nft"))
        run(
            "mount",
            "--bind",
            os.path.realpath(shutil.which("iptables-legacy")),
            covered,
        )
        self.addCleanup(run, "umount", "--lazy", covered)
        assert "legacy" in run("iptables", "--version")
