//! A broker's metrics. Dashboards and alerts rely on these names.

use crate::metrics::Metric;

// Apache's.
pub const MESSAGES_IN: Metric = ("rocketmq_messages_in_total", "Messages that joined a queue.");
pub const BYTES_IN: Metric = ("rocketmq_throughput_in_total", "Their bytes, as stored.");
pub const MESSAGES_OUT: Metric = ("rocketmq_messages_out_total", "Messages given to consumers.");
pub const BYTES_OUT: Metric = ("rocketmq_throughput_out_total", "Their bytes, as stored.");
pub const LAG: Metric = ("rocketmq_consumer_lag_messages", "Messages ready or in flight.");
/// Apache's manual has each name without its unit, and its Prometheus endpoint with it.
pub const LAG_TIME: [Metric; 2] = [
    ("rocketmq_consumer_lag_latency", "The age of the oldest of the lag, in milliseconds."),
    ("rocketmq_consumer_lag_latency_milliseconds", "The age of the oldest of the lag."),
];
pub const READY: Metric = ("rocketmq_consumer_ready_messages", "Messages that no consumer has.");
pub const IN_FLIGHT: Metric =
    ("rocketmq_consumer_inflight_messages", "Messages given and not yet acknowledged.");
pub const PRODUCERS: Metric = ("rocketmq_producer_connections", "Connections of producers.");
pub const CONSUMERS: Metric = ("rocketmq_consumer_connections", "Connections of a group.");
pub const TOPICS: Metric = ("rocketmq_topic_number", "Topics.");
pub const GROUPS: Metric = ("rocketmq_consumer_group_number", "Consumer groups.");
pub const PERMISSION: Metric = ("rocketmq_broker_permission", "4 for reading, plus 2 for writing.");
pub const TIMERS: Metric = ("rocketmq_timing_messages", "Delayed messages and retries that wait.");
pub const HALVES: Metric = ("rocketmq_half_messages", "Undecided transactions.");
pub const DEAD_LETTERS: Metric =
    ("rocketmq_send_to_dlq_messages_total", "Messages that became dead letters.");
pub const STORAGE_SIZE: [Metric; 2] = [
    ("rocketmq_storage_size", "The bytes of the retained log."),
    ("rocketmq_storage_size_bytes", "The retained log."),
];
pub const FLUSH_BEHIND: Metric =
    ("rocketmq_storage_flush_behind_bytes", "Log that is written and not yet durable.");
pub const DISPATCH_BEHIND: Metric =
    ("rocketmq_storage_dispatch_behind_bytes", "Log that the index files do not cover yet.");
pub const STORAGE: [(&str, &str); 2] = [("storage_type", "local"), ("storage_medium", "disk")];

// RingMQ's own.
pub const ROLE: Metric = ("ringmq_role", "1 for the role that this node has.");
pub const FOLLOWING: Metric = ("ringmq_following", "Whether this slave follows a master.");
pub const CONNECTED: Metric = ("ringmq_replica_connected", "Whether a known slave is connected.");
pub const REPLICA_BYTES: Metric = ("ringmq_replica_lag_bytes", "Log that a slave lacks.");
pub const REPLICA_SECONDS: Metric =
    ("ringmq_replica_lag_seconds", "The age of the oldest write that a slave lacks.");
pub const ALONE: Metric =
    ("ringmq_going_alone", "Whether this synchronous master acknowledges with one copy.");
pub const REFUSED: Metric = ("ringmq_refused_requests_total", "Requests that were refused.");
pub const UNCONFIRMED: Metric =
    ("ringmq_unconfirmed_sends_total", "Sends that were stored, and that no slave confirmed.");
pub const NAME_SERVERS: Metric =
    ("ringmq_unreachable_name_servers", "Name servers that it is not registered with.");
pub const DISK_USED: Metric = ("ringmq_disk_used_bytes", "In use on the log's volume.");
pub const DISK_FREE: Metric = ("ringmq_disk_free_bytes", "Available on that volume.");
pub const STAGES: Metric = ("ringmq_stage_duration_seconds", "The time that each stage takes.");
pub const PULLED: Metric = ("ringmq_pulled_messages_total", "Messages pulled, by their source.");
pub const POPPED: Metric =
    ("ringmq_popped_messages_total", "Messages that POP handed out, by what became of them.");
pub const POP_ROOM: Metric =
    ("ringmq_pop_room_messages", "How many more messages can be in flight by POP.");
pub const GRPC_CALLS: Metric =
    ("ringmq_grpc_calls_total", "gRPC calls, by their method and status.");
pub const GRPC_CONNECTIONS: Metric = ("ringmq_grpc_connections", "Connections of gRPC clients.");
pub const GRPC_LEASES: Metric =
    ("ringmq_grpc_leased_messages", "Messages that gRPC push consumers have in hand.");
pub const LEFT_OUT: Metric = ("ringmq_metrics_left_out", "What has no series in this scrape.");
pub const UNCOUNTED: Metric =
    ("ringmq_uncounted_messages_total", "Messages in or out that found no room for a counter.");

pub const QUORUM: Metric =
    ("ringmq_controller_quorum", "Whether a majority of the node's controllers answers.");
pub const BLOCKED: Metric =
    ("ringmq_failover_blocked", "Whether the broker lacks a master, and gets none by itself.");
pub const ENROLLED: Metric = ("ringmq_failover_nodes", "The nodes that the controllers know.");
pub const MEMBERS: Metric = ("ringmq_sync_set_members", "The nodes in the sync set.");
pub const LOST_CONTROLLERS: Metric =
    ("ringmq_unreachable_controllers", "The controllers that do not answer the node.");
pub const ARCHIVE_OBJECTS: Metric = ("ringmq_archive_objects", "Objects in the archive.");
pub const ARCHIVE_OBJECTS_LIMIT: Metric =
    ("ringmq_archive_objects_limit", "The most that --memory allows.");
pub const ARCHIVE_BYTES: Metric = ("ringmq_archive_bytes", "Their size.");
pub const ARCHIVE_READ: Metric =
    ("ringmq_archive_read_bytes_total", "Bytes read from the archive.");
pub const ARCHIVE_WRITTEN: Metric =
    ("ringmq_archive_written_bytes_total", "Bytes of finished uploads.");
pub const ARCHIVE_FAULTS: Metric =
    ("ringmq_archive_faults_total", "Failed requests to the archive.");
pub const ARCHIVE_BEHIND: Metric =
    ("ringmq_archive_behind_bytes", "Sealed log that is due to be copied.");
pub const ARCHIVE_FAILING: Metric =
    ("ringmq_archive_failing", "Whether the latest attempt to archive has failed.");
pub const ARCHIVE_HOLDS_LOG: Metric =
    ("ringmq_archive_holds_log", "Whether a segment cannot expire until it is copied.");
pub const LIMIT_MESSAGES: Metric = ("ringmq_limit_messages_per_second", "A limit on messages.");
pub const LIMIT_BYTES: Metric = ("ringmq_limit_bytes_per_second", "A limit on bytes.");
pub const SLOWED: Metric = ("ringmq_limit_slowed_total", "Requests that a limit has made wait.");
pub const SLOWED_SECONDS: Metric = ("ringmq_limit_slowed_seconds_total", "Their waits.");
pub const OVER_LIMIT: Metric =
    ("ringmq_limit_refused_total", "Sends that would have waited too long.");
