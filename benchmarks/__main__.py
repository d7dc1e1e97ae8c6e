"""Runs the benchmarks, each contender in a sandbox of its own."""

import argparse
import json
import statistics
import subprocess
import sys


def measure(module, *arguments):
    sealed = [sys.executable, "-m", "functional.sandbox.seal", sys.executable]
    command = [*sealed, "-m", f"benchmarks.{module}", *map(str, arguments)]
    return json.loads(
        subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    )


def progress(text):
    print(text, file=sys.stderr, flush=True)


def updates(options):
    samples = {"stock": [], "ours": []}
    for run in range(1, options.runs + 1):
        # In turns, so that a busy moment does not fall on one contender alone.
        for contender, results in samples.items():
            progress(f"Run {run} of {options.runs}: {contender}")
            results.append(measure("updates", contender))
    print(f"{'Median, payload to kernel':<30}{'stock':>12}{'ours':>12}{'ratio':>9}")
    for work in samples["ours"][0]:
        stock, ours = (
            statistics.median(result[work] for result in results)
            for results in samples.values()
        )
        print(f"{work:<30}{stock:>10.4f} s{ours:>10.4f} s{stock / ours:>8.1f}x")


def print_figures(figures):
    for name, value in figures.items():
        print(f"{name:<58}{value:>8.2f}")


def watching(options):
    count = options.routers or 250
    progress(f"Building {count} routers, and leaving them idle")
    print_figures(measure("watching", count, options.iptables))


def failover(_options):
    progress("Killing nexthops under 10,000 routes, then probing 1,000 nexthops")
    print_figures(measure("failover"))


def gateway(options):
    count = options.routers or 200
    progress(f"Moving an uplink, then sending ARP requests toward {count} routers")
    print_figures(measure("gateway", count))


def main():
    suites = {each.__name__: each for each in (updates, watching, failover, gateway)}
    parser = argparse.ArgumentParser(prog="tools/benchmark", description=__doc__)
    parser.add_argument("suite", nargs="?", choices=suites, default="updates")
    parser.add_argument("--runs", type=int, default=3, help="for updates")
    parser.add_argument(
        "--routers", type=int, help="for watching (250) and gateway (200)"
    )
    parser.add_argument(
        "--iptables", choices=("nft", "legacy"), default="nft", help="for watching"
    )
    options = parser.parse_args()
    suites[options.suite](options)


if __name__ == "__main__":
    main()
