"""A base class for tests that run the agent their own way, on the tenant's router."""

import contextlib
import os
import shutil

from functional.sandbox import seal
from functional.sandbox.stack import EXTENSION
from functional.stack import base, deployment, tenant
from functional.stack.traffic import Traffic, wait_for_paths

# First on the agent's PATH.
_WRAPPERS = seal.STATE / "wrappers"


def wrap_program(name, script):
    """Has the agent run a shell script instead; `$real` in it is the program."""
    wrapper = _WRAPPERS / name
    wrapper.write_text(f"#!/bin/bash\nreal={shutil.which(name)}\n{script}\n")
    wrapper.chmod(0o755)
    return wrapper


def restart_and_sync(extensions=(EXTENSION,), overrides=None):
    shared = deployment.deployment()
    shared.agent_is_customised = True
    shared.stack.restart_and_sync(extensions, overrides)


class TenantTestCase(base.StackTestCase):
    """A class shares one start of the agent, with its `extensions` and `overrides`."""

    extensions = (EXTENSION, "port_forwarding")
    overrides = None
    customises_agent = True

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.tenant = tenant.tenant()
        stack = deployment.deployment().stack
        _WRAPPERS.mkdir(exist_ok=True)
        cls.addClassCleanup(shutil.rmtree, _WRAPPERS)
        cls.addClassCleanup(stack.l3_agent.environment.pop, "PATH")
        stack.l3_agent.environment["PATH"] = f"{_WRAPPERS}:{os.environ['PATH']}"
        cls.prepare()
        cls.restart()

    @classmethod
    def prepare(cls):
        """What must be in place before the agent starts."""

    @classmethod
    def restart(cls):
        restart_and_sync(cls.extensions, cls.overrides)

    def setUp(self):
        super().setUp()
        self.router = self.tenant.router
        self.namespace = self.tenant.namespace
        self.routers.append(self.router)

    @contextlib.contextmanager
    def assertLossless(self, paths=None, isolating=True):
        paths = paths or self.tenant.paths
        wait_for_paths(paths)
        with Traffic(paths, self.tenant.forbidden if isolating else ()) as traffic:
            yield
        self.assertEqual([], traffic.faults())
