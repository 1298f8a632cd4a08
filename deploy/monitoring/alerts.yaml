# For one cluster. Each coordinator counts its own tasks, which are added up, and all of them count the same slots.
groups:
  - name: droveway
    rules:
      - alert: DrovewayCoordinatorDown
        expr: absent(droveway_nats_connected)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No coordinator answers, so nothing starts."}
      - alert: DrovewayLostNats
        expr: droveway_nats_connected == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The coordinator {{ $labels.instance }} has lost NATS, so events wait and tasks start slowly."}
      - alert: DrovewayTasksBypassNats
        expr: sum(rate(droveway_offers_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Tickets on NATS do not reach workers that have room, so tasks start slowly."}
      - alert: DrovewayQueueHasNoWorker
        expr: sum by (queue) (droveway_queue_backlog) > 0 and max by (queue) (droveway_queue_slots) == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} tasks wait on the queue {{ $labels.queue }}, which no worker serves."}
      - alert: DrovewayBacklogStays
        expr: sum by (queue) (droveway_queue_backlog) > 10 * (max by (queue) (droveway_queue_slots) > 0)
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "The queue {{ $labels.queue }} has had over ten tasks a slot for half an hour."}
      - alert: DrovewayTasksAreLost
        expr: sum(increase(droveway_attempts_total{outcome="lost"}[15m])) > 10
        labels: {severity: warning}
        annotations: {summary: "Workers keep dying or falling silent while they hold tasks."}
  # A coordinator without a database has none of these metrics, so these stay silent there.
  - name: droveway-coordinators
    rules:
      - alert: DrovewayCoordinatorMissing
        expr: max(droveway_coordinators) < max(max_over_time(droveway_coordinators[1h]))
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A coordinator has gone and has not come back. The cluster is down to {{ $value }}."}
      - alert: DrovewayCoordinatorHasNoPeer
        expr: max(droveway_coordinators) < 2
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Only one coordinator is a member, so none can take over from it."}
      - alert: DrovewayCoordinatorsAreEvicted
        expr: sum(increase(droveway_evictions_total[15m])) > 2.5
        labels: {severity: warning}
        annotations: {summary: "Coordinators keep dying, freezing or losing the database."}
      - alert: DrovewayNamespacesHaveNoOwner
        # One that has lost the database reports what it saw last.
        expr: max(droveway_namespaces_unowned and droveway_database_connected == 1) > 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} namespaces have no coordinator, so their runs stand still."}
      - alert: DrovewayLostDatabase
        expr: droveway_database_connected == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The database confirms no commit of {{ $labels.instance }}, which therefore serves nothing."}
      - alert: DrovewayCommitsAreSlow
        expr: histogram_quantile(0.99, rate(droveway_database_commit_seconds_bucket[5m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Commits of {{ $labels.instance }} take up to {{ $value | humanizeDuration }}. At 2s it stops serving."}
