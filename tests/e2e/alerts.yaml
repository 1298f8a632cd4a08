# For `promtool test rules`.
rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'droveway_queue_backlog{queue="gpu"}', values: 2x10 }
      - { series: 'droveway_queue_slots{queue="gpu"}', values: 0x10 }
      - { series: 'droveway_queue_backlog{queue="default"}', values: 2x10 }
      - { series: 'droveway_queue_slots{queue="default"}', values: 8x10 }
      - { series: droveway_nats_connected, values: 1x10 }
    promql_expr_test:
      - expr: count by (alertname, queue) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="DrovewayQueueHasNoWorker", queue="gpu"}', value: 1 }]
  # Backlogs and lost tasks add up over the coordinators, and slots do not.
  - interval: 1m
    input_series:
      - { series: 'droveway_nats_connected{instance="a"}', values: 1x40 }
      - { series: 'droveway_queue_backlog{instance="a", queue="default"}', values: 50x40 }
      - { series: 'droveway_queue_slots{instance="a", queue="default"}', values: 8x40 }
      - { series: 'droveway_attempts_total{instance="a", outcome="lost"}', values: 0+0.5x40 }
      - { series: 'droveway_queue_backlog{instance="b", queue="default"}', values: 50x40 }
      - { series: 'droveway_queue_slots{instance="b", queue="default"}', values: 8x40 }
      - { series: 'droveway_attempts_total{instance="b", outcome="lost"}', values: 0+0.5x40 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - { labels: '{alertname="DrovewayBacklogStays"}', value: 1 }
          - { labels: '{alertname="DrovewayTasksAreLost"}', value: 1 }
  # A queue is served if any coordinator sees its workers.
  - interval: 1m
    input_series:
      - { series: 'droveway_nats_connected{instance="a"}', values: 1x40 }
      - { series: 'droveway_queue_backlog{instance="a", queue="gpu"}', values: 2x20 }
      - { series: 'droveway_queue_slots{instance="a", queue="gpu"}', values: 0x20 }
      - { series: 'droveway_queue_slots{instance="b", queue="gpu"}', values: 4x20 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
  # One short failover is no cause for alarm.
  - interval: 1m
    input_series:
      - { series: 'droveway_nats_connected{instance="a"}', values: 1x40 }
      - { series: 'droveway_coordinators{instance="a"}', values: 3x10 2 2 3x10 }
      - { series: 'droveway_evictions_total{instance="a"}', values: 0x10 1x10 }
      - { series: 'droveway_namespaces_unowned{instance="a"}', values: 0x19 1 }
      - { series: 'droveway_database_connected{instance="a"}', values: 1x20 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
  # One of three stays away.
  - interval: 1m
    input_series:
      - { series: 'droveway_nats_connected{instance="a"}', values: 1x40 }
      - { series: 'droveway_coordinators{instance="a"}', values: 3x4 2x20 }
      - { series: 'droveway_coordinators{instance="b"}', values: 3x4 2x20 }
      - { series: 'droveway_coordinators{instance="c"}', values: 3x4 stale }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="DrovewayCoordinatorMissing"}', value: 1 }
  # One is alone.
  - interval: 1m
    input_series:
      - { series: 'droveway_nats_connected{instance="a"}', values: 1x40 }
      - { series: 'droveway_coordinators{instance="a"}', values: 1x20 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="DrovewayCoordinatorHasNoPeer"}', value: 1 }
  # Evictions add up, whoever makes them.
  - interval: 1m
    input_series:
      - { series: 'droveway_nats_connected{instance="a"}', values: 1x40 }
      - { series: 'droveway_evictions_total{instance="a"}', values: 0x10 1x3 2x10 }
      - { series: 'droveway_evictions_total{instance="b"}', values: 0x12 1x10 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="DrovewayCoordinatorsAreEvicted"}', value: 1 }
  # A namespace stays without an owner.
  - interval: 1m
    input_series:
      - { series: 'droveway_nats_connected{instance="a"}', values: 1x40 }
      - { series: 'droveway_namespaces_unowned{instance="a"}', values: 2x20 }
      - { series: 'droveway_database_connected{instance="a"}', values: 1x20 }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="DrovewayNamespacesHaveNoOwner"}', value: 1 }
  # The old view of one that has lost the database does not count.
  - interval: 1m
    input_series:
      - { series: 'droveway_nats_connected{instance="a"}', values: 1x40 }
      - { series: 'droveway_namespaces_unowned{instance="a"}', values: 0x20 }
      - { series: 'droveway_database_connected{instance="a"}', values: 1x20 }
      - { series: 'droveway_namespaces_unowned{instance="b"}', values: 2x20 }
      - { series: 'droveway_database_connected{instance="b"}', values: 0x20 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="DrovewayLostDatabase", instance="b"}', value: 1 }
  # Only one coordinator has slow commits.
  - interval: 1m
    input_series:
      - { series: 'droveway_nats_connected{instance="a"}', values: 1x40 }
      - { series: 'droveway_database_commit_seconds_bucket{instance="a", le="0.01"}', values: 0+100x20 }
      - { series: 'droveway_database_commit_seconds_bucket{instance="a", le="0.25"}', values: 0+100x20 }
      - { series: 'droveway_database_commit_seconds_bucket{instance="a", le="1"}', values: 0+100x20 }
      - { series: 'droveway_database_commit_seconds_bucket{instance="a", le="+Inf"}', values: 0+100x20 }
      - { series: 'droveway_database_commit_seconds_bucket{instance="b", le="0.01"}', values: 0+90x20 }
      - { series: 'droveway_database_commit_seconds_bucket{instance="b", le="0.25"}', values: 0+90x20 }
      - { series: 'droveway_database_commit_seconds_bucket{instance="b", le="1"}', values: 0+100x20 }
      - { series: 'droveway_database_commit_seconds_bucket{instance="b", le="+Inf"}', values: 0+100x20 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="DrovewayCommitsAreSlow", instance="b"}', value: 1 }
