# promtool test rules alerts.test.yml
# Each story has one sample a minute. Nothing fires at 29 minutes; at 60, exactly the listed alerts do.
rule_files: [alerts.yml]
evaluation_interval: 30s
tests:
  - name: "every node is down"
    interval: 1m
    input_series:
      - { series: 'up{job="ringway",instance="a"}', values: 1x29 0x30 }
    promql_expr_test:
      - &quiet { expr: 'ALERTS{alertstate="firing"}', eval_time: 29m, exp_samples: [] }
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayClusterDown"}', value: 1 }
          - { labels: '{alertname="RingwayNodeDown"}', value: 1 }

  - name: "one node is down, after a short restart that alerts nobody"
    interval: 1m
    input_series:
      - { series: 'up{job="ringway",instance="a"}', values: 1x26 0 0 1 0x30 }
      - { series: 'up{job="ringway",instance="b"}', values: 1x60 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayNodeDown"}', value: 1 }

  - name: "a shard is down, which does not also count as deafness"
    interval: 1m
    input_series:
      - { series: 'ringway_shard_down{job="ringway",instance="a",shard="p_1"}', values: 0x29 1x30 }
      - { series: 'ringway_probe_age_seconds{job="ringway",instance="a",shard="p_1"}', values: 1x29 60x30 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayShardDown"}', value: 1 }

  - name: "probes stop on a link that is up"
    interval: 1m
    input_series:
      - { series: 'ringway_shard_down{job="ringway",instance="a",shard="p_1"}', values: 0x60 }
      - { series: 'ringway_probe_age_seconds{job="ringway",instance="a",shard="p_1"}', values: 1x29 60x30 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayNodeDeaf"}', value: 1 }

  - name: "a failover, long after another"
    interval: 1m
    input_series:
      - { series: 'ringway_failovers_total{job="ringway",instance="a"}', values: 0 1x55 2x3 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayFailedOver"}', value: 1 }

  - name: "the last standby goes, beside a cluster that never had one"
    interval: 1m
    input_series:
      - { series: 'ringway_standbys{job="ringway",instance="a"}', values: 1x29 0x30 }
      - { series: 'ringway_standbys{job="ringway-2"}', values: 0x60 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayNoStandby"}', value: 1 }

  - name: "a gap, long after another"
    interval: 1m
    input_series:
      - { series: 'ringway_gaps_total{job="ringway",instance="a"}', values: 0 5x57 6x1 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayGaps"}', value: 1 }

  - name: "failures rise from 0.1% to 5%"
    interval: 1m
    input_series:
      - { series: 'ringway_shard_published_total{job="ringway",instance="a"}', values: 0+1000x60 }
      - { series: 'ringway_shard_publish_failures_total{job="ringway",instance="a"}', values: 0+1x29 30+50x30 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayPublishesFailing"}', value: 1 }

  - name: "an inbox overflows; what slow clients miss is no fault of the node"
    interval: 1m
    input_series:
      - { series: 'ringway_dropped_messages_total{job="ringway",instance="a",reason="worker inbox limit"}', values: 0x58 9x1 }
      - { series: 'ringway_dropped_messages_total{job="ringway",instance="a",reason="slow"}', values: 0+9x60 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayNodeDropping"}', value: 1 }

  - name: "deliveries slow down"
    interval: 1m
    input_series:
      - { series: 'ringway_delivery_latency_seconds_bucket{job="ringway",instance="a",le="0.1"}', values: 0+100x29 2900x30 }
      - { series: 'ringway_delivery_latency_seconds_bucket{job="ringway",instance="a",le="1"}', values: 0+100x60 }
      - { series: 'ringway_delivery_latency_seconds_bucket{job="ringway",instance="a",le="+Inf"}', values: 0+100x60 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayLatencyHigh"}', value: 1 }

  - name: "a worker goes from half busy to fully busy"
    interval: 1m
    input_series:
      - { series: 'ringway_worker_busy_microseconds_total{job="ringway",instance="a",worker="0"}', values: 0+30000000x29 930000000+60000000x30 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayNodeBusy"}', value: 1 }

  - name: "connections near the limit"
    interval: 1m
    input_series:
      - { series: 'ringway_connections{job="ringway",instance="a"}', values: 80x29 95x30 }
      - { series: 'ringway_connections_limit{job="ringway",instance="a"}', values: 100x60 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayNodeNearlyFull"}', value: 1 }

  - name: "a long handover stops moving"
    interval: 1m
    input_series:
      - { series: 'ringway_handover_phase{job="ringway",instance="a",phase="stable"}', values: 0x60 }
      - { series: 'ringway_resubscriptions_total{job="ringway",instance="a"}', values: 0+100x29 2900x30 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayHandoverStalled"}', value: 1 }

  - name: "a node misses a version"
    interval: 1m
    input_series:
      - { series: 'ringway_routing_version{job="ringway",instance="a"}', values: 4x60 }
      - { series: 'ringway_routing_version{job="ringway",instance="b"}', values: 4x29 5x30 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayNodeBehind"}', value: 1 }

  - name: "a bad ring value"
    interval: 1m
    input_series:
      - { series: 'ringway_ring_refused{job="ringway",instance="a"}', values: 0x29 1x30 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayRingRefused"}', value: 1 }

  - name: "etcd goes away"
    interval: 1m
    input_series:
      - { series: 'ringway_etcd_up{job="ringway",instance="a"}', values: 1x29 0x30 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayEtcdUnreachable"}', value: 1 }

  - name: "the state Redis goes away"
    interval: 1m
    input_series:
      - { series: 'ringway_store_up{job="ringway",instance="a",store="state"}', values: 1x29 0x30 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayStoreDown"}', value: 1 }

  - name: "rare errors become constant"
    interval: 1m
    input_series:
      - { series: 'ringway_store_errors_total{job="ringway",instance="a",store="database"}', values: 0+1x29 30+60x30 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayStoreErrors"}', value: 1 }

  - name: "events are given up on"
    interval: 1m
    input_series:
      - { series: 'ringway_webhook_events_dropped_total{job="ringway",instance="a",reason="retries_exhausted"}', values: 0x55 3x4 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayWebhooksDropped"}', value: 1 }

  - name: "a queue of locations overflows; withdrawn consent is no fault"
    interval: 1m
    input_series:
      - { series: 'ringway_nearby_dropped_total{job="ringway",instance="a",reason="history queue limit"}', values: 0x58 9x1 }
      - { series: 'ringway_nearby_dropped_total{job="ringway",instance="a",reason="consent withdrawn"}', values: 0+9x60 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayNearbyDropping"}', value: 1 }

  - name: "location history backs up"
    interval: 1m
    input_series:
      - { series: 'ringway_nearby_history_queued{job="ringway",instance="a"}', values: 1000x29 300000x30 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayNearbyHistoryBacklog"}', value: 1 }

  - name: "room messages fail; refusals do not count"
    interval: 1m
    input_series:
      - { series: 'ringway_room_sends_total{job="ringway",instance="a",outcome="refused"}', values: 0+100x60 }
      - { series: 'ringway_room_sends_total{job="ringway",instance="a",outcome="failed"}', values: 0x29 10+10x30 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayRoomSendsFailing"}', value: 1 }

  - name: "commits slow down"
    interval: 1m
    input_series:
      - { series: 'ringway_room_commit_duration_seconds_bucket{job="ringway",instance="a",le="0.1"}', values: 0+100x29 2900x30 }
      - { series: 'ringway_room_commit_duration_seconds_bucket{job="ringway",instance="a",le="1"}', values: 0+100x60 }
      - { series: 'ringway_room_commit_duration_seconds_bucket{job="ringway",instance="a",le="+Inf"}', values: 0+100x60 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayRoomCommitsSlow"}', value: 1 }

  - name: "notifications are dropped"
    interval: 1m
    input_series:
      - { series: 'ringway_room_notifications_dropped_total{job="ringway",instance="a",reason="queue limit"}', values: 0x55 3x4 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayRoomNotificationsDropped"}', value: 1 }

  - name: "online status degrades, after a blip that alerts nobody"
    interval: 1m
    input_series:
      - { series: 'ringway_presence_degraded_total{job="ringway",instance="a",store="redis"}', values: 0x26 1x2 2+9x30 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayPresenceDegraded"}', value: 1 }

  - name: "no node is on offer"
    interval: 1m
    input_series:
      - { series: 'ringway_assignments_total{job="ringway",instance="a",outcome="assigned"}', values: 0+9x60 }
      - { series: 'ringway_assignments_total{job="ringway",instance="a",outcome="unavailable"}', values: 0x29 9+9x30 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayNoNodeToAssign"}', value: 1 }

  - name: "loads are unknown"
    interval: 1m
    input_series:
      - { series: 'ringway_assignments_total{job="ringway",instance="a",outcome="fallback"}', values: 0x29 9+9x30 }
    promql_expr_test:
      - *quiet
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="RingwayAssignmentFallback"}', value: 1 }
