# docs/runbook.md has an entry for each alert.
groups:
  - name: ringway
    rules:
      - alert: RingwayClusterDown
        expr: max by (job) (up{job=~"ringway.*"}) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: 'No node answers.'

      - alert: RingwayNodeDown
        expr: up{job=~"ringway.*"} == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} does not answer.'

      - alert: RingwayShardDown
        expr: sum by (job, shard) (ringway_shard_down) > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: '{{ $value }} node(s) cannot reach shard {{ $labels.shard }}.'

      - alert: RingwayNodeDeaf
        expr: ringway_probe_age_seconds > 10 unless ringway_shard_down == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} hears nothing from shard {{ $labels.shard }}, though its link is up.'

      - alert: RingwayFailedOver
        expr: sum by (job) (increase(ringway_failovers_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: 'A standby has replaced a shard.'

      - alert: RingwayNoStandby
        expr: max by (job) (ringway_standbys) == 0 and max by (job) (max_over_time(ringway_standbys[1d])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'The last standby is in use, so the next dead shard stays dead.'

      - alert: RingwayGaps
        expr: sum by (job) (increase(ringway_gaps_total[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: 'Subscribers of plain channels may have missed messages.'

      - alert: RingwayPublishesFailing
        expr: >-
          sum by (job) (rate(ringway_shard_publish_failures_total[2m]))
          > 0.01 * sum by (job) (rate(ringway_shard_published_total[2m]))
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'More than 1% of publishes fail.'

      - alert: RingwayNodeDropping
        expr: increase(ringway_dropped_messages_total{reason="worker inbox limit"}[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} cannot keep up, and drops messages.'

      - alert: RingwayLatencyHigh
        expr: histogram_quantile(0.99, sum by (job, le) (rate(ringway_delivery_latency_seconds_bucket[5m]))) > 0.25
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'p99 from publish to socket is {{ $value | humanizeDuration }}.'

      - alert: RingwayNodeBusy
        expr: max by (job, instance) (rate(ringway_worker_busy_microseconds_total[5m])) / 1e6 > 0.9
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'A worker of {{ $labels.instance }} is {{ $value | humanizePercentage }} busy.'

      - alert: RingwayNodeNearlyFull
        expr: ringway_connections / ringway_connections_limit > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} holds {{ $value | humanizePercentage }} of its connection limit.'

      - alert: RingwayHandoverStalled
        expr: >-
          min by (job) (ringway_handover_phase{phase="stable"}) == 0
          and sum by (job) (rate(ringway_resubscriptions_total[2m])) == 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: 'A ring change is making no progress.'

      - alert: RingwayNodeBehind
        expr: ringway_routing_version < on (job) group_left max by (job) (ringway_routing_version)
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.instance }} routes by an older ring than the others, or by none.'

      - alert: RingwayRingRefused
        expr: max by (job) (ringway_ring_refused) == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: 'The wanted ring is refused; the last good one stays.'

      - alert: RingwayEtcdUnreachable
        expr: sum by (job) (1 - ringway_etcd_up) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: '{{ $value }} node(s) cannot reach etcd, so no failover or resize can finish.'

      - alert: RingwayStoreDown
        expr: min by (job, store) (ringway_store_up) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: 'A node cannot reach the store "{{ $labels.store }}".'

      - alert: RingwayStoreErrors
        expr: sum by (job, store) (rate(ringway_store_errors_total[2m])) > 0.1
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: 'Calls to the store "{{ $labels.store }}" fail.'

      - alert: RingwayWebhooksDropped
        expr: sum by (job, reason) (increase(ringway_webhook_events_dropped_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: 'Webhook events were given up on: {{ $labels.reason }}.'

      - alert: RingwayNearbyDropping
        expr: sum by (job, reason) (increase(ringway_nearby_dropped_total{reason!="consent withdrawn"}[5m])) > 0
        labels: { severity: warning }
        annotations:
          summary: 'Location updates were dropped: {{ $labels.reason }}.'

      - alert: RingwayNearbyHistoryBacklog
        expr: ringway_nearby_history_queued > 250000
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: 'The queue of location history on {{ $labels.instance }} is half full.'

      - alert: RingwayRoomSendsFailing
        expr: >-
          sum by (job) (rate(ringway_room_sends_total{outcome=~"failed|overloaded"}[2m]))
          > 0.01 * sum by (job) (rate(ringway_room_sends_total[2m]))
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: 'More than 1% of room messages cannot be stored.'

      - alert: RingwayRoomCommitsSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(ringway_room_commit_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: 'p99 to commit room messages is {{ $value | humanizeDuration }}.'

      - alert: RingwayRoomNotificationsDropped
        expr: sum by (job, reason) (increase(ringway_room_notifications_dropped_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: 'Offline members were not notified of room messages: {{ $labels.reason }}.'

      - alert: RingwayPresenceDegraded
        expr: sum by (job, store) (rate(ringway_presence_degraded_total[2m])) > 0
        for: 3m
        labels: { severity: warning }
        annotations:
          summary: 'Online status is answered without its {{ $labels.store }}.'

      - alert: RingwayNoNodeToAssign
        expr: sum by (job) (rate(ringway_assignments_total{outcome="unavailable"}[2m])) > 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: 'Clients that ask for a node get none.'

      - alert: RingwayAssignmentFallback
        expr: sum by (job) (rate(ringway_assignments_total{outcome="fallback"}[2m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: 'Clients are assigned without regard to load.'
