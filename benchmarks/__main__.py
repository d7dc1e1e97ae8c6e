"""Runs the benchmarks, each in a sandbox of its own."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import report, work

_STARTED = time.monotonic()
# A new process for each sample, in turns, so that a busy moment falls on no one alone.
_IN_TURNS = {
    "updates": (
        ("updates", "ours"),
        ("updates", "stock"),
        ("updates", "stock defaults"),
        ("building", "ours", work.FEW_ROUTERS),
        ("building", "stock", work.FEW_ROUTERS),
        ("queueing", "ours"),
        ("queueing", "stock"),
        ("ovn",),
        ("floor",),
    ),
    "kinds": (("kinds", "ours"), ("kinds", "stock")),
    "forwards": (("forwards", "ours"), ("forwards", "stock")),
    "limits": (("limits", "ours"), ("limits", "stock")),
    "scale": (
        *(
            ("building", "ours", count, kind, "restart")
            for kind in ("legacy", "distributed")
            for count in (50, 500)
        ),
        ("allocation",),
    ),
    "breakdown": (("breakdown",), ("shares",)),
}
# These take long to set up, and run all their contenders in one sandbox.
_WHOLE = ("traffic", "fleet", "rpc", "first_packet", "idling", "nat_log", "handback")
# By the number of HA routers.
_HA = {"vrrp": 1, "vrrp_100": 100}
_OURS_ALONE = ("failover", "watching", "gateway")
# Not every kernel has tc's police action.
_ON_DEBIANS_KERNEL = ("limits",)
_DEFAULT = (
    "updates",
    "rpc",
    "fleet",
    "kinds",
    "forwards",
    "traffic",
    "scale",
    "breakdown",
)


def measure(module, *arguments):
    elapsed = time.monotonic() - _STARTED
    words = [f"benchmarks.{module}", *map(str, arguments)]
    print(f"[{elapsed:5.0f} s] {' '.join(words)}", file=sys.stderr, flush=True)
    sealed = [sys.executable, "-m", "functional.sandbox.seal", sys.executable, "-m"]
    if module in _ON_DEBIANS_KERNEL:
        sealed = [sys.executable, "-m", "functional.guest", *sealed]
    result = subprocess.run(sealed + words, check=True, stdout=subprocess.PIPE)
    return json.loads(result.stdout)


def run_suite(suite, options):
    """Yields samples: a row, a contender, and a value."""
    if suite in _IN_TURNS:
        for _ in range(options.runs):
            for job in _IN_TURNS[suite]:
                yield from measure(*job)
    elif suite in _HA:
        yield from measure("vrrp", _HA[suite], options.runs)
    elif suite in _WHOLE:
        yield from measure(suite, options.runs)
    else:
        arguments = [options.iptables] if suite == "watching" else []
        for row, value in measure(suite, *arguments).items():
            yield row, "ours", value


def main():
    parser = argparse.ArgumentParser(prog="tools/benchmark", description=__doc__)
    every = (*_IN_TURNS, *_WHOLE, *_HA, *_OURS_ALONE)
    parser.add_argument(
        "suites",
        nargs="*",
        metavar="suite",
        help=f"any of {', '.join(every)} (default: {', '.join(_DEFAULT)})",
    )
    parser.add_argument("--runs", type=int, default=3, help="default: 3")
    parser.add_argument(
        "--iptables", choices=("nft", "legacy"), default="nft", help="for watching"
    )
    parser.add_argument(
        "--output",
        type=Path,
        default=Path("benchmark-results"),
        help="the folder for results.json and ratios.svg (default: %(default)s)",
    )
    options = parser.parse_args()
    if unknown := set(options.suites).difference(every):
        parser.error(f"no suite is named {min(unknown)}")
    rows = {}
    for suite in options.suites or _DEFAULT:
        for row, contender, value in run_suite(suite, options):
            rows.setdefault(row, {}).setdefault(contender, []).append(value)
        # After each, so that a later failure loses nothing.
        report.save(rows, options.output)
    print(report.table(rows))
    print(report.caveats(rows))
    print(f"The samples and the plot are in {options.output}", file=sys.stderr)


if __name__ == "__main__":
    main()
