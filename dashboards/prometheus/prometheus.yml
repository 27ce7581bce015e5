global:
  # A handover can be over in seconds, and a slower scrape would not see it.
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  # One job for each cluster, with a name that starts with "ringway".
  - job_name: ringway
    static_configs:
      # Each node's internal listener.
      - targets: ["127.0.0.1:9001", "127.0.0.1:9002"]
