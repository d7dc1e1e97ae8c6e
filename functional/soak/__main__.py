"""Random API changes and injected faults, under steady traffic, on a private stack."""

import argparse
import contextlib
import secrets
import sys
import time

from functional.soak.cluster import ClusterSoak
from functional.soak.soak import Soak
from functional.soak.usage import AGENT_ENVIRONMENT, AGENT_SETTINGS
from functional.stack import deployment, tenant, tenant_base


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments():
    parser = argparse.ArgumentParser(prog="tools/soak", description=__doc__)
    parser.add_argument("--changes", type=positive, default=500, help="default: 500")
    parser.add_argument("--faults", type=positive, default=50, help="default: 50")
    parser.add_argument(
        "--cluster",
        action="store_true",
        help="every kind of router on four nodes, where --changes has no effect",
    )
    parser.add_argument("--seed", type=int, help="default: a new one")
    parser.add_argument(
        "--minutes", type=positive, default=120, help="fail after this; default: 120"
    )
    return parser.parse_args()


def report(soak, seconds, sent):
    print(f"\n{soak.changes.total()} changes and {soak.faults.total()} faults", end=" ")
    print(f"in {seconds:.0f} s; the kernel matches the API")
    for name, count in soak.faults.most_common():
        print(f"{count:6} x {name}")
    print(f"{sent:,} datagrams sent on untouched paths")


@contextlib.contextmanager
def showing_logs(*machines):
    """They end with the sandbox."""
    try:
        yield
    except Exception:
        for each in machines:
            print(each.l3_agent.log_tail(200), file=sys.stderr)
        raise


def on_one_node(arguments, seed):
    shared, site = deployment.deployment(), tenant.tenant()
    shared.stack.l3_agent.environment |= AGENT_ENVIRONMENT
    tenant_base.restart_and_sync(tenant_base.TenantTestCase.extensions, AGENT_SETTINGS)
    soak = Soak(shared, site, seed)
    began = time.monotonic()
    with showing_logs(shared.stack):
        failures = soak.run(arguments.changes, arguments.faults, arguments.minutes * 60)
    report(soak, time.monotonic() - began, soak.traffic.sent)
    for moment, usages in (("Halfway", soak.before), ("At the end", soak.after)):
        for (name, _pid), usage in usages.items():
            figures = ", ".join(f"{n} {unit}" for unit, n in usage._asdict().items())
            print(f"{moment}, the {name} had {figures}")
    return failures


def on_a_cluster(arguments, seed):
    soak = ClusterSoak(seed)
    began = time.monotonic()
    with showing_logs(*soak.cluster.nodes.values()):
        failures = soak.run(arguments.faults, arguments.minutes * 60)
    report(soak, time.monotonic() - began, soak.sent)
    for name, count in soak.lost.most_common():
        print(f"{count:6} lost on {name}")
    return failures


def main():
    arguments = parse_arguments()
    seed = secrets.randbelow(10**6) if arguments.seed is None else arguments.seed
    sys.stdout.reconfigure(line_buffering=True)
    print(f"Seed {seed}. Starting a private Neutron stack")
    failures = (on_a_cluster if arguments.cluster else on_one_node)(arguments, seed)
    for failure in failures:
        print(f"FAILED: {failure}")
    print(f"Seed {seed} {'failed' if failures else 'passed'}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
