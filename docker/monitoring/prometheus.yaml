scrape_configs:
  - job_name: trainer
    scrape_interval: 10s
    static_configs:
      - targets: ["trainer:9410"]
