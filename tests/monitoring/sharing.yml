# For `promtool test rules`: the archive's alerts and the limits'. Each cause has a broker of its own.
rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: 'ringmq_archive_faults_total{node_id="down",cause="down"}'
        values: 0x20 0+9x40
      - series: 'ringmq_archive_faults_total{node_id="slow",cause="slow"}'
        values: 0x20 0+9x40
      - series: 'ringmq_archive_faults_total{node_id="full",cause="full"}'
        values: 0x20 0+9x40
      - series: 'ringmq_archive_faults_total{node_id="denied",cause="denied"}'
        values: 0x20 0+9x40
      - series: 'ringmq_archive_faults_total{node_id="missing",cause="missing"}'
        values: 0x50 1x10
      - series: 'ringmq_archive_faults_total{node_id="corrupt",cause="corrupt"}'
        values: 0x50 1x10
      # One failed request, and an archive that is behind only while it uploads.
      - series: 'ringmq_archive_faults_total{node_id="well",cause="down"}'
        values: 0x15 1x39 2x5
      - series: 'ringmq_archive_faults_total{node_id="well",cause="slow"}'
        values: 0x15 1x39 2x5
      - series: 'ringmq_archive_behind_bytes{node_id="well"}'
        values: 9x18 0 9x18 0 9x20
      - series: 'ringmq_archive_failing{node_id="b"}'
        values: 0x20 1x40
      - series: 'ringmq_archive_behind_bytes{node_id="b"}'
        values: 0x20 9x40
      - series: 'ringmq_archive_holds_log{node_id="b"}'
        values: 0x20 1x40
      - series: 'ringmq_archive_objects{node_id="b"}'
        values: 50x20 95x40
      - series: 'ringmq_archive_objects_limit{node_id="b"}'
        values: 100x61
      - series: 'ringmq_limit_refused_total{node_id="b",kind="topic",name="t"}'
        values: 0x20 0+9x40
    promql_expr_test:
      - expr: ALERTS{alertstate="firing"}
        eval_time: 20m
        exp_samples: []
      - expr: count by (alertname, node_id) (ALERTS{alertstate="firing"})
        eval_time: 58m
        exp_samples:
          - { labels: '{alertname="RingMQArchiveDown",node_id="down"}', value: 1 }
          - { labels: '{alertname="RingMQArchiveSlow",node_id="slow"}', value: 1 }
          - { labels: '{alertname="RingMQArchiveFull",node_id="full"}', value: 1 }
          - { labels: '{alertname="RingMQArchiveDenied",node_id="denied"}', value: 1 }
          - { labels: '{alertname="RingMQArchiveObjectMissing",node_id="missing"}', value: 1 }
          - { labels: '{alertname="RingMQArchiveObjectCorrupt",node_id="corrupt"}', value: 1 }
          - { labels: '{alertname="RingMQArchiveFailing",node_id="b"}', value: 1 }
          - { labels: '{alertname="RingMQArchiveBehind",node_id="b"}', value: 1 }
          - { labels: '{alertname="RingMQArchiveHoldsLog",node_id="b"}', value: 1 }
          - { labels: '{alertname="RingMQArchiveObjectsNearLimit",node_id="b"}', value: 1 }
          - { labels: '{alertname="RingMQSendsOverLimit",node_id="b"}', value: 1 }
    alert_rule_test:
      - alertname: RingMQSendsOverLimit
        eval_time: 58m
        exp_alerts:
          - exp_labels: { severity: warning, node_id: b, kind: topic, name: t }
            exp_annotations:
              summary: b refuses sends over the limit of the topic t. Raise its --send-limit, or have its producers send less at once.
