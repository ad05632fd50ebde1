# For `promtool test rules`. All is well for 20 minutes, and then everything goes wrong.
rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: 'up{job="ringmq",instance="a"}'
        values: 1x20 0x20
      - series: 'ringmq_ready{instance="a"}'
        values: 1x20 0x20
      - series: 'ringmq_namesrv_masterless_brokers{instance="a"}'
        values: 0x20 1x20
      - series: 'ringmq_unreachable_name_servers{instance="a"}'
        values: 0x20 1x20
      - series: 'ringmq_replica_connected{node_id="b",replica="1"}'
        values: 1x20 0x20
      - series: 'ringmq_replica_lag_seconds{node_id="b",replica="1"}'
        values: 2x20 45x20
      - series: 'ringmq_disk_used_bytes{instance="a"}'
        values: 50x20 90x20
      - series: 'ringmq_disk_free_bytes{instance="a"}'
        values: 50x20 10x20
      - series: 'rocketmq_consumer_lag_latency{consumer_group="g",topic="t"}'
        values: 5000x20 700000x20
      - series: 'ringmq_connections{instance="a"}'
        values: 50x20 95x20
      - series: 'ringmq_max_connections{instance="a"}'
        values: 100x20 100x20
      - series: 'ringmq_metrics_left_out{instance="a",what="topics"}'
        values: 0x20 3x20
      - series: 'ringmq_stage_duration_seconds_bucket{stage="send",le="0.1"}'
        values: 0+100x20 2000x20
      - series: 'ringmq_stage_duration_seconds_bucket{stage="send",le="1"}'
        values: 0+100x41
      - series: 'ringmq_stage_duration_seconds_bucket{stage="send",le="+Inf"}'
        values: 0+100x41
      - series: 'ringmq_namesrv_lost_brokers{instance="a"}'
        values: 0x20 1x20
      - series: 'ringmq_following{instance="s",node_id="b"}'
        values: 1x20 0x20
      - series: 'ringmq_unconfirmed_sends_total{node_id="b"}'
        values: 0x20 0+9x20
      - series: 'ringmq_refused_requests_total{request="send",code="14"}'
        values: 0x20 0+9x20
      - series: 'ringmq_refused_requests_total{request="send",code="13"}'
        values: 0+9x41
      - series: 'ringmq_going_alone{node_id="b"}'
        values: 0x20 1x20
      - series: 'rocketmq_send_to_dlq_messages_total{consumer_group="g"}'
        values: 0x30 1x10
      - series: 'ringmq_certificate_remaining_seconds{instance="a",node_id="b"}'
        values: 2000000x20 259200x20
      - series: 'ringmq_last_reload_failed{instance="a"}'
        values: 0x20 1x20
      - series: 'ringmq_denied_requests_total{instance="a"}'
        values: 0x20 0+9x20
      - series: 'ringmq_failover_blocked{instance="a",node_id="b"}'
        values: 0x20 1x20
      - series: 'ringmq_controller_blocked_brokers{instance="c"}'
        values: 0x20 2x20
      - series: 'ringmq_controller_quorum{cluster="one-lost",instance="a"}'
        values: 1x20 1x20
      - series: 'ringmq_unreachable_controllers{cluster="one-lost",instance="a"}'
        values: 0x20 1x20
      - series: 'ringmq_controller_quorum{cluster="two-lost",instance="s"}'
        values: 1x20 0x20
      - series: 'ringmq_unreachable_controllers{cluster="two-lost",instance="s"}'
        values: 0x20 2x20
    promql_expr_test:
      - expr: ALERTS
        eval_time: 20m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="RingMQDown"}', value: 1 }
          - { labels: '{alertname="RingMQNotReady"}', value: 1 }
          - { labels: '{alertname="RingMQNoMaster"}', value: 1 }
          - { labels: '{alertname="RingMQNameServerUnreachable"}', value: 1 }
          - { labels: '{alertname="RingMQReplicaGone"}', value: 1 }
          - { labels: '{alertname="RingMQReplicaBehind"}', value: 1 }
          - { labels: '{alertname="RingMQDiskFilling"}', value: 1 }
          - { labels: '{alertname="RingMQGroupBehind"}', value: 1 }
          - { labels: '{alertname="RingMQSlowSends"}', value: 1 }
          - { labels: '{alertname="RingMQConnectionsNearLimit"}', value: 1 }
          - { labels: '{alertname="RingMQMetricsLeftOut"}', value: 1 }
          - { labels: '{alertname="RingMQBrokerLost"}', value: 1 }
          - { labels: '{alertname="RingMQSlaveNotFollowing"}', value: 1 }
          - { labels: '{alertname="RingMQSendsUnconfirmed"}', value: 1 }
          - { labels: '{alertname="RingMQSendsRefused"}', value: 1 }
          - { labels: '{alertname="RingMQGoingAlone"}', value: 1 }
          - { labels: '{alertname="RingMQDeadLetters"}', value: 1 }
          - { labels: '{alertname="RingMQCertificateExpiring"}', value: 1 }
          - { labels: '{alertname="RingMQReloadFailed"}', value: 1 }
          - { labels: '{alertname="RingMQRequestsDenied"}', value: 1 }
          - { labels: '{alertname="RingMQElectionBlocked"}', value: 2 }
          - { labels: '{alertname="RingMQNoControllerQuorum"}', value: 1 }
          - { labels: '{alertname="RingMQControllerDown"}', value: 1 }
    alert_rule_test:
      - alertname: RingMQElectionBlocked
        eval_time: 22m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, node_id: b }
            exp_annotations:
              summary: No election can finish for b; `ringmq status` and the log of a say why, and what to do.
          - exp_labels: { severity: critical, instance: c }
            exp_annotations:
              summary: No election can finish for a broker; `ringmq status` and the log of c say why, and what to do.
      - alertname: RingMQCertificateExpiring
        eval_time: 22m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, node_id: b }
            exp_annotations: { summary: The certificate of b at a has 3 days left. }
      - alertname: RingMQReplicaGone
        eval_time: 22m
        exp_alerts: []
      - alertname: RingMQReplicaGone
        eval_time: 23m
        exp_alerts:
          - exp_labels: { severity: critical, node_id: b, replica: "1" }
            exp_annotations: { summary: Slave 1 of b is not connected. }
