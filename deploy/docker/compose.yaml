# A name server at 127.0.0.1:9876, a broker with gRPC at :8081, and a console at :9880:
#   docker compose --file deploy/docker/compose.yaml up --wait
name: ringmq

x-server: &server
  image: ringmq
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped
  # A stop writes a checkpoint. After a kill, the next start replays the log.
  stop_grace_period: 60s

services:
  namesrv:
    <<: *server
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    command: [namesrv, --listen, "0.0.0.0:9876"]
    ports: ["127.0.0.1:9876:9876"]
    volumes: ["namesrv:/data"]

  broker:
    <<: *server
    command: [broker, --listen, "0.0.0.0:10911", --grpc-listen, "0.0.0.0:8081"]
    environment:
      NAMESRV_ADDR: "namesrv:9876"
      # What clients are told. For applications in this file's network, make it `broker`.
      RINGMQ_ADVERTISE: "${RINGMQ_ADVERTISE:-127.0.0.1}"
    ports: ["127.0.0.1:10911:10911", "127.0.0.1:10909:10909", "127.0.0.1:8081:8081", "127.0.0.1:9880:9880"]
    volumes: ["broker:/data"]
    depends_on: [namesrv]

  console:
    <<: *server
    command: [console, --listen, "0.0.0.0:9880", --allow-anonymous]
    environment:
      NAMESRV_ADDR: "namesrv:9876"
    # Only in the broker's own network does the address that it advertises lead to it.
    network_mode: "service:broker"
    healthcheck: { disable: true }

volumes:
  namesrv:
  broker:
