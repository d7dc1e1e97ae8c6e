"""One run of the tests, inside a sandbox.

python -m functional.upstream.run stock|ours RESULT_FOLDER [PART_OF_A_NAME...]
"""

import json
import sys
import time
from pathlib import Path

import testtools

from functional.upstream import adaptations, harness, selection

_MIXINS = {"stock": harness.Sandboxed, "ours": adaptations.WithExtension}


def _run_test(test, log_path):
    reports = []
    result = testtools.ExtendedToStreamDecorator(testtools.StreamToDict(reports.append))
    result.startTestRun()
    test.run(result)
    result.stopTestRun()
    (report,) = reports
    with log_path.open("wb") as log:
        for title, detail in report["details"].items():
            log.writelines([f"--- {title}\n".encode(), *detail.iter_bytes()])
    return report["status"]


def main(classes, result_folder, *name_parts):
    harness.prepare_sandbox()
    folder = Path(result_folder)
    folder.mkdir(parents=True)
    statuses = {}
    for label, case, name in selection.router_tests():
        if name_parts and not any(part in label for part in name_parts):
            continue
        test = type(case.__name__, (_MIXINS[classes], case), {})(name)
        began = time.monotonic()
        statuses[label] = _run_test(test, folder / f"{label}.log")
        seconds = time.monotonic() - began
        print(f"{classes:5} {statuses[label]:7} {seconds:4.0f} s  {label}", flush=True)
    (folder / "statuses.json").write_text(json.dumps(statuses, indent=2))


if __name__ == "__main__":
    main(*sys.argv[1:])
