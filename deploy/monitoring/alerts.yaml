groups:
  - name: droveway
    rules:
      - alert: DrovewayCoordinatorDown
        expr: absent(droveway_nats_connected)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The coordinator does not answer, so nothing starts."}
      - alert: DrovewayLostNats
        expr: droveway_nats_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The coordinator has lost NATS, so events wait and tasks start slowly."}
      - alert: DrovewayTasksBypassNats
        expr: rate(droveway_offers_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Tickets on NATS do not reach workers that have room, so tasks start slowly."}
      - alert: DrovewayQueueHasNoWorker
        expr: droveway_queue_backlog > 0 and droveway_queue_slots == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} tasks wait on the queue {{ $labels.queue }}, which no worker serves."}
      - alert: DrovewayBacklogStays
        expr: droveway_queue_backlog > 10 * (droveway_queue_slots > 0)
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "The queue {{ $labels.queue }} has had over ten tasks a slot for half an hour."}
      - alert: DrovewayTasksAreLost
        expr: increase(droveway_attempts_total{outcome="lost"}[15m]) > 10
        labels: {severity: warning}
        annotations: {summary: "Workers keep dying or falling silent while they hold tasks."}
