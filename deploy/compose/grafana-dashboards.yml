apiVersion: 1
providers:
  - name: ringway
    folder: ringway
    type: file
    options: { path: /etc/ringway/dashboards }
