image:
  # No image is published. Build deploy/docker/Dockerfile, and push it to your registry.
  repository: ringmq
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Clients are told each broker's full DNS name, which ends in this.
clusterDomain: cluster.local

# A Secret that every server gets in /etc/ringmq, for access rules, credentials and certificates.
secretName: ""

# The default profile blocks io_uring, so servers use epoll. docs/containers.md has one that allows it.
seccompProfile:
  type: RuntimeDefault

namesrv:
  replicas: 2
  # Flags of `ringmq namesrv`, without their dashes, such as `access: /etc/ringmq/access.toml`.
  flags: {}
  storage:
    size: 1Gi
    className: ""
  resources:
    requests: { cpu: 100m, memory: 64Mi }
    limits: { memory: 256Mi }
  nodeSelector: {}
  tolerations: []

# Controllers replace a lost master by themselves. With none, you run `ringmq cluster promote`.
controller:
  # 3 or 5 for automatic failover, or 1 to try it. docs/containers.md says how to change it later.
  replicas: 0
  # Flags of `ringmq controller`, such as `credentials: /etc/ringmq/credentials.toml`.
  flags: {}
  storage:
    size: 1Gi
    className: ""
  resources:
    requests: { cpu: 100m, memory: 64Mi }
    limits: { memory: 256Mi }
  nodeSelector: {}
  tolerations: []

broker:
  # Each name is a StatefulSet. Its pod 0 starts as the master, and the others as its slaves.
  names: [broker-a]
  slaves: 1
  # Flags of `ringmq broker`, such as `replication: sync` or `retention-size: 15GiB`.
  flags: {}
  # A Secret whose keys become variables, such as the AWS_* ones for `archive: s3://BUCKET/PREFIX`.
  envSecretName: ""
  storage:
    size: 20Gi
    className: ""
  # A CPU limit sets the number of shards. With none, each broker takes all the cores of its node.
  resources:
    requests: { cpu: 1, memory: 1Gi }
    limits: { cpu: 1, memory: 1Gi }
  nodeSelector: {}
  tolerations: []
  # With OnDelete you restart the pods yourself, in the order of docs/upgrading.md.
  updateStrategy: RollingUpdate

# The web console listens on its pod's loopback, so only `kubectl port-forward` reaches it.
console:
  enabled: true
  # Flags of `ringmq console`, such as `--read-only` or `--tls-ca=/etc/ringmq/ca.pem`.
  args: []
  resources:
    requests: { cpu: 50m, memory: 64Mi }
    limits: { memory: 512Mi }
  nodeSelector: {}
  tolerations: []

# A drain of nodes takes away one name server, one controller and one broker pod at a time.
disruptionBudget:
  enabled: true

# This needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
