# A whole cluster on one host, with its ports on loopback. See docs/deploying.md.
name: ringway

x-shard: &shard
  image: redis:7.4-alpine
  # A shard holds no data. Its subscribers are whole nodes, so they get more room than Redis's default.
  command: [redis-server, --save, "", --client-output-buffer-limit, pubsub 256mb 64mb 60]
  restart: unless-stopped

x-ringway: &ringway
  build: { context: ../.., dockerfile: deploy/Dockerfile }

x-node: &node
  <<: *ringway
  restart: unless-stopped
  # SIGTERM drains the node. Keep this well above its drain_period.
  stop_grace_period: 60s
  ulimits: { nofile: 524288 }
  volumes: ["./ringway.toml:/etc/ringway/ringway.toml:ro"]
  depends_on:
    setup: { condition: service_completed_successfully }
    state: { condition: service_started }
    postgres: { condition: service_healthy }

x-node-environment: &node-environment
  RINGWAY_CONFIG: /etc/ringway/ringway.toml
  RINGWAY_ETCD: http://etcd:2379
  RINGWAY_TOKEN_SECRET: ${RINGWAY_TOKEN_SECRET:?set it in .env}
  RINGWAY_API_KEY: ${RINGWAY_API_KEY:?set it in .env}
  RINGWAY_DATABASE_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}

services:
  node-1:
    <<: *node
    ports: ["127.0.0.1:8001:8000", "127.0.0.1:9001:9000"]
    environment:
      <<: *node-environment
      RINGWAY_NAME: node-1
      RINGWAY_PUBLIC_URL: ws://127.0.0.1:8001/connection/websocket
      RINGWAY_INTERNAL_URL: http://node-1:9000
  node-2:
    <<: *node
    ports: ["127.0.0.1:8002:8000", "127.0.0.1:9002:9000"]
    environment:
      <<: *node-environment
      RINGWAY_NAME: node-2
      RINGWAY_PUBLIC_URL: ws://127.0.0.1:8002/connection/websocket
      RINGWAY_INTERNAL_URL: http://node-2:9000

  shard-1: *shard
  shard-2: *shard
  shard-3: *shard
  shard-4: *shard
  standby-1: *shard

  # Writes the first ring. It runs once, so that a later `up` undoes no resize or failover.
  setup:
    <<: *ringway
    environment: { RINGWAY_ETCD: "http://etcd:2379" }
    command:
      - sh
      - -ec
      - |
        if [ -e done ]; then exit; fi
        for n in 1 2 3 4; do ring-admin shard add p_$$n redis://shard-$$n:6379; done
        ring-admin shard add standby_1 redis://standby-1:6379 --standby
        ring-admin apply --yes p_1 p_2 p_3
        touch done
    volumes: ["setup:/var/lib/ringway"]
    healthcheck: { disable: true }
    depends_on:
      etcd: { condition: service_healthy }
      shard-1: { condition: service_started }
      shard-2: { condition: service_started }
      shard-3: { condition: service_started }
      shard-4: { condition: service_started }
      standby-1: { condition: service_started }

  etcd:
    image: quay.io/coreos/etcd:v3.5.21
    command:
      - etcd
      - --data-dir=/data
      - --listen-client-urls=http://0.0.0.0:2379
      - --advertise-client-urls=http://etcd:2379
      - --auto-compaction-retention=1h
    volumes: ["etcd:/data"]
    healthcheck: { test: [CMD, etcdctl, endpoint, health], interval: 2s, retries: 30 }
    restart: unless-stopped

  state:
    image: redis:7.4-alpine
    command: [redis-server, --save, ""]
    restart: unless-stopped

  postgres:
    image: postgres:17-alpine
    environment:
      POSTGRES_USER: ringway
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: { test: [CMD, pg_isready, --host=127.0.0.1, --username=ringway], interval: 2s, retries: 30 }
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../../dashboards/prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/ringway.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/ringway.yml:ro
      - ../../dashboards/grafana:/etc/ringway/dashboards:ro
    restart: unless-stopped

volumes: { etcd: {}, postgres: {}, prometheus: {}, setup: {} }
