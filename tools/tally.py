"""Run a check or a test suite for tox, and add its counts to .test-results/tally.

    tally.py check COMMAND...
    tally.py suite FOLDER [STESTR_ARGUMENT...]
    tally.py sealed-suite FOLDER [STESTR_ARGUMENT...]
    tally.py guest-suite NAME...

A skipped test counts as failed, and so does a suite that cannot run. Why each test
failed is added to .test-results/failures.
"""

import io
import os
import random
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import subunit
import testtools

RESULTS = Path(".test-results")
TRACEBACK_LINES = 8
LINE_LENGTH = 300
SEAL = [sys.executable, "-m", "functional.sandbox.seal"]
GUEST = [sys.executable, "-m", "functional.guest"]


def check(*command):
    return (1, 0) if subprocess.call(command) == 0 else (0, 1)


def suite(folder, *arguments, wrapper=()):
    repository = new_repository(Path(folder).name)
    stestr = ["stestr", "--repo-url", repository, "--test-path", folder]
    return count(repository, subprocess.call([*wrapper, *stestr, "run", *arguments]))


def guest_suite(*names):
    """Names are of modules, classes or tests. stestr would be slow in the guest."""
    # The guest would take minutes to compile them, and then lose the result.
    folders = [sysconfig.get_path("purelib"), "l3_route_agent", "functional", "tests"]
    subprocess.call([sys.executable, "-m", "compileall", "-qq", "-x/tests/", *folders])
    return in_order(new_repository("guest"), [*GUEST, *SEAL], names)


def in_order(repository, wrapper, names):
    """stestr itself runs tests only in the order in which it finds them."""
    command = [*wrapper, sys.executable, "-m", "subunit.run", *names]
    load = ["stestr", "--repo-url", repository, "load", "--force-init"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as runner:
        exit_code = subprocess.call([*load, "--subunit-trace"], stdin=runner.stdout)
    return count(repository, exit_code or runner.returncode)


def new_repository(name):
    return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=RESULTS))


def count(repository, exit_code):
    tests = []
    if (repository / ".stestr/0").exists():
        last = ["stestr", "--repo-url", repository, "last", "--subunit"]
        tests = read_tests(subprocess.check_output(last))
    failed = [test for test in tests if test["status"] != "success"]
    with (RESULTS / "failures").open("a") as failures:
        failures.writelines(map(describe, failed))
    return len(tests) - len(failed), len(failed) or int(exit_code != 0)


def describe(test):
    traceback = test["details"].get("traceback")
    lines = traceback.as_text().splitlines()[-TRACEBACK_LINES:] if traceback else []
    lines.append(f"did not pass ({test['status']}): {test['id']}")
    return "".join(f"{line[:LINE_LENGTH]}\n" for line in lines)


def shuffled_suite(seed, folder, *arguments):
    repository = new_repository(Path(folder).name)
    stestr = ["stestr", "--repo-url", repository, "--test-path", folder]
    subprocess.check_call([*stestr, "init"])
    names = subprocess.check_output([*stestr, "list", *arguments], text=True).split()
    random.Random(seed).shuffle(names)
    return in_order(repository, SEAL, names)


def sealed_suite(folder, *arguments):
    if seed := os.environ.get("SHUFFLE"):
        return shuffled_suite(seed, folder, *arguments)
    # A sandbox is one node: two agents in it would delete each other's routers.
    return suite(folder, "--serial", "--slowest", *arguments, wrapper=SEAL)


def read_tests(stream):
    tests = []
    collector = testtools.StreamToDict(tests.append)
    collector.startTestRun()
    subunit.ByteStreamToStreamResult(io.BytesIO(stream), "stdout").run(collector)
    collector.stopTestRun()
    return list({test["id"]: test for test in tests}.values())


def main(kind, *arguments):
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    RESULTS.mkdir(exist_ok=True)
    suites = {"suite": suite, "sealed-suite": sealed_suite, "guest-suite": guest_suite}
    passed, failed = (suites | {"check": check})[kind](*arguments)
    with (RESULTS / "tally").open("a") as tally:
        print(passed, failed, *arguments, file=tally)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
