route:
  receiver: slack
  group_by: [alertname, job]
  group_wait: 30s
  repeat_interval: 4h

inhibit_rules:
  - source_matchers: [alertname="RingwayClusterDown"]
    target_matchers: [alertname="RingwayNodeDown"]
    equal: [job]

receivers:
  - name: slack
    slack_configs:
      # This file holds the URL of an incoming webhook, which is a secret.
      - api_url_file: /etc/prometheus/slack-webhook-url
        channel: "#ringway"
        send_resolved: true
        title: "[{{ .Status }}, {{ .CommonLabels.severity }}] {{ .CommonLabels.alertname }} in {{ .CommonLabels.job }}"
        text: |-
          {{ range .Alerts }}{{ .Annotations.summary }}
          {{ end }}Runbook: docs/runbook.md#{{ .CommonLabels.alertname | toLower }}
