"""Turns samples into a table, JSON and a plot. Rows map contenders to their samples."""

import importlib.metadata
import json
import math
import os
import platform
import re
import statistics
import subprocess
import textwrap
from pathlib import Path

import matplotlib.figure
import matplotlib.ticker

from benchmarks.work import PATIENCE_SECONDS

_PEERS = {"stock": "#4477aa", "OVN": "#ee7733"}
_CONTENDERS = ("ours", "stock", "stock defaults", "OVN", "floor")
_RATES = ("/s", "Gbit/s")
_CAVEATS = {
    "OVN": "OVN is not like for like. Its time is one transaction, without Neutron, "
    "until the switch has its flows. It makes no namespace or device, and is already "
    "running when we start an agent. Our flows follow an update, off the clock.",
    "floor": "The floor is ready-made netlink messages; over RPC, the server's fetch.",
}


def medians(samples):
    """A sample of None did not finish, and counts as the slowest."""
    return {
        contender: statistics.median(float("inf") if v is None else v for v in values)
        for contender, values in samples.items()
    }


def advantage(row, found, peer):
    """Above 1, we are ahead. None if either has no figure, or did not finish."""
    if not all(0 < found.get(each, 0) < math.inf for each in ("ours", peer)):
        return None
    ratio = found[peer] / found["ours"]
    return 1 / ratio if row.endswith(_RATES) else ratio


def table(rows):
    width = max(map(len, rows))
    heads = (*_CONTENDERS, *(f"vs {peer}" for peer in _PEERS), "ours / floor")
    lines = [f"{'Median':<{width}}" + "".join(f"{head:>15}" for head in heads)]
    for row, samples in rows.items():
        found = medians(samples)
        cells = [_number(found.get(each)) for each in _CONTENDERS]
        cells += (_number(advantage(row, found, peer), "x") for peer in _PEERS)
        cells.append(
            _number(advantage(row, found, "floor") and found["ours"] / found["floor"])
        )
        lines.append(
            f"{row:<{width}}" + "".join(f"{cell:>15}" for cell in cells).rstrip()
        )
    return "\n".join(lines)


def caveats(rows):
    present = {contender for samples in rows.values() for contender in samples}
    return "\n".join(
        textwrap.fill(_CAVEATS[each], 88) for each in _CAVEATS if each in present
    )


def save(rows, folder):
    folder.mkdir(parents=True, exist_ok=True)
    # JSON has no infinity.
    middles = {
        row: {c: v if math.isfinite(v) else None for c, v in medians(samples).items()}
        for row, samples in rows.items()
    }
    results = {"machine": _machine(), "medians": middles, "samples": rows}
    (folder / "results.json").write_text(json.dumps(results, indent=1))
    _plot(rows, folder / "ratios.svg")


def _machine():
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = {
        program: subprocess.check_output(
            [program, "--version"], text=True
        ).splitlines()[0]
        for program in ("ovs-vsctl", "ovn-nbctl", "/usr/sbin/nft")
    }
    return {
        "processor": next(iter(models), platform.machine()),
        "cores": os.cpu_count(),
        "kernel": platform.release(),
        "neutron": importlib.metadata.version("neutron"),
        "programs": list(versions.values()),
    }


def _number(value, unit=""):
    if value is None:
        return ""
    if value == float("inf"):
        return f"over {PATIENCE_SECONDS} s"
    return (f"{value:,.0f}" if value >= 100 else f"{value:.3g}") + unit


def _plot(rows, path):
    bars = [
        (row.rpartition(", ")[0], peer, ratio)
        for row, samples in rows.items()
        for peer in _PEERS
        if (ratio := advantage(row, medians(samples), peer))
    ]
    if not bars:
        return
    figure = matplotlib.figure.Figure((9, 1 + len(bars) / 4), layout="constrained")
    axes = figure.subplots()
    for peer, colour in _PEERS.items():
        own = {n: ratio for n, (_, whose, ratio) in enumerate(bars) if whose == peer}
        if own:
            widths = [ratio - 1 for ratio in own.values()]
            axes.barh(list(own), widths, left=1, color=colour, label=f"against {peer}")
        for position, ratio in own.items():
            axes.text(max(ratio, 1) * 1.08, position, _number(ratio, "x"), va="center")
    axes.set_yticks(range(len(bars)), [label for label, _, _ in bars])
    axes.set(
        xscale="log",
        xlabel="Times better (left of 1: we lose)",
        ylim=(len(bars) - 0.4, -0.6),
    )
    axes.set_xlim(
        min(0.5, *(r / 1.5 for _, _, r in bars)), max(r for _, _, r in bars) * 3
    )
    axes.xaxis.set_major_formatter(matplotlib.ticker.StrMethodFormatter("{x:g}"))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fixed"}):
        figure.savefig(path, metadata={"Date": None})
