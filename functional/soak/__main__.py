"""Random API changes and injected faults, under steady traffic, on a private stack."""

import argparse
import secrets
import sys
import time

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
    parser.add_argument("--seed", type=int, help="default: a new one")
    parser.add_argument(
        "--minutes", type=positive, default=45, help="fail after this; default: 45"
    )
    return parser.parse_args()


def report(soak, seconds):
    print(f"\n{soak.changes.total()} changes and {soak.faults.total()} faults", end=" ")
    print(f"in {seconds:.0f} s; the kernel matches the API")
    for name, count in soak.faults.most_common():
        print(f"{count:6} x {name}")
    print(f"{soak.traffic.sent:,} datagrams sent on untouched paths")
    for moment, usages in (("Halfway", soak.before), ("At the end", soak.after)):
        for (name, _pid), usage in usages.items():
            figures = ", ".join(f"{n} {unit}" for unit, n in usage._asdict().items())
            print(f"{moment}, the {name} had {figures}")


def main():
    arguments = parse_arguments()
    seed = secrets.randbelow(10**6) if arguments.seed is None else arguments.seed
    sys.stdout.reconfigure(line_buffering=True)
    print(f"Seed {seed}. Starting a private Neutron stack")
    shared, site = deployment.deployment(), tenant.tenant()
    shared.stack.l3_agent.environment |= AGENT_ENVIRONMENT
    tenant_base.restart_and_sync(tenant_base.TenantTestCase.extensions, AGENT_SETTINGS)
    soak = Soak(shared, site, seed)
    began = time.monotonic()
    try:
        failures = soak.run(arguments.changes, arguments.faults, arguments.minutes * 60)
    except Exception:
        # The log ends with the sandbox.
        print(shared.stack.l3_agent.log_tail(200), file=sys.stderr)
        raise
    report(soak, time.monotonic() - began)
    for failure in failures:
        print(f"FAILED: {failure}")
    print(f"Seed {seed} {'failed' if failures else 'passed: nothing lost or leaked'}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
