global:
  # The demo closes a step every two seconds. For real traffic, 15s is plenty.
  scrape_interval: 2s
  evaluation_interval: 2s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: driftchain
    # One target for each replica, so `docker compose up --scale driftchain=2` needs no change here.
    dns_sd_configs:
      - names: [driftchain]
        type: A
        port: 9464
        refresh_interval: 5s
