//! The numbers that name requests and their results.

/// What a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestCode(pub i32);

impl RequestCode {
    pub const SEND: Self = Self(10);
    pub const PULL: Self = Self(11);
    pub const QUERY_MESSAGE: Self = Self(12);
    pub const QUERY_OFFSET: Self = Self(14);
    pub const COMMIT_OFFSET: Self = Self(15);
    pub const PUT_TOPIC: Self = Self(17);
    pub const SEARCH_OFFSET: Self = Self(29);
    pub const MAX_OFFSET: Self = Self(30);
    pub const MIN_OFFSET: Self = Self(31);
    pub const EARLIEST_STORE_TIME: Self = Self(32);
    pub const VIEW_MESSAGE: Self = Self(33);
    pub const HEARTBEAT: Self = Self(34);
    pub const UNREGISTER_CLIENT: Self = Self(35);
    pub const SEND_BACK: Self = Self(36);
    pub const END_TRANSACTION: Self = Self(37);
    pub const LIST_MEMBERS: Self = Self(38);
    pub const CHECK_TRANSACTION: Self = Self(39);
    pub const MEMBERS_CHANGED: Self = Self(40);
    pub const LOCK_QUEUES: Self = Self(41);
    pub const UNLOCK_QUEUES: Self = Self(42);
    pub const CHECK_SUBSCRIPTION: Self = Self(46);
    pub const PUT_GROUP: Self = Self(200);
    pub const DELETE_TOPIC: Self = Self(215);
    pub const SEND_COMPACT: Self = Self(310);
    pub const SEND_BATCH: Self = Self(320);
    pub const SEND_REPLY: Self = Self(324);
    pub const SEND_REPLY_COMPACT: Self = Self(325);
    pub const PUSH_REPLY: Self = Self(326);
    pub const LITE_PULL: Self = Self(361);
    pub const RECALL: Self = Self(370);
    /// RingMQ's own, far from Apache's codes.
    pub const STAGE_HISTOGRAMS: Self = Self(30_001);

    // Requests to a name server.
    pub const REGISTER_BROKER: Self = Self(103);
    pub const UNREGISTER_BROKER: Self = Self(104);
    pub const ROUTE: Self = Self(105);
    pub const CLUSTER_INFO: Self = Self(106);
    pub const ALL_TOPICS: Self = Self(206);
    pub const DELETE_ROUTE: Self = Self(216);
    pub const CLUSTER_TOPICS: Self = Self(224);
    pub const SYSTEM_TOPICS: Self = Self(304);
    pub const QUERY_DATA_VERSION: Self = Self(322);
    pub const BROKER_HEARTBEAT: Self = Self(904);
}

/// The code in a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub i32);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const SYSTEM_ERROR: Self = Self(1);
    pub const NOT_SUPPORTED: Self = Self(3);
    pub const MESSAGE_ILLEGAL: Self = Self(13);
    pub const UNAVAILABLE: Self = Self(14);
    pub const NO_PERMISSION: Self = Self(16);
    pub const NO_TOPIC: Self = Self(17);
    pub const PULL_NOT_FOUND: Self = Self(19);
    pub const PULL_AGAIN: Self = Self(20);
    pub const PULL_OFFSET_MOVED: Self = Self(21);
    pub const NOT_FOUND: Self = Self(22);
    pub const BAD_SUBSCRIPTION: Self = Self(23);
    pub const NO_SUBSCRIPTION: Self = Self(24);
    pub const STALE_SUBSCRIPTION: Self = Self(25);
    pub const NO_GROUP: Self = Self(26);
    pub const INVALID_PARAMETER: Self = Self(29);
    pub const CLIENT_TIMEOUT: Self = Self(207);
    pub const POLLING_FULL: Self = Self(209);
    pub const ILLEGAL_OPERATION: Self = Self(604);
}
