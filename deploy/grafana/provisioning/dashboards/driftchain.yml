apiVersion: 1
providers:
  - name: driftchain
    type: file
    options:
      path: /etc/grafana/dashboards
