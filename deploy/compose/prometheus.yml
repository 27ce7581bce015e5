global:
  scrape_interval: 5s
  evaluation_interval: 15s
rule_files:
  - /etc/prometheus/alerts.yml
scrape_configs:
  - job_name: ringway
    static_configs:
      - targets: ["node-1:9000", "node-2:9000"]
