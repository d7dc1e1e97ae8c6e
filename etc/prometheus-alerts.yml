# Alert rules. Tune the durations to your cloud, and page only for `critical`.
groups:
  - name: l3-route-agent
    rules:
      - alert: RouterAgentStopped
        # Put the name of your scrape job here.
        expr: up{job="l3-route-agent"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The L3 agent on {{ $labels.instance }} is stopped, or frozen
      - alert: RouterAgentNotReady
        expr: l3_route_agent_ready == 0
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: The L3 agent on {{ $labels.instance }} has not synced
      - alert: RouterDegraded
        # One alert for a node and a cause, since 500 routers may share an upstream.
        expr: count by (instance, cause) (l3_route_agent_router_degraded{owner="operator"})
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has routers with {{ $labels.cause }}: {{ $value }}"
          description: Run `l3-route-agent health` there.
      - alert: RouterDegradedByTenant
        # For a report or a ticket. It should page nobody.
        expr: l3_route_agent_router_degraded{owner="tenant"} > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: Router {{ $labels.router_id }} has {{ $labels.cause }}
      - alert: RouterNodeInTrouble
        # The broker, the server, the kernel's tables or the state folder.
        expr: l3_route_agent_node_condition == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has {{ $labels.condition }}"
          description: Run `l3-route-agent health` there.
      - alert: RouterPauseForgotten
        expr: l3_route_agent_router_paused_seconds > 3600
        labels:
          severity: warning
        annotations:
          summary: Repair of router {{ $labels.router_id }} has been paused for over an hour
      - alert: RouterDrainForgotten
        expr: max by (instance, job) (l3_route_agent_router_drained_seconds) > 86400
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has been drained for over a day"
          description: Run `l3-route-agent undrain` there.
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
        expr: >-
          l3_route_agent_router_conntrack_entries
          > on (instance) group_left 0.8 * l3_route_agent_conntrack_entries_limit
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Router {{ $labels.router_id }} is running out of conntrack entries
      - alert: RouterNatLogDropping
        expr: increase(l3_route_agent_nat_log_dropped_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: The NAT log on {{ $labels.instance }} is missing connections
