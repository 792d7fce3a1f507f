# Alerts for the agent of ovn-lb-provider. docs/monitoring.md says what to do about each.
#
# Scrape all agents of one cloud in one job, with a name that starts with ovn-lb-agent.
groups:
  - name: ovn-lb-agent
    rules:
      - alert: OvnLbNoActiveAgent
        expr: >-
          (count by (job) (up{job=~"ovn-lb-agent.*"}) unless on (job) ovn_lb_agent_active == 1)
          or absent(up{job=~"ovn-lb-agent.*"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No agent is active, so changes to load balancers stay PENDING.

      - alert: OvnLbRequestStuck
        expr: max by (job) (ovn_lb_agent_oldest_request_age_seconds) > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A load balancer has been PENDING for {{ $value | humanizeDuration }}.

      - alert: OvnLbNorthdLagging
        expr: max by (job) (ovn_lb_agent_northd_lag_seconds) > 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: ovn-northd has passed nothing on for {{ $value | humanizeDuration }}.

      - alert: OvnLbAgentBroken
        expr: ovn_lb_agent_dead_threads > 0
        labels: {severity: critical}
        annotations:
          summary: A thread of the agent at {{ $labels.instance }} has died.

      - alert: OvnLbAgentDown
        expr: up{job=~"ovn-lb-agent.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The agent at {{ $labels.instance }} cannot be scraped.

      - alert: OvnLbConnectionDown
        expr: ovn_lb_agent_connection_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The agent at {{ $labels.instance }} cannot use {{ $labels.service }}.

      - alert: OvnLbDeadChassis
        expr: max by (job) (ovn_lb_agent_dead_chassis) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Monitored members on {{ $value }} dead chassis get no traffic.

      - alert: OvnLbRequestsFailing
        expr: sum by (job) (increase(ovn_lb_agent_requests_total{result="error"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A request has ended in ERROR in the last 15 minutes.

      - alert: OvnLbReconcilesFailing
        expr: max by (job) (ovn_lb_agent_queue_failing) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent keeps failing to bring {{ $value }} load balancers up to date.

      - alert: OvnLbQueueBacklog
        expr: max by (job) (ovn_lb_agent_queue_depth) > 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The agent is {{ $value }} load balancers behind.

      - alert: OvnLbUnusualErrors
        expr: >-
          sum by (job, cause) (increase(ovn_lb_agent_errors_total{
          cause=~"newer_record|status_rejected|transaction_rejected|unexpected"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The agent has met an error that waiting will not mend ({{ $labels.cause }}).

      - alert: OvnLbNodeDown
        expr: max by (job) (ovn_lb_agent_nodes{state="down"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Some nodes ({{ $value }}) do not poll the active agent.

      - alert: OvnLbMembersUnchecked
        expr: max by (job) (ovn_lb_agent_health_monitors{status="ERROR"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Some health monitors ({{ $value }}) have no node that runs their checks.

      # One member that is down is its owner's business. So many point to the cloud.
      - alert: OvnLbManyMembersDown
        expr: >-
          (max by (job) (ovn_lb_agent_members{status="ERROR"}) >= 10)
          > max by (job) (ovn_lb_agent_members{status="ONLINE"}) / 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over a quarter of all probed members are down ({{ $value }}).
