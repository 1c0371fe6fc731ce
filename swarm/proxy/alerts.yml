# Prometheus alert rules for `swarm proxy`. Name this file under `rule_files`, and scrape /swarm/metrics.
groups:
  - name: swarm-proxy
    rules:
      - alert: SwarmRepliesFailing
        # Errors and cut replies are left out, since they say nothing of the model or the parser.
        expr: |
          sum by (model) (increase(swarm_proxy_replies_total{symptom!~"ok|http_error|cut", recovered="false"}[30m]))
            > 2
          and
          sum by (model) (increase(swarm_proxy_replies_total{symptom!~"ok|http_error|cut", recovered="false"}[30m]))
            / sum by (model) (increase(swarm_proxy_replies_total{symptom!~"http_error|cut"}[30m]))
            > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Over 1% of the replies of {{ $labels.model }} fail and are not repaired.
          description: The proxy's page at /swarm/ shows the causes and the latest failures.
      - alert: SwarmProxyLosesReplies
        expr: |
          increase(swarm_proxy_attempts_not_recorded_total[10m]) > 0
          or increase(swarm_proxy_replies_not_judged_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: The proxy at {{ $labels.instance }} cannot record or judge some replies.
          description: Traffic goes on. The proxy's log gives the reason, such as a full disk.
