# `docker compose up`, then open http://127.0.0.1:3000. See docs/reference/deploy.md.
name: driftchain

x-driftchain: &driftchain
  build:
    context: .
    dockerfile: deploy/Dockerfile
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on:
    kafka:
      condition: service_healthy

services:
  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    # The image drops all its own defaults once one property is set.
    environment:
      CLUSTER_ID: ZHJpZnRjaGFpbi1kZW1vLQ
      KAFKA_HEAP_OPTS: -Xms256m -Xmx512m
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # The producer never stops. The state topic sets its own retention.
      KAFKA_LOG_RETENTION_BYTES: 268435456
      KAFKA_LOG_SEGMENT_BYTES: 67108864
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "localhost:19092"]
      interval: 10s
      timeout: 20s
      retries: 12
      start_period: 30s

  driftchain:
    <<: *driftchain
    command: [serve, --topic, fleet, --step, 1h, --flag-rate, "0.1", --api-port, "8080", --api-host, 0.0.0.0]
    environment:
      DRIFTCHAIN_BOOTSTRAP_SERVERS: kafka:19092
      DRIFTCHAIN_SCRATCH: /scratch
      # A container must listen on every address, which needs a token. Only this host can reach the port.
      DRIFTCHAIN_API_TOKEN: ${DRIFTCHAIN_API_TOKEN:-only-for-the-demo}
    ports: ["127.0.0.1:8080-8083:8080"]  # one for each replica
    volumes: ["scratch:/scratch"]  # replicas lock a folder each
    stop_grace_period: 30s

  producer:
    <<: *driftchain
    # An hour of the fleet passes every two seconds, and its three drifts come round every four minutes.
    entrypoint: [sh, -c]
    command: ["driftchain demo --data fleet --emit | driftchain send - --topic fleet --rate 200 --label-delay 1m"]
    environment:
      DRIFTCHAIN_BOOTSTRAP_SERVERS: kafka:19092
    init: true  # sh as process 1 would ignore SIGTERM
    healthcheck:
      disable: true  # it listens on no port, and exits if it cannot send

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus, --storage.tsdb.retention.time=2d]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro,z", "prometheus:/prometheus"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]
      interval: 5s
      retries: 12

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro,z
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro,z
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro,z
    # There is no account, so there is no password: anyone on this host may look, and nobody may edit.
    environment:
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_MIN_REFRESH_INTERVAL: 2s
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/driftchain.json
    depends_on:
      prometheus:
        condition: service_healthy
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]
      interval: 5s
      retries: 24

volumes:
  kafka:
  prometheus:
  scratch:
