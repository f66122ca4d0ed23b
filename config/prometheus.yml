# A whole configuration for a Prometheus beside the relay. In an existing one, add the job and the rules.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: pombo-push
    static_configs:
      - targets: ["127.0.0.1:8000"]
