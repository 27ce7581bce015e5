// The dashboards. After a change, run ./build.
import { board, figure, graph, of, percentiles, quantile, rate } from "./parts.js";

const NODE = "{{instance}}";
const SHARD = "{{shard}}";
const REASON = "{{reason}}";
const LATENCY = "ringway_delivery_latency_seconds";

const shards = () => figure("Shards", "short", `max(${of("ringway_ring_shards")})`);
const shardsDown = () => figure("Shards down", "short", `sum(max by (shard) (${of("ringway_shard_down")}))`, 1);
const shardLoad = () => graph("Publishes by shard", "ops", { [SHARD]: rate("ringway_shard_published_total", "shard") });
const cpu = () => graph("Node CPU", "percentunit", { [NODE]: rate("process_cpu_seconds_total", "instance") }, "100% is one core.");
const versions = () =>
  graph("Routing version", "none", { [NODE]: of("ringway_routing_version") }, "The lines part only during a handover.");
const latency = () =>
  graph(
    "Publish to socket",
    "s",
    percentiles(LATENCY),
    "Sampled. Between hosts it includes the difference of their clocks.",
  );
const gaps = () =>
  graph("Gaps", "ops", { [NODE]: rate("ringway_gaps_total", "instance") }, "Channels that began to miss messages.");
const failedPublishes = () =>
  graph("Failed publishes", "ops", { [REASON]: rate("ringway_shard_publish_failures_total", "reason") });

const overview = board("overview", "now-1h", {
  "Are messages flowing?": [
    [
      figure("Deliveries", "ops", rate("ringway_deliveries_total")),
      figure("p99 latency", "s", quantile(0.99, LATENCY), 0.25),
      figure("Clients", "short", `sum(${of("ringway_connections")})`),
      figure("Nodes", "short", `sum(${of("up")})`),
      shards(),
      shardsDown(),
      figure("Free standbys", "short", `min(${of("ringway_standbys")})`),
      figure("Alerts firing", "short", `count(${of("ALERTS", 'alertstate="firing"')}) or vector(0)`, 1),
    ],
    [
      graph("Messages by stage", "ops", {
        published: rate("ringway_shard_published_total"),
        "read from shards": rate("ringway_shard_received_total"),
        delivered: rate("ringway_deliveries_total"),
      }),
      latency(),
    ],
  ],
  Publishing: [
    [
      graph("Client commands", "ops", { "{{method}}": rate("ringway_commands_total", "method") }),
      graph("HTTP API calls", "ops", { "code {{code}}": rate("ringway_api_calls_total", "code") }, "Code 0 is success."),
      failedPublishes(),
      graph("Waiting for a shard", "bytes", { [NODE]: of("ringway_publish_queue_bytes") }),
    ],
  ],
  Shards: [
    [
      shardLoad(),
      graph(
        "Time since a probe was heard",
        "s",
        { [SHARD]: `max by (shard) (${of("ringway_probe_age_seconds")})` },
        "Every node sends itself probes through every shard. This is the longest that any has waited.",
      ),
      graph("Link failures", "ops", { [REASON]: rate("ringway_link_failures_total", "reason") }),
      gaps(),
    ],
  ],
  "Fan-out": [
    [
      graph("Busiest worker", "percentunit", {
        [NODE]: `max by (instance) (${rate("ringway_worker_busy_microseconds_total", "instance, worker")}) / 1e6`,
      }),
      graph(
        "Deliveries per socket write",
        "short",
        { [NODE]: `${rate("ringway_deliveries_total", "instance")} / ${rate("ringway_socket_writes_total", "instance")}` },
        "Rises with load, as more messages share a write.",
      ),
      graph("Buffered for clients", "bytes", { [NODE]: `sum by (instance) (${of("ringway_buffered_bytes")})` }),
      graph("Dropped messages", "ops", {
        "fan-out: {{reason}}": rate("ringway_dropped_messages_total", "reason"),
        "shard link: {{reason}}": rate("ringway_shard_dropped_total", "reason"),
      }),
    ],
  ],
  Clients: [
    [
      graph("Connections against the limit", "percentunit", {
        [NODE]: `${of("ringway_connections")} / ${of("ringway_connections_limit")}`,
      }),
      graph("Subscriptions", "short", { [NODE]: of("ringway_subscriptions") }),
      graph("Disconnects and refusals", "ops", {
        [REASON]: rate("ringway_disconnects_total", "reason"),
        "refused: {{reason}}": rate("ringway_refused_connections_total", "reason"),
      }),
      graph("Error replies", "ops", { "code {{code}}": rate("ringway_command_errors_total", "code") }),
    ],
  ],
  Nodes: [
    [
      cpu(),
      graph("Memory", "bytes", { [NODE]: of("process_resident_memory_bytes") }),
      graph("File descriptors against the limit", "percentunit", {
        [NODE]: `${of("process_open_fds")} / ${of("process_max_fds")}`,
      }),
      versions(),
    ],
  ],
});

