apiVersion: 1
providers:
  - name: meow
    type: file
    options:
      path: /etc/grafana/dashboards
