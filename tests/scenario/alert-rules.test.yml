# For `promtool test rules`. Each alert is seen quiet first, and then firing.
rule_files: [../../etc/prometheus/ovn-lb-agent.rules.yml]
evaluation_interval: 1m
tests:
  - name: a failover is no alert, and the loss of both agents is
    interval: 1m
    input_series:
      - {series: 'up{job="ovn-lb-agent", instance="a"}', values: 1x4 0x15}
      - {series: 'up{job="ovn-lb-agent", instance="b"}', values: 1x9 0x10}
      - {series: 'up{job="other", instance="a"}', values: 0x20}
      - {series: 'ovn_lb_agent_active{job="ovn-lb-agent", instance="a"}', values: 1x4 stale}
      - {series: 'ovn_lb_agent_active{job="ovn-lb-agent", instance="b"}', values: 0x5 1x3 stale}
    alert_rule_test:
      - {eval_time: 6m, alertname: OvnLbNoActiveAgent}
      - {eval_time: 6m, alertname: OvnLbAgentDown}
      - eval_time: 8m
        alertname: OvnLbAgentDown
        exp_alerts:
          - exp_labels: {severity: warning, job: ovn-lb-agent, instance: a}
            exp_annotations: {summary: The agent at a cannot be scraped.}
      - eval_time: 12m
        alertname: OvnLbNoActiveAgent
        exp_alerts:
          - exp_labels: {severity: critical, job: ovn-lb-agent}
            exp_annotations:
              summary: No agent is active, so changes to load balancers stay PENDING.

  - name: another cloud's active agent does not hide that this one has only a standby
    interval: 1m
    input_series:
      - {series: 'up{job="ovn-lb-agent-east", instance="a"}', values: 1x5}
      - {series: 'up{job="ovn-lb-agent-west", instance="b"}', values: 1x5}
      - {series: 'ovn_lb_agent_active{job="ovn-lb-agent-east", instance="a"}', values: 1x5}
      - {series: 'ovn_lb_agent_active{job="ovn-lb-agent-west", instance="b"}', values: 0x5}
    alert_rule_test:
      - eval_time: 2m
        alertname: OvnLbNoActiveAgent
        exp_alerts:
          - exp_labels: {severity: critical, job: ovn-lb-agent-west}
            exp_annotations:
              summary: No agent is active, so changes to load balancers stay PENDING.

  - name: discovery that lists no agent any more is no silence
    interval: 1m
    input_series:
      - {series: 'up{job="ovn-lb-agent", instance="a"}', values: 1x2 stale}
      - {series: 'ovn_lb_agent_active{job="ovn-lb-agent", instance="a"}', values: 1x2 stale}
    alert_rule_test:
      - {eval_time: 2m, alertname: OvnLbNoActiveAgent}
      - eval_time: 5m
        alertname: OvnLbNoActiveAgent
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No agent is active, so changes to load balancers stay PENDING.

  - name: a thread that has died alerts at once
    interval: 1m
    input_series:
      - {series: 'ovn_lb_agent_dead_threads{job="j", instance="a"}', values: 0 0 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: OvnLbAgentBroken}
      - eval_time: 2m
        alertname: OvnLbAgentBroken
        exp_alerts:
          - exp_labels: {severity: critical, job: j, instance: a}
            exp_annotations: {summary: A thread of the agent at a has died.}

  - name: what both agents see alerts once, and a blip not at all
    interval: 1m
    input_series:
      - {series: 'ovn_lb_agent_oldest_request_age_seconds{job="j", instance="a"}', values: 0 70 0 0+60x9}
      - {series: 'ovn_lb_agent_oldest_request_age_seconds{job="j", instance="b"}', values: 0 70 0 0+60x9}
      - {series: 'ovn_lb_agent_northd_lag_seconds{job="j", instance="a"}', values: 0 40 0 0+60x9}
      - {series: 'ovn_lb_agent_northd_lag_seconds{job="j", instance="b"}', values: 0 40 0 0+60x9}
      - {series: 'ovn_lb_agent_dead_chassis{job="j", instance="a"}', values: 0 1 0 2x9}
      - {series: 'ovn_lb_agent_dead_chassis{job="j", instance="b"}', values: 0 1 0 2x9}
      - {series: 'ovn_lb_agent_connection_up{job="j", instance="a", service="neutron"}', values: 1 0 1 0x9}
      - {series: 'ovn_lb_agent_connection_up{job="j", instance="b", service="neutron"}', values: 1x12}
    alert_rule_test:
      - {eval_time: 1m, alertname: OvnLbRequestStuck}
      - {eval_time: 1m, alertname: OvnLbNorthdLagging}
      - {eval_time: 1m, alertname: OvnLbDeadChassis}
      - {eval_time: 1m, alertname: OvnLbConnectionDown}
      - eval_time: 6m
        alertname: OvnLbRequestStuck
        exp_alerts:
          - exp_labels: {severity: critical, job: j}
            exp_annotations: {summary: A load balancer has been PENDING for 3m 0s.}
      - eval_time: 6m
        alertname: OvnLbNorthdLagging
        exp_alerts:
          - exp_labels: {severity: critical, job: j}
            exp_annotations: {summary: ovn-northd has passed nothing on for 3m 0s.}
      - eval_time: 6m
        alertname: OvnLbDeadChassis
        exp_alerts:
          - exp_labels: {severity: warning, job: j}
            exp_annotations: {summary: Monitored members on 2 dead chassis get no traffic.}
      - eval_time: 6m
        alertname: OvnLbConnectionDown
        exp_alerts:
          - exp_labels: {severity: warning, job: j, instance: a, service: neutron}
            exp_annotations: {summary: The agent at a cannot use neutron.}

  - name: one failure alerts for a quarter of an hour, and conflicts never do
    interval: 1m
    input_series:
      - {series: 'ovn_lb_agent_requests_total{job="j", result="done"}', values: 0+9x30}
      - {series: 'ovn_lb_agent_requests_total{job="j", result="error"}', values: 0x5 1x25}
      - {series: 'ovn_lb_agent_errors_total{job="j", cause="conflict"}', values: 0+9x30}
      - {series: 'ovn_lb_agent_errors_total{job="j", cause="unexpected"}', values: 0x5 1x25}
    alert_rule_test:
      - {eval_time: 5m, alertname: OvnLbRequestsFailing}
      - {eval_time: 5m, alertname: OvnLbUnusualErrors}
      - eval_time: 7m
        alertname: OvnLbRequestsFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: j}
            exp_annotations: {summary: A request has ended in ERROR in the last 15 minutes.}
      - eval_time: 7m
        alertname: OvnLbUnusualErrors
        exp_alerts:
          - exp_labels: {severity: warning, job: j, cause: unexpected}
            exp_annotations:
              summary: The agent has met an error that waiting will not mend (unexpected).
      - {eval_time: 25m, alertname: OvnLbRequestsFailing}
      - {eval_time: 25m, alertname: OvnLbUnusualErrors}

  - name: the queue of an agent that starts is no backlog
    interval: 1m
    input_series:
      - {series: 'ovn_lb_agent_queue_depth{job="j"}', values: 5000 2000 0x3 300x15}
      - {series: 'ovn_lb_agent_queue_failing{job="j"}', values: 9 9 0x3 2x15}
    alert_rule_test:
      - {eval_time: 12m, alertname: OvnLbQueueBacklog}
      - {eval_time: 12m, alertname: OvnLbReconcilesFailing}
      - eval_time: 17m
        alertname: OvnLbQueueBacklog
        exp_alerts:
          - exp_labels: {severity: warning, job: j}
            exp_annotations: {summary: The agent is 300 load balancers behind.}
      - eval_time: 17m
        alertname: OvnLbReconcilesFailing
        exp_alerts:
          - exp_labels: {severity: warning, job: j}
            exp_annotations: {summary: The agent keeps failing to bring 2 load balancers up to date.}

  - name: members must be many, and a large share
    interval: 1m
    input_series:
      - {series: 'ovn_lb_agent_members{job="few", status="ERROR"}', values: 9x9}
      - {series: 'ovn_lb_agent_members{job="few", status="ONLINE"}', values: 0x9}
      - {series: 'ovn_lb_agent_members{job="small share", status="ERROR"}', values: 100x9}
      - {series: 'ovn_lb_agent_members{job="small share", status="ONLINE"}', values: 300x9}
      - {series: 'ovn_lb_agent_members{job="j", status="ERROR"}', values: 101x9}
      - {series: 'ovn_lb_agent_members{job="j", status="ONLINE"}', values: 300x9}
    alert_rule_test:
      - {eval_time: 4m, alertname: OvnLbManyMembersDown}
      - eval_time: 6m
        alertname: OvnLbManyMembersDown
        exp_alerts:
          - exp_labels: {severity: warning, job: j}
            exp_annotations: {summary: Over a quarter of all probed members are down (101).}

  - name: a node that is down counts unless it is drained
    interval: 1m
    input_series:
      - {series: 'ovn_lb_agent_nodes{job="drained", state="drained"}', values: 1x5}
      - {series: 'ovn_lb_agent_nodes{job="j", state="down"}', values: 2x5}
      - {series: 'ovn_lb_agent_health_monitors{job="j", status="ERROR"}', values: 7x5}
    alert_rule_test:
      - {eval_time: 1m, alertname: OvnLbNodeDown}
      - {eval_time: 1m, alertname: OvnLbMembersUnchecked}
      - eval_time: 3m
        alertname: OvnLbNodeDown
        exp_alerts:
          - exp_labels: {severity: warning, job: j}
            exp_annotations: {summary: Some nodes (2) do not poll the active agent.}
      - eval_time: 3m
        alertname: OvnLbMembersUnchecked
        exp_alerts:
          - exp_labels: {severity: warning, job: j}
            exp_annotations: {summary: Some health monitors (7) have no node that runs their checks.}