const resize = board("resize", "now-15m", {
  Progress: [
    [
      shards(),
      figure("Nodes in a handover", "short", `sum(${of("ringway_handover_phase", 'phase!="stable"')})`),
      figure("Ring refused", "bool_yes_no", `max(${of("ringway_ring_refused")})`, 1),
      figure("Nodes without etcd", "short", `sum(1 - ${of("ringway_etcd_up")})`, 1),
      shardsDown(),
      figure("Gaps in this range", "short", `round(sum(increase(${of("ringway_gaps_total")}[$__range])))`, 1),
    ],
    [
      graph("Nodes by phase", "short", { "{{phase}}": `sum by (phase) (${of("ringway_handover_phase")})` }),
      graph("Progress of the phase", "percentunit", { [NODE]: of("ringway_handover_progress_ratio") }),
      versions(),
    ],
  ],
  Cost: [
    [
      graph("Resubscriptions", "ops", { [NODE]: rate("ringway_resubscriptions_total", "instance") }),
      cpu(),
      shardLoad(),
    ],
  ],
  "What clients notice": [
    [
      latency(),
      graph(
        "Held to keep order",
        "short",
        { [NODE]: of("ringway_fence_held_messages") },
        "Messages from a new shard that wait for the old one to catch up.",
      ),
      gaps(),
      failedPublishes(),
    ],
  ],
});

const features = board("features", "now-1h", {
  "Stores and webhooks": [
    [
      graph("Store errors", "ops", { "{{store}}": rate("ringway_store_errors_total", "store") }),
      graph("Webhook events", "ops", {
        delivered: rate("ringway_webhook_events_delivered_total"),
        "dropped: {{reason}}": rate("ringway_webhook_events_dropped_total", "reason"),
      }),
      graph("Sessions", "short", { "{{kind}}": `sum by (kind) (${of("ringway_sessions")})` }),
    ],
  ],
  History: [
    [
      graph("Appends", "ops", { "{{outcome}}": rate("ringway_history_appends_total", "outcome") }),
      graph("Recoveries", "ops", { "{{log}}: {{outcome}}": rate("ringway_recoveries_total", "log, outcome") }),
      graph("Repairs and losses", "ops", {
        "{{log}}: filled from the log": rate("ringway_recovery_filled_total", "log"),
        "{{log}}: {{reason}}": rate("ringway_recovery_interruptions_total", "log, reason"),
      }),
    ],
  ],
  Nearby: [
    [
      graph("Location updates", "ops", { "{{outcome}}": rate("ringway_nearby_updates_total", "outcome") }),
      graph("Views", "short", { "{{view}}": `sum by (view) (${of("ringway_nearby_views")})` }),
      graph("Time to open a view", "s", percentiles("ringway_nearby_snapshot_duration_seconds")),
    ],
    [
      graph("Locations waiting for the database", "short", { [NODE]: of("ringway_nearby_history_queued") }),
      graph("Location history", "ops", {
        written: rate("ringway_nearby_history_written_total"),
      }),
      graph("Drops and repairs", "ops", {
        "dropped: {{reason}}": rate("ringway_nearby_dropped_total", "reason"),
        "cache errors": rate("ringway_nearby_cache_errors_total"),
        repairs: rate("ringway_nearby_repairs_total"),
      }),
    ],
  ],
  "Online status": [
    [
      graph("Queries", "ops", {
        "{{via}}": rate("ringway_presence_queries_total", "via"),
        "degraded: {{store}}": rate("ringway_presence_degraded_total", "store"),
        "cache misses": rate("ringway_presence_cache_misses_total"),
      }),
      graph("Time to answer", "s", percentiles("ringway_presence_query_duration_seconds")),
      graph("Changes", "ops", { "{{status}}": rate("ringway_presence_changes_total", "status") }),
      graph("Cache", "bytes", { [NODE]: of("ringway_presence_cache_bytes") }),
    ],
  ],
  Assignment: [
    [
      graph("Assignments", "ops", { "{{outcome}}": rate("ringway_assignments_total", "outcome") }),
      graph("Clients on their way", "short", { [NODE]: of("ringway_assignment_pending") }),
      graph("Offered to clients", "bool_yes_no", { [NODE]: of("ringway_assignment_offered") }),
    ],
  ],
  Rooms: [
    [
      graph("Messages sent", "ops", { "{{outcome}}": rate("ringway_room_sends_total", "outcome") }),
      graph("Time to commit", "s", percentiles("ringway_room_commit_duration_seconds")),
      graph("Cursor writes", "ops", { rows: rate("ringway_room_cursor_writes_total") }),
      graph("Inboxes", "short", { [NODE]: of("ringway_inboxes") }),
    ],
  ],
});

export const boards = { overview, resize, features };
