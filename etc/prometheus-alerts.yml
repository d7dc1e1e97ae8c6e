# Example alert rules. Tune the durations to your cloud.
groups:
  - name: l3-route-agent
    rules:
      - alert: RouterAgentNotReady
        # Put the name of your scrape job here.
        expr: l3_route_agent_ready == 0 or up{job="l3-route-agent"} == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The L3 agent on {{ $labels.instance }} is down, or has not synced
      - alert: RouterOutOfSync
        expr: l3_route_agent_routers{state!="in_sync"} > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Routers on {{ $labels.instance }} are {{ $labels.state }}
          description: Run `l3-route-agent list` and `l3-route-agent check` there.
      - alert: RouterPassesFailing
        expr: increase(l3_route_agent_errors_total{kind=~"pass|payload"}[15m]) > 3
        labels:
          severity: warning
        annotations:
          summary: Router updates keep failing on {{ $labels.instance }}
      - alert: RouterDriftRecurring
        expr: increase(l3_route_agent_drift_repairs_total[15m]) > 10
        labels:
          severity: warning
        annotations:
          summary: Something keeps changing routers on {{ $labels.instance }}
          description: The agent's log names each object, after `repaired drift`.
      - alert: RouterNexthopsDying
        expr: delta(l3_route_agent_nexthops{health="down"}[5m]) > 10
        labels:
          severity: warning
        annotations:
          summary: Many nexthops have stopped answering on {{ $labels.instance }}
      - alert: RouterUpdatesSlow
        expr: >-
          histogram_quantile(0.9, sum by (instance, phase, le)
          (rate(l3_route_agent_reconcile_duration_seconds_bucket[15m]))) > 2
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.phase }} phase is slow on {{ $labels.instance }}
      - alert: RouterConntrackNearlyFull
        # Put 80% of your net.netfilter.nf_conntrack_max here.
        expr: l3_route_agent_router_conntrack_entries > 200000
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Router {{ $labels.router_id }} is running out of conntrack entries
