"""The shipped alerts and dashboard, through Prometheus's own promtool."""

import json
import subprocess
from pathlib import Path

import fixtures
import testtools
import yaml

ETC = Path(__file__).parents[1] / "etc"
ALERTS = ETC / "prometheus-alerts.yml"
ROUTER = 'router_id="r", project_id="p"'
STEADY, RISING = "1x30", "0+20x30"


def series(name, labels="", values=STEADY):
    name = name if name == "up" else f"l3_route_agent_{name}"
    return {"series": f'{name}{{instance="n", {labels}}}', "values": values}


def degraded(owner, cause, router=ROUTER):
    return series("router_degraded", f'{router}, owner="{owner}", cause="{cause}"')


HEALTHY = [
    series("up", 'job="l3-route-agent"'),
    series("ready"),
    series("node_condition", 'condition="broker_lost"', "0x30"),
    series("routers", 'state="in_sync"'),
    series("routers", 'state="failing"', "0x30"),
    series("router_paused_seconds", ROUTER, "0+60x30"),
    series("router_drained_seconds", ROUTER, "7200+60x30"),
    series("router_conntrack_entries", ROUTER, "700x30"),
    series("conntrack_entries_limit", values="1000x30"),
    series("nat_log_dropped_total", values="5x30"),
    # These page nobody.
    series("router_notices", f'{ROUTER}, owner="tenant", cause="vm_silent"'),
    series("router_notices", f'{ROUTER}, owner="tenant", cause="route_pending"'),
    # A port that the L2 agent wired late.
    degraded("operator", "port_unwired") | {"values": "_x19 1 stale"},
]
SLOW = [
    series("reconcile_duration_seconds_bucket", f'phase="nat", le="{le}"', values)
    for le, values in (("2.5", "0x30"), ("10", RISING), ("+Inf", RISING))
]
# Each with the one alert that it sets off, and that one's severity.
CASES = [
    ([series("up", 'job="l3-route-agent"', "0x30")], "AgentStopped", "critical"),
    ([series("ready", values="0x30")], "AgentNotReady", "critical"),
    *(
        (
            [degraded("operator", cause, f'router_id="{n}"') for n in range(3)],
            "Degraded",
            "critical",
        )
        for cause in ("upstream_silent", "wrong_vlan", "address_claimed")
    ),
    ([degraded("tenant", "no_live_nexthop")], "DegradedByTenant", "info"),
    *(
        ([series("node_condition", f'condition="{each}"')], "NodeInTrouble", "critical")
        for each in (
            "broker_lost",
            "conntrack_full",
            "neighbours_full",
            "state_folder_full",
        )
    ),
    (
        [series("router_paused_seconds", ROUTER, "3000+60x30")],
        "PauseForgotten",
        "warning",
    ),
    (
        [series("router_drained_seconds", ROUTER, "90000x30")],
        "DrainForgotten",
        "warning",
    ),
    ([series("routers", 'state="failing"')], "OutOfSync", "critical"),
    ([series("errors_total", 'kind="pass"', RISING)], "PassesFailing", "warning"),
    ([series("drift_repairs_total", values=RISING)], "DriftRecurring", "warning"),
    ([series("nexthops", 'health="down"', RISING)], "NexthopsDying", "warning"),
    (SLOW, "UpdatesSlow", "warning"),
    (
        [
            series("router_conntrack_entries", ROUTER, "900x30"),
            series("conntrack_entries_limit", values="1000x30"),
        ],
        "ConntrackNearlyFull",
        "warning",
    ),
    ([series("nat_log_dropped_total", values=RISING)], "NatLogDropping", "warning"),
]


def case(inputs, *firing):
    samples = [
        {"labels": f'{{alertname="Router{name}", severity="{severity}"}}', "value": 1}
        for name, severity in firing
    ]
    query = 'count by (alertname, severity) (ALERTS{alertstate="firing"})'
    check = {"expr": query, "eval_time": "20m", "exp_samples": samples}
    return {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}


class AlertsTest(testtools.TestCase):
    def promtool(self, *words, content):
        file = Path(self.useFixture(fixtures.TempDir()).path, "input.yml")
        file.write_text(yaml.safe_dump(content))
        result = subprocess.run(
            ["promtool", *words, file], capture_output=True, text=True
        )
        self.assertEqual(0, result.returncode, result.stdout + result.stderr)

    def test_each_fires_alone_for_its_cause_and_none_for_a_healthy_node(self):
        (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
        self.assertEqual(
            {rule["alert"] for rule in group["rules"]},
            {f"Router{name}" for _, name, _ in CASES},
        )
        tests = [case(HEALTHY), *(case(inputs, alert) for inputs, *alert in CASES)]
        self.promtool(
            "test", "rules", content={"rule_files": [str(ALERTS)], "tests": tests}
        )

    def test_the_dashboards_queries_parse(self):
        panels = json.loads((ETC / "grafana-dashboard.json").read_text())["panels"]
        rules = [
            {
                "record": f"panel{panel['id']}",
                "expr": t["expr"].replace("$__rate_interval", "5m"),
            }
            for panel in panels
            for t in panel["targets"]
        ]
        self.promtool(
            "check", "rules", content={"groups": [{"name": "all", "rules": rules}]}
        )
