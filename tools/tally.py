"""Run a check or a test suite for tox, and add its counts to .test-results/tally.

    tally.py check COMMAND...
    tally.py suite FOLDER [STESTR_ARGUMENT...]
    tally.py sealed-suite FOLDER [STESTR_ARGUMENT...]

A skipped test counts as failed, and so does a suite that cannot run.
"""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

import subunit
import testtools

RESULTS = Path(".test-results")
TRACEBACK_LINES = 8
SEAL = [sys.executable, "-m", "functional.sandbox.seal"]


def check(*command):
    return (1, 0) if subprocess.call(command) == 0 else (0, 1)


def suite(folder, *arguments, wrapper=()):
    repository = Path(tempfile.mkdtemp(prefix=f"{Path(folder).name}-", dir=RESULTS))
    stestr = ["stestr", "--repo-url", repository, "--test-path", folder]
    exit_code = subprocess.call([*wrapper, *stestr, "run", *arguments])
    tests = []
    if (repository / ".stestr/0").exists():
        last = [*stestr, "last", "--subunit"]
        tests = read_tests(subprocess.check_output(last))
    failed = [test for test in tests if test["status"] != "success"]
    for test in failed:
        print(f"did not pass ({test['status']}): {test['id']}")
        # A log that is cut to its end must still say why.
        if traceback := test["details"].get("traceback"):
            print(*traceback.as_text().splitlines()[-TRACEBACK_LINES:], sep="\n")
    return len(tests) - len(failed), len(failed) or int(exit_code != 0)


def sealed_suite(folder, *arguments):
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
    RESULTS.mkdir(exist_ok=True)
    run = {"check": check, "suite": suite, "sealed-suite": sealed_suite}[kind]
    passed, failed = run(*arguments)
    with (RESULTS / "tally").open("a") as tally:
        print(passed, failed, *arguments, file=tally)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
