# Prometheus alert rules for `swarm proxy`. Name this file under `rule_files`, and scrape /swarm/metrics.
groups:
  - name: swarm-proxy
    rules:
      # increase() would overlook what a series had counted before its first scrape.
      - record: swarm:delivered:increase30m
        expr: |
          sum by (model, outcome) (
            (swarm_proxy_delivered_total unless swarm_proxy_delivered_total offset 30m)
            or increase(swarm_proxy_delivered_total[30m])
          )
      - alert: SwarmRepliesFailing
        # Errors and cut replies are left out, since they say nothing of the model or the parser.
        expr: |
          sum by (model) (swarm:delivered:increase30m{outcome="bad_reply"}) > 2.5
          and
          sum by (model) (swarm:delivered:increase30m{outcome="bad_reply"})
            / sum by (model) (swarm:delivered:increase30m{outcome!~"error|hang_up"}) > 0.01
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Clients of {{ $labels.model }} are delivered a bad reply for over 1% of their requests.
          description: The proxy's page at /swarm/ shows the causes and the latest failures.
      - alert: SwarmUpstreamDown
        expr: swarm_proxy_upstream_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The server at {{ $labels.upstream }} does not answer the proxy.
          description: Its clients are delivered errors.
      - alert: SwarmProxyLosesReplies
        expr: |
          increase(swarm_proxy_attempts_not_recorded_total[10m]) > 0
          or increase(swarm_proxy_attempts_vanished_total[10m]) > 0
          or increase(swarm_proxy_replies_not_judged_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: The proxy at {{ $labels.instance }} cannot record or judge some of the server's replies.
          description: Traffic goes on. The proxy's log gives the reason, such as a full disk.
