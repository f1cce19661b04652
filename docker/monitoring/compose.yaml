# A run with Prometheus and Grafana beside it. From the folder that has cfg.yaml:
#   docker compose -f PATH/TO/compose.yaml up
# The dashboard is then at http://127.0.0.1:3000. Only that port is published.
services:
  trainer:
    image: ${IMAGE:-trainer:cuda121}
    command: [--config, cfg.yaml, --set, "monitor.prometheus=0.0.0.0:9410"]
    volumes: ["${PWD}:/workspace"]
    shm_size: 1g
    stop_grace_period: 30s
    deploy: # leave this out on a machine without a GPU
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]
  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - prometheus:/prometheus
  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboard.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/trainer.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboard.json:ro
volumes:
  prometheus:
