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
    alert_rule_test:
      - alertname: RingMQReplicaGone
        eval_time: 22m
        exp_alerts: []
      - alertname: RingMQReplicaGone
        eval_time: 23m
        exp_alerts:
          - exp_labels: { severity: critical, node_id: b, replica: "1" }
            exp_annotations: { summary: Slave 1 of b is not connected. }
