"""Start the stack, run tempest against it, then look at what that left. Run it sealed.

python -m functional.tempest [PATTERN...]
"""

import subprocess
import sys

from functional.keystone.stack import KeystoneCloud, KeystoneStack
from functional.sandbox.config import CHECKOUT
from functional.tempest import aftermath, selection, settings

_FOLDER = "functional/tempest"
_TALLY = CHECKOUT / ".test-results/tally"


def _run_tempest(cloud, patterns):
    """Tempest needs a process of its own: it takes over oslo.config's global state."""
    public = cloud.network("public", "198.18.0.0/24", "2001:db8:e::/64", external=True)
    extensions = [each.alias for each in cloud.api.extensions()]
    return subprocess.call(
        [sys.executable, "tools/tally.py", "suite", _FOLDER, "--serial", *patterns],
        cwd=CHECKOUT,
        env=settings.write(public.id, extensions),
    )


def _count_passed():
    """Other suites may add their lines meanwhile."""
    rows = [line.split() for line in _TALLY.read_text().splitlines()]
    return [int(passed) for passed, _, name, *_ in rows if name == _FOLDER][-1]


def _objections(stack, patterns):
    if _run_tempest(KeystoneCloud(stack), patterns) != 0:
        yield "not all of tempest's tests passed"
    elif not patterns:
        if (passed := _count_passed()) < selection.EXPECTED:
            yield f"only {passed} of tempest's {selection.EXPECTED} tests ran"
        if not aftermath.built_routers(stack):
            yield "the agent was given none of tempest's routers"
    yield from aftermath.lasting_leftovers(stack)
    yield from aftermath.complaints(stack)


def main(patterns):
    return "\n".join(_objections(KeystoneStack().start(), patterns)) or 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
