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
    pub const ASSIGNMENT: Self = Self(400);
    pub const POP: Self = Self(200_050);
    pub const ACK: Self = Self(200_051);
    pub const PEEK: Self = Self(200_052);
    pub const CHANGE_INVISIBLE_TIME: Self = Self(200_053);
    pub const NOTIFICATION: Self = Self(200_054);
    pub const POLLING_INFO: Self = Self(200_055);
    pub const ACK_BATCH: Self = Self(200_151);
    /// RingMQ's own, far from Apache's codes.
    pub const STAGE_HISTOGRAMS: Self = Self(30_001);
    pub const DEFERRED_COUNTS: Self = Self(30_002);
    pub const COUNT_DEFERRED: Self = Self(30_003);
    pub const LIST_DEFERRED: Self = Self(30_004);
    pub const CANCEL_DEFERRED: Self = Self(30_005);
    pub const LOG_DEAD_LETTERS: Self = Self(30_006);
    /// To a name server.
    pub const FORGET_BROKER: Self = Self(30_007);
    pub const TOPIC_SUMMARIES: Self = Self(30_008);
    pub const GROUP_SUMMARIES: Self = Self(30_009);

    // RingMQ's own, between the replicas of a broker and from the tools that steer them.
    pub const REPLICA_STATE: Self = Self(30_010);
    pub const FOLLOW: Self = Self(30_011);
    pub const FETCH: Self = Self(30_012);
    pub const CONFIRM: Self = Self(30_013);
    pub const SNAPSHOT: Self = Self(30_014);
    pub const SNAPSHOT_PIECE: Self = Self(30_015);
    pub const HAND_OVER_OFFSETS: Self = Self(30_016);
    pub const FENCE: Self = Self(30_017);
    pub const PROMOTE: Self = Self(30_018);
    pub const RETIRE: Self = Self(30_019);
    pub const GO_ALONE: Self = Self(30_020);
    pub const RELEASE: Self = Self(30_021);
    /// Names the client whose requests a replica passes on over this connection.
    pub const FORWARD_FOR: Self = Self(30_022);

    /// RingMQ's own, for accounts: two from tools to a broker, and one from a broker to a name server.
    pub const EDIT_ACCOUNT: Self = Self(30_040);
    pub const ACCOUNTS: Self = Self(30_041);
    pub const REGISTER_ACCOUNTS: Self = Self(30_042);
    // Requests to a controller: RingMQ's own, and then those of Apache's tools.
    pub const REPORT_STATUS: Self = Self(30_030);
    pub const AWAIT_RECORD: Self = Self(30_031);
    pub const ORDER: Self = Self(30_032);
    pub const CONTROLLER_STATE: Self = Self(30_033);
    pub const ADD_CONTROLLER: Self = Self(30_034);
    pub const REMOVE_CONTROLLER: Self = Self(30_035);
    pub const RAFT: Self = Self(30_036);
    pub const ELECT_MASTER: Self = Self(1002);
    pub const CONTROLLER_METADATA: Self = Self(1005);
    pub const SYNC_STATE: Self = Self(1006);
    /// To a broker.
    pub const BROKER_EPOCH: Self = Self(1007);
    pub const SET_CONTROLLER_CONFIG: Self = Self(1009);
    pub const CONTROLLER_CONFIG: Self = Self(1010);
    pub const CLEAN_BROKER: Self = Self(1011);

    // Requests from tools to a broker, and those that it passes on to consumers.
    pub const ALL_TOPIC_CONFIGS: Self = Self(21);
    pub const SET_BROKER_CONFIG: Self = Self(25);
    pub const BROKER_CONFIG: Self = Self(26);
    pub const RUNTIME_INFO: Self = Self(28);
    pub const ALL_OFFSETS: Self = Self(43);
    pub const DELAY_OFFSETS: Self = Self(45);
    pub const ALL_GROUP_CONFIGS: Self = Self(201);
    pub const TOPIC_STATS: Self = Self(202);
    pub const CONSUMER_CONNECTIONS: Self = Self(203);
    pub const PRODUCER_CONNECTIONS: Self = Self(204);
    pub const DELETE_GROUP: Self = Self(207);
    pub const CONSUME_STATS: Self = Self(208);
    pub const RESET_CLIENT_OFFSETS: Self = Self(220);
    pub const CLIENT_OFFSETS: Self = Self(221);
    pub const RESET_OFFSETS: Self = Self(222);
    pub const MEMBER_OFFSETS: Self = Self(223);
    pub const GROUPS_OF_TOPIC: Self = Self(300);
    pub const TIME_SPANS: Self = Self(303);
    pub const BROKER_SYSTEM_TOPICS: Self = Self(305);
    pub const RUNNING_INFO: Self = Self(307);
    pub const CONSUME_DIRECTLY: Self = Self(309);
    pub const CLONE_OFFSETS: Self = Self(314);
    pub const COUNTER: Self = Self(315);
    pub const ALL_CONSUME_STATS: Self = Self(317);
    pub const ALL_PRODUCERS: Self = Self(328);
    pub const TOPICS_OF_GROUP: Self = Self(343);
    pub const SUBSCRIPTION: Self = Self(345);
    pub const TOPIC_CONFIG: Self = Self(351);
    pub const GROUP_CONFIG: Self = Self(352);
    pub const SET_MODE: Self = Self(401);
    pub const ALL_MODES: Self = Self(402);
    pub const HA_STATUS: Self = Self(907);
    pub const CREATE_USER: Self = Self(3001);
    pub const UPDATE_USER: Self = Self(3002);
    pub const DELETE_USER: Self = Self(3003);
    pub const USER: Self = Self(3004);
    pub const USERS: Self = Self(3005);
    pub const CREATE_ACL: Self = Self(3006);
    pub const UPDATE_ACL: Self = Self(3007);
    pub const DELETE_ACL: Self = Self(3008);
    pub const ACL: Self = Self(3009);
    pub const ACLS: Self = Self(3010);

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
    pub const PUT_VALUE: Self = Self(100);
    pub const GET_VALUE: Self = Self(101);
    pub const DELETE_VALUE: Self = Self(102);
    pub const WIPE_WRITE_PERM: Self = Self(205);
    pub const REGISTER_TOPIC: Self = Self(217);
    pub const LIST_VALUES: Self = Self(219);
    pub const UNIT_TOPICS: Self = Self(311);
    pub const UNIT_SUBSCRIBED_TOPICS: Self = Self(312);
    pub const ONLY_UNIT_SUBSCRIBED_TOPICS: Self = Self(313);
    pub const SET_NAME_SERVER_CONFIG: Self = Self(318);
    pub const NAME_SERVER_CONFIG: Self = Self(319);
    pub const ADD_WRITE_PERM: Self = Self(327);
    pub const REPLICAS: Self = Self(901);

    pub fn is_between_replicas(self) -> bool {
        (Self::REPLICA_STATE.0..=Self::RELEASE.0).contains(&self.0)
    }

    /// Whether a producer or a consumer needs the master for this.
    #[inline]
    pub fn needs_master(self) -> bool {
        self.is_send()
            || matches!(
                self,
                Self::SEND_REPLY
                    | Self::SEND_REPLY_COMPACT
                    | Self::SEND_BACK
                    | Self::END_TRANSACTION
                    | Self::RECALL
                    | Self::LOCK_QUEUES
                    | Self::UNLOCK_QUEUES
                    | Self::POP
                    | Self::ACK
                    | Self::ACK_BATCH
                    | Self::CHANGE_INVISIBLE_TIME
                    | Self::NOTIFICATION
                    | Self::POLLING_INFO
            )
    }

    /// Whether a tool changes topics, groups, offsets or accounts with this.
    pub fn is_a_tools_change(self) -> bool {
        matches!(
            self,
            Self::PUT_TOPIC
                | Self::DELETE_TOPIC
                | Self::PUT_GROUP
                | Self::DELETE_GROUP
                | Self::SET_MODE
                | Self::SET_BROKER_CONFIG
                | Self::RESET_OFFSETS
                | Self::CLONE_OFFSETS
        ) || self.changes_an_account()
    }

    pub fn changes_an_account(self) -> bool {
        matches!(
            self,
            Self::EDIT_ACCOUNT
                | Self::CREATE_USER
                | Self::UPDATE_USER
                | Self::DELETE_USER
                | Self::CREATE_ACL
                | Self::UPDATE_ACL
                | Self::DELETE_ACL
        )
    }

    pub fn is_for_lite_topics(self) -> bool {
        (200_070..=200_079).contains(&self.0)
    }

    pub fn is_send(self) -> bool {
        matches!(self, Self::SEND | Self::SEND_COMPACT | Self::SEND_BATCH)
    }
}

/// The code in a reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status(pub i32);

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const SYSTEM_ERROR: Self = Self(1);
    pub const NOT_SUPPORTED: Self = Self(3);
    pub const NO_SLAVE: Self = Self(11);
    pub const SLAVE_TIMEOUT: Self = Self(12);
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
    pub const GROUP_OFFLINE: Self = Self(206);
    pub const CLIENT_TIMEOUT: Self = Self(207);
    pub const NO_MESSAGE: Self = Self(208);
    pub const POLLING_FULL: Self = Self(209);
    pub const POLLING_TIMEOUT: Self = Self(210);
    pub const ILLEGAL_OPERATION: Self = Self(604);
    pub const NOT_LEADER: Self = Self(2007);
}
