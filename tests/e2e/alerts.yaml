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
