# For `promtool test rules`.
rule_files: [../../swarm/proxy/alerts.yml]
tests:
  - name: a first burst, in series that it creates, or that stood at zero
    interval: 1m
    input_series:
      - { series: 'swarm_proxy_delivered_total{model="new", outcome="bad_reply"}', values: _x40 5x60 }
      - { series: 'swarm_proxy_delivered_total{model="known", outcome="bad_reply"}', values: 0x39 3x60 }
    alert_rule_test:
      - { eval_time: 39m, alertname: SwarmRepliesFailing }
      - eval_time: 46m
        alertname: SwarmRepliesFailing
        exp_alerts:
          - exp_labels: { model: new, severity: warning }
            exp_annotations:
              summary: Clients of new are delivered a bad reply for over 1% of their requests.
              description: &advice The proxy's page at /swarm/ shows the causes and the latest failures.
          - exp_labels: { model: known, severity: warning }
            exp_annotations:
              summary: Clients of known are delivered a bad reply for over 1% of their requests.
              description: *advice
      - { eval_time: 80m, alertname: SwarmRepliesFailing }
  - name: cures, errors, hang-ups, two failures and a low rate are quiet
    interval: 1m
    input_series:
      - { series: 'swarm_proxy_delivered_total{model="a", outcome="cured"}', values: 0+9x60 }
      - { series: 'swarm_proxy_delivered_total{model="a", outcome="error"}', values: 0+9x60 }
      - { series: 'swarm_proxy_delivered_total{model="a", outcome="hang_up"}', values: 0+9x60 }
      - { series: 'swarm_proxy_delivered_total{model="b", outcome="bad_reply"}', values: 0x39 2x20 }
      - { series: 'swarm_proxy_delivered_total{model="c", outcome="bad_reply"}', values: 0+1x60 }
      - { series: 'swarm_proxy_delivered_total{model="c", outcome="healthy"}', values: 0+200x60 }
    alert_rule_test:
      - { eval_time: 50m, alertname: SwarmRepliesFailing }
  - name: a server that is down
    interval: 1m
    input_series:
      - { series: 'swarm_proxy_upstream_up{upstream="http://a"}', values: 1x5 0x5 }
    alert_rule_test:
      - eval_time: 9m
        alertname: SwarmUpstreamDown
        exp_alerts:
          - exp_labels: { upstream: "http://a", severity: critical }
            exp_annotations:
              summary: The server at http://a does not answer the proxy.
              description: Its clients are delivered errors.
