# A name server at 127.0.0.1:9876, a broker of two nodes that fails over by itself, with gRPC at
# :8081 and :8082, its three controllers, and a console at :9880:
#   docker compose --file deploy/docker/compose.yaml up --wait
name: ringmq

x-server: &server
  image: ringmq
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  restart: unless-stopped
  # A master hands over, forwards its clients' requests for up to 35 s, and writes a checkpoint.
  stop_grace_period: 60s

x-controller: &controller
  <<: *server
  command: [controller, --listen, "0.0.0.0:9878"]
  environment:
    RINGMQ_CONTROLLERS: &controllers "controller-1:9878;controller-2:9878;controller-3:9878"

x-node: &node
  <<: *server
  # The nodes and the console reach a node at the address that it advertises. That can be
  # 127.0.0.1 only if they share a network. It is the console's, so that either node can restart.
  network_mode: "service:console"
  depends_on: [namesrv, controller-1, controller-2, controller-3]

x-node-variables: &node-variables
  NAMESRV_ADDR: "namesrv:9876"
  RINGMQ_CONTROLLERS: *controllers
  # What clients are told. For applications in this file's network, make it `broker`.
  RINGMQ_ADVERTISE: "${RINGMQ_ADVERTISE:-127.0.0.1}"

services:
  namesrv:
    <<: *server
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    command: [namesrv, --listen, "0.0.0.0:9876"]
    ports: ["127.0.0.1:9876:9876"]
    volumes: ["namesrv:/data"]

  controller-1:
    <<: *controller
    volumes: ["controller-1:/data"]

  controller-2:
    <<: *controller
    volumes: ["controller-2:/data"]

  controller-3:
    <<: *controller
    volumes: ["controller-3:/data"]

  broker:
    <<: *node
    command: [broker, --listen, "0.0.0.0:10911", --grpc-listen, "0.0.0.0:8081"]
    environment: *node-variables
    volumes: ["broker:/data"]

  broker-2:
    <<: *node
    # With an --id above 0 it never creates the log, and can also follow a manual master.
    command: [broker, --listen, "0.0.0.0:10921", --grpc-listen, "0.0.0.0:8082", --id, "1"]
    environment:
      <<: *node-variables
      RINGMQ_HTTP: "127.0.0.1:5558"
    volumes: ["broker-2:/data"]

  console:
    <<: *server
    command: [console, --listen, "0.0.0.0:9880", --allow-anonymous]
    environment:
      NAMESRV_ADDR: "namesrv:9876"
    networks:
      default: { aliases: [broker] }
    ports:
      - "127.0.0.1:9880:9880"
      # Each node's port, its VIP port, and its gRPC port.
      - "127.0.0.1:10911:10911"
      - "127.0.0.1:10909:10909"
      - "127.0.0.1:8081:8081"
      - "127.0.0.1:10921:10921"
      - "127.0.0.1:10919:10919"
      - "127.0.0.1:8082:8082"
    healthcheck: { disable: true }

volumes:
  namesrv:
  controller-1:
  controller-2:
  controller-3:
  broker:
  broker-2:
