# Alerts for RingMQ's servers, scraped as the job `ringmq`. docs/runbook.md has the steps for each.
groups:
  - name: ringmq
    rules:
      - alert: RingMQDown
        expr: up{job="ringmq"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: RingMQNotReady
        expr: ringmq_ready == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is not ready; its /readyz says why."

      - alert: RingMQNoMaster
        expr: ringmq_namesrv_masterless_brokers > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "A broker has only slaves; `ringmq cluster replicas` shows which."

      # The controllers' count also covers a broker that has no node left to scrape.
      - alert: RingMQElectionBlocked
        expr: (ringmq_failover_blocked or ringmq_controller_blocked_brokers) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No election can finish for {{ with $labels.node_id }}{{ . }}{{ else }}a broker{{ end }}; `ringmq status` and the log of {{ $labels.instance }} say why, and what to do."

      - alert: RingMQNoControllerQuorum
        expr: ringmq_controller_quorum == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.node_id }} at {{ $labels.instance }} reaches no majority of its controllers, so no election can finish; start those that `ringmq cluster controllers` misses."

      - alert: RingMQControllerDown
        expr: max by (cluster) (ringmq_unreachable_controllers and ringmq_controller_quorum == 1) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A controller of {{ $labels.cluster }} does not answer, though a majority does; start the one that `ringmq cluster controllers` misses."

      - alert: RingMQBrokerLost
        expr: ringmq_namesrv_lost_brokers > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No node of a broker is left; `ringmq status` shows which."

      - alert: RingMQSlaveNotFollowing
        expr: ringmq_following == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The slave of {{ $labels.node_id }} at {{ $labels.instance }} follows no master."

      - alert: RingMQSendsUnconfirmed
        expr: rate(ringmq_unconfirmed_sends_total[2m]) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.node_id }} acknowledges no sends, because no slave confirms them."

      - alert: RingMQSendsRefused
        expr: rate(ringmq_refused_requests_total{request="send",code="14"}[2m]) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.node_id }} at {{ $labels.instance }} cannot take sends."

      - alert: RingMQGoingAlone
        expr: ringmq_going_alone == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node_id }} acknowledges messages with one copy."

      - alert: RingMQNameServerUnreachable
        expr: ringmq_unreachable_name_servers > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ with $labels.node_id }}{{ . }} at {{ end }}{{ $labels.instance }} cannot register with every name server."

      - alert: RingMQReplicaGone
        expr: ringmq_replica_connected == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Slave {{ $labels.replica }} of {{ $labels.node_id }} is not connected."

      - alert: RingMQReplicaBehind
        expr: ringmq_replica_lag_seconds > 30
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Slave {{ $labels.replica }} of {{ $labels.node_id }} is over 30 s behind."

      - alert: RingMQDiskFilling
        expr: ringmq_disk_used_bytes / (ringmq_disk_used_bytes + ringmq_disk_free_bytes) > 0.85
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The data volume of {{ with $labels.node_id }}{{ . }} at {{ end }}{{ $labels.instance }} is over 85% full."

      # A failed request is tried again, so these wait until the failures last.
      - alert: RingMQArchiveDown
        expr: increase(ringmq_archive_faults_total{cause="down"}[2m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The archive of {{ $labels.node_id }} at {{ $labels.instance }} fails requests; its log has the answer. Check the server, AWS_ENDPOINT_URL, and that the bucket exists and has room."

      - alert: RingMQArchiveSlow
        expr: increase(ringmq_archive_faults_total{cause="slow"}[3m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The archive of {{ $labels.node_id }} at {{ $labels.instance }} does not answer in time. Check its load, and the network to it."

      - alert: RingMQArchiveFull
        expr: increase(ringmq_archive_faults_total{cause="full"}[2m]) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "The archive of {{ $labels.node_id }} at {{ $labels.instance }} is full. Give it more room, or shorten a topic's retention."

      - alert: RingMQArchiveDenied
        expr: increase(ringmq_archive_faults_total{cause="denied"}[2m]) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "The archive denies {{ $labels.node_id }} at {{ $labels.instance }} access. Mend its rights, or mend the AWS_* keys and restart the broker."

      - alert: RingMQArchiveObjectMissing
        expr: increase(ringmq_archive_faults_total{cause="missing"}[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "An object is missing from the archive of {{ $labels.node_id }} at {{ $labels.instance }}; its log names it. Restore it, and look for a lifecycle rule that deletes objects."

      - alert: RingMQArchiveObjectCorrupt
        expr: increase(ringmq_archive_faults_total{cause="corrupt"}[15m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "An object in the archive of {{ $labels.node_id }} at {{ $labels.instance }} is corrupt; its log names it. Restore it, and look for more with `ringmq store verify --archive`."

      # This also covers causes that are not the store's, such as a damaged message in the log.
      - alert: RingMQArchiveFailing
        expr: ringmq_archive_failing == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.node_id }} at {{ $labels.instance }} archives nothing, so its log will fill. Mend the cause that it logs after `cannot archive`."

      - alert: RingMQArchiveBehind
        expr: ringmq_archive_behind_bytes > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The archive of {{ $labels.node_id }} at {{ $labels.instance }} has not caught up for 30 minutes. Give it more bandwidth, or set a --send-limit on the busiest archived topic."

      - alert: RingMQArchiveHoldsLog
        expr: ringmq_archive_holds_log == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The log of {{ $labels.node_id }} at {{ $labels.instance }} cannot expire until it is archived, and will refuse sends when it is full. Mend the archive, or shorten the retention of the topic that it logs."

      - alert: RingMQArchiveObjectsNearLimit
        expr: ringmq_archive_objects / ringmq_archive_objects_limit > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The archive of {{ $labels.node_id }} at {{ $labels.instance }} has over 90% of the objects that it can keep track of. Raise --memory, or shorten a topic's retention."

      - alert: RingMQSendsOverLimit
        expr: rate(ringmq_limit_refused_total[2m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node_id }} refuses sends over the limit of the {{ $labels.kind }} {{ $labels.name }}. Raise its --send-limit, or have its producers send less at once."

      - alert: RingMQGroupBehind
        expr: max by (cluster, consumer_group, topic) (rocketmq_consumer_lag_latency unless on (instance) ringmq_following == 1) > 600000
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer_group }} is over 10 minutes behind in {{ $labels.topic }}."

      - alert: RingMQDeadLetters
        expr: increase(rocketmq_send_to_dlq_messages_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer_group }} has new dead letters on {{ $labels.node_id }}."

      - alert: RingMQCertificateExpiring
        expr: ringmq_certificate_remaining_seconds / 86400 < 14
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ with $labels.node_id }}{{ . }} at {{ end }}{{ $labels.instance }} has {{ $value | humanize }} days left."

      - alert: RingMQReloadFailed
        expr: ringmq_last_reload_failed == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ with $labels.node_id }}{{ . }} at {{ end }}{{ $labels.instance }} has kept an old certificate, old rules or old credentials."

      - alert: RingMQRequestsDenied
        expr: rate(ringmq_denied_requests_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ with $labels.node_id }}{{ . }} at {{ end }}{{ $labels.instance }} keeps denying requests; its log says whose."

      - alert: RingMQSlowSends
        expr: histogram_quantile(0.99, rate(ringmq_stage_duration_seconds_bucket{stage="send"}[5m])) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of the sends to {{ with $labels.node_id }}{{ . }} at {{ end }}{{ $labels.instance }} take more than 250 ms."

      - alert: RingMQConnectionsNearLimit
        expr: ringmq_connections / ringmq_max_connections > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has over 90% of the connections that it takes."

      - alert: RingMQMetricsLeftOut
        expr: ringmq_metrics_left_out > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ with $labels.node_id }}{{ . }} at {{ end }}{{ $labels.instance }} leaves out series ({{ $labels.what }}), so other alerts may miss them."
