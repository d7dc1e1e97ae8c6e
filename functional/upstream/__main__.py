"""Run Neutron's tests with the stock classes and with ours, and compare. Needs root.

python -m functional.upstream [PART_OF_A_NAME...]
"""

import concurrent.futures
import json
import shutil
import subprocess
import sys

from functional.sandbox.config import CHECKOUT
from functional.upstream import verdict

_RESULTS = CHECKOUT / ".test-results/upstream"
_SEAL = (sys.executable, "-m", "functional.sandbox.seal")
_RUN = (sys.executable, "-m", "functional.upstream.run")


def _run(classes, name_parts):
    folder = _RESULTS / classes
    if folder.exists():
        shutil.rmtree(folder)
    subprocess.run([*_SEAL, *_RUN, classes, folder, *name_parts], check=True)
    return json.loads((folder / "statuses.json").read_text())


def main(name_parts):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        stock, ours = pool.map(_run, ("stock", "ours"), [name_parts] * 2)
    if not stock:
        return f"no test's name contains any of {name_parts}"
    for classes, statuses in (("stock", stock), ("ours", ours)):
        passed = list(statuses.values()).count(verdict.PASSED)
        print(f"{classes}: {passed} of {len(statuses)} passed")
    print(f"Each test's log and traceback is under {_RESULTS}")
    exceptions = {
        test: reason
        for test, reason in verdict.EXCEPTIONS.items()
        if test in stock or not name_parts
    }
    objections = verdict.objections(stock, ours, exceptions)
    for test, objection in objections.items():
        print(f"{test}: {objection}")
    return 1 if objections else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
