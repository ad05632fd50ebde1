//! Every key of Apache's servers, and what becomes of the keys that are no setting here.
//!
//! A value that forbids something, or asks for a feature that RingMQ lacks, is objected to.
//! Apache's default never is, since a file that leaves the key out means the same.

use super::{Server, lists};

#[derive(Clone, Copy)]
pub enum Meaning {
    /// The translation turns the key into a setting.
    Setting,
    Fixed(&'static Fixed),
    /// The key is ignored, for this reason.
    NoEffect(&'static str),
}

/// A key whose behaviour cannot be chosen here.
pub struct Fixed {
    key: &'static str,
    accepted: Accepted,
    /// What RingMQ does, and what to do about it.
    pub behaviour: &'static str,
    /// A setting of RingMQ's that takes the key's place.
    pub replacement: Option<&'static str>,
}

enum Accepted {
    Word(&'static str),
    Between(u64, u64),
}

impl Fixed {
    const fn new(key: &'static str, word: &'static str, behaviour: &'static str) -> Self {
        Self { key, accepted: Accepted::Word(word), behaviour, replacement: None }
    }

    const fn replaced_by(self, setting: &'static str) -> Self {
        Self { replacement: Some(setting), ..self }
    }

    pub fn accepts(&self, value: &str) -> bool {
        let value = value.split_whitespace().next().unwrap_or_default();
        match self.accepted {
            Accepted::Word(word) => value.eq_ignore_ascii_case(word),
            Accepted::Between(least, most) => {
                value.parse().is_ok_and(|it| (least..=most).contains(&it))
            }
        }
    }
}

const DAY_SECONDS: u64 = 86_400;
const BY_NAMESRV: &str = "name servers are those of --namesrv, with one address for each name";
const NO_ACTING_MASTER: &str = "a slave never acts for its master until `ringmq cluster promote`";
const NO_LMQ: &str = "there are no light message queues";
const ALWAYS_OPEN: &str = "a broker serves as soon as it is ready; see `ringmq cluster drain`";
const TIMERS_RUN: &str = "timers are always taken and delivered";
const LISTS_TOPICS: &str = "topics are listed for every account that --access allows to";

static FIXED_AT_BROKER: &[Fixed] = &[
    Fixed::new("rejectTransactionMessage", "false", "transactions are always served"),
    Fixed::new("rejectPullConsumerEnable", "false", "pull consumers are always served"),
    Fixed::new("disableConsumeIfConsumerReadSlowly", "false", "a slow group is never disabled"),
    Fixed::new("startAcceptSendRequestTimeStamp", "0", ALWAYS_OPEN),
    Fixed::new("disappearTimeAfterStart", "-1", ALWAYS_OPEN),
    Fixed::new("fetchNamesrvAddrByAddressServer", "false", BY_NAMESRV).replaced_by("namesrv"),
    Fixed::new("fetchNameSrvAddrByDnsLookup", "false", BY_NAMESRV),
    Fixed::new("metricsExporterType", "DISABLE", "metrics are served at --http")
        .replaced_by("http"),
    Fixed::new(
        "msgTraceTopicName",
        "RMQ_SYS_TRACE_TOPIC",
        "the only built-in trace topic is RMQ_SYS_TRACE_TOPIC; create any other with `ringmq topic create`",
    ),
    Fixed::new("traceOn", "true", "clients are never told to stop tracing"),
    Fixed::new("regionId", "DefaultRegion", "the region is always DefaultRegion"),
    Fixed::new("priorityOrderAsc", "true", "a priority topic's highest queue is read first"),
    Fixed::new("useStaticSubscription", "false", "subscriptions come from consumers alone"),
    Fixed::new("lockInStrictMode", "false", "queue locks are kept by the master alone"),
    Fixed::new("enableMixedMessageType", "false", "no topic can have message.type=MIXED"),
    Fixed::new("validateSystemTopicWhenUpdateTopic", "true", "system topics cannot be changed"),
    Fixed::new("maxTopicLength", "127", "a topic's name has up to 127 bytes"),
    Fixed::new("enableCleanExpiredOffset", "false", "a group's offsets never expire"),
    Fixed::new("enableLmq", "false", NO_LMQ),
    Fixed::new("enableMultiDispatch", "false", NO_LMQ),
    Fixed::new("filterServerNums", "0", "there are no filter servers; use SQL92 filters"),
    Fixed::new("messageStorePlugIn", "", "there are no store plug-ins, and no tiered storage"),
    Fixed::new("readOnlyCommitLogStorePaths", "", "the log is in one directory"),
    Fixed::new("duplicationEnable", "false", "the log is copied by RingMQ's own slaves alone"),
    Fixed::new("readUnCommitted", "false", "consumers see only what is committed"),
    Fixed::new("asyncLearner", "false", "a synchronous master counts every slave's copy"),
    Fixed::new(
        "enableAutoInSyncReplicas",
        "false",
        "a synchronous master never settles for one copy",
    ),
    Fixed::new("enableSlaveActingMaster", "false", NO_ACTING_MASTER),
    Fixed::new("enableRemoteEscape", "false", NO_ACTING_MASTER),
    Fixed::new("timerWheelEnable", "true", TIMERS_RUN),
    Fixed::new("timerStopEnqueue", "false", TIMERS_RUN),
    Fixed::new("timerStopDequeue", "false", TIMERS_RUN),
    Fixed::new("timerRocksDBStopScan", "false", TIMERS_RUN),
    Fixed {
        key: "timerMaxDelaySec",
        accepted: Accepted::Between(3 * DAY_SECONDS, 366 * DAY_SECONDS),
        behaviour: "a timer may be up to 366 days ahead",
        replacement: None,
    },
];

static FIXED_AT_NAME_SERVER: &[Fixed] = &[
    Fixed::new(
        "orderMessageEnable",
        "false",
        "it is kept in data-dir, and set with `mqadmin updateNamesrvConfig`",
    ),
    Fixed::new("clusterTest", "false", "routes never come from another name server"),
    Fixed::new(
        "enableControllerInNamesrv",
        "false",
        "a controller is a server of its own, `ringmq controller`",
    ),
    Fixed::new("supportActingMaster", "false", NO_ACTING_MASTER),
    Fixed::new("notifyMinBrokerIdChanged", "false", NO_ACTING_MASTER),
    Fixed::new("needWaitForService", "false", "a name server answers as soon as it is ready"),
    Fixed::new("enableAllTopicList", "true", LISTS_TOPICS),
    Fixed::new("enableTopicList", "true", LISTS_TOPICS),
];

static FIXED_AT_BOTH: &[Fixed] = &[
    Fixed::new("useTLS", "false", "a broker calls other servers over TLS only with --tls-ca")
        .replaced_by("tls-ca"),
    Fixed::new("socksProxyConfig", "{}", "other servers are called directly"),
];

/// Keys, separated by spaces, and why they have no effect.
type Inert = (&'static str, &'static str);

const INERT_AT_BROKER: &[Inert] = &[
    ("deleteWhen", "segments expire at any hour"),
    (
        "diskMaxUsedSpaceRatio diskSpaceWarningLevelRatio diskSpaceCleanForciblyRatio \
         cleanFileForciblyEnable logicalDiskSpaceCleanForciblyThreshold replicasPerDiskPartition",
        "a full disk refuses sends, and deletes nothing early; see --retention-size",
    ),
    (
        "storePathConsumeQueue storePathIndex storeCheckpoint abortFile",
        "all files but the log are in data-dir",
    ),
    ("enablePropertyFilter filterSupportRetry", "SQL92 filters need no setting"),
    (
        "slaveReadEnable traceTopicEnable recallMessageEnable messageIndexEnable \
         indexFileWriteEnable indexFileReadEnable longPollingEnable litePullMessageEnable \
         storeReplyMessageEnable useServerSideResetOffset clusterTopicEnable brokerTopicEnable \
         enableRegisterProducer",
        "this is always on",
    ),
    (
        "notifyConsumerIdsChangedEnable realTimeNotifyConsumerChange",
        "members are told of changes unless their group's own setting says otherwise",
    ),
    ("allowRecallWhenBrokerNotWriteable", "no setting limits recalls"),
    ("enableCreateSysGroup", "--auto-create-groups decides for every name"),
    ("enableCompaction", "compacted topics are refused"),
    (
        "brokerIP2 haListenPort haMasterAddress",
        "replicas find each other through the name servers, and use the broker's own address and port",
    ),
    (
        "totalReplicas slaveTimeout haMaxGapNotInSync",
        "a synchronous master waits 2 s for one slave",
    ),
    (
        "flushIntervalCommitLog flushCommitLogTimed flushCommitLogLeastPages flushCommitLogThoroughInterval",
        "an asynchronous flush follows within 500 ms",
    ),
    ("flushConsumerOffsetInterval", "offsets are logged within a second"),
    (
        "brokerFastFailureEnable waitTimeMillsInSendQueue osPageCacheBusyTimeOutMills \
         syncFlushTimeout putMessageTimeout timerCongestNumEachSlot",
        "a busy broker slows its producers down, and refuses sends only if its disk stalls",
    ),
    (
        "maxTransferBytesOnMessageInMemory maxTransferCountOnMessageInMemory \
         maxTransferBytesOnMessageInDisk maxTransferCountOnMessageInDisk pullBatchMaxMessageCount",
        "a pull returns up to 32 messages and 256 KiB",
    ),
    ("maxMsgsNumBatch defaultQueryMaxNum", "a look-up by key returns up to 64 messages"),
    ("channelExpiredTimeout", "a client that is silent for 120 s is disconnected"),
    ("timerPrecisionMs timerRocksDBPrecisionMs", "timers are kept to the millisecond"),
    (
        "checkCRCOnRecover enabledAppendPropCRC forceVerifyPropCRC",
        "each record has a checksum, which is always checked",
    ),
    ("clusterName", "the cluster is named by brokerClusterName"),
    (lists::POP_AND_LITE, "it tunes Apache's own way of POP, or is for lite topics"),
    (lists::ELECTION, "it is for DLedger, or tunes what RingMQ's controllers do by themselves"),
    (lists::STATISTICS, "it is for Apache's statistics; RingMQ's are served at --http"),
    (lists::AUTHENTICATION, "the rules of --access alone decide who may do what"),
    (lists::BROKER_TUNING, TUNING),
];

const INERT_AT_CONTROLLER: &[Inert] =
    &[(lists::CONTROLLER, "it tunes what RingMQ's controllers do by themselves")];

const INERT_AT_NAME_SERVER: &[Inert] = &[
    ("kvConfigPath configStorePath", "the key-value table is in data-dir"),
    (
        "deleteTopicWithBrokerRegistration",
        "RingMQ's brokers take their deleted topics out of the routes",
    ),
    (lists::NAME_SERVER_TUNING, TUNING),
];

const INERT_AT_BOTH: &[Inert] = &[
    ("rocketmqHome brokerConfigPath", "no file of Apache's installation is read"),
    ("configBlackList", "a request can change only brokerPermission and orderMessageEnable"),
    ("serverChannelMaxIdleTimeSeconds", "a client that is silent for 120 s is disconnected"),
    (lists::NETWORK_TUNING, TUNING),
];

const TUNING: &str = "it only tunes the internals of Apache's server";

type Entry = (&'static str, Meaning);

fn entries(fixed: &'static [Fixed], inert: &'static [Inert]) -> impl Iterator<Item = Entry> {
    let inert = inert.iter().flat_map(|&(keys, reason)| {
        keys.split_whitespace().map(move |key| (key, Meaning::NoEffect(reason)))
    });
    fixed.iter().map(|it| (it.key, Meaning::Fixed(it))).chain(inert)
}

/// All the keys, as one kind of server sees them.
pub struct Keys(Vec<Entry>);

impl Keys {
    pub fn of(server: Server) -> Self {
        let setting = |key| (key, Meaning::Setting);
        let only_if = |is_own, reason| {
            move |(key, meaning)| (key, if is_own { meaning } else { Meaning::NoEffect(reason) })
        };
        let of_broker =
            super::broker_keys().map(setting).chain(entries(FIXED_AT_BROKER, INERT_AT_BROKER));
        let of_broker = of_broker.map(only_if(server.has_broker(), "it is a broker's key"));
        let of_name_server = entries(FIXED_AT_NAME_SERVER, INERT_AT_NAME_SERVER).map(only_if(
            matches!(server, Server::Namesrv | Server::Standalone),
            "it is a name server's key",
        ));
        let of_both = super::LISTENER_KEYS
            .into_iter()
            .map(setting)
            .chain(entries(FIXED_AT_BOTH, INERT_AT_BOTH));
        let of_controller = super::failover::CONTROLLER_KEYS.into_iter().map(setting);
        let of_controller = of_controller.chain(entries(&[], INERT_AT_CONTROLLER));
        let of_controller =
            of_controller.map(only_if(server == Server::Controller, "it is a controller's key"));
        Self(of_both.chain(of_broker).chain(of_name_server).chain(of_controller).collect())
    }

    pub fn meaning(&self, key: &str) -> Option<Meaning> {
        self.0.iter().find(|(known, _)| *known == key).map(|(_, meaning)| *meaning)
    }

    /// The key that an unknown one was meant to be, if a slip in that key would matter. A quarter
    /// of its letters may be wrong, up to three, and it may have a prefix such as `rocketmq.`.
    pub fn near_miss(&self, unknown: &str) -> Option<&'static str> {
        const LONGEST_COMPARED: usize = 64;
        let written = letters(unknown.rsplit('.').next()?);
        let allowed = (written.len() / 4).min(3);
        let distance = |key| strsim::osa_distance(&written, &letters(key));
        let near = self.0.iter().filter(|(key, _)| {
            written.len() <= LONGEST_COMPARED && key.len().abs_diff(written.len()) <= allowed
        });
        let (key, meaning) = near.min_by_key(|(key, _)| distance(key))?;
        (distance(key) <= allowed && !matches!(meaning, Meaning::NoEffect(_))).then_some(key)
    }
}

/// A key without its capitals and signs.
pub fn letters(key: &str) -> String {
    key.replace(|it: char| !it.is_alphanumeric(), "").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_has_two_meanings() {
        let mut keys = Vec::from_iter(Keys::of(Server::Standalone).0.into_iter().map(|it| it.0));
        keys.sort_unstable();
        assert_eq!(keys.windows(2).find(|pair| pair[0] == pair[1]), None);
    }
}
