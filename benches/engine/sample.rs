//! Messages as the Java client sends them: with a unique id, a tag and a key, to 16 queues.

use std::net::SocketAddr;

use ringmq::message::record::{Draft, Host};
use ringmq::message::{Labels, QueueKey, TagHash, TopicId};
use ringmq::store::commit_log::Batch;

pub const TOPIC: &str = "BenchmarkTest";
pub const TOPIC_ID: TopicId = TopicId(1);
pub const QUEUES: u32 = 16;
pub const UNIQUE_KEY: &str = "FD0000000000000000000000000000025E234E0E2F2A7CA820B70001";
const KEY: &str = "order-1234567";
pub const BORN_AT: i64 = 1_798_174_593_207;

const ADDED_PROPERTIES: &[u8] =
    b"CLUSTER\x01DefaultCluster\x02MSG_REGION\x01DefaultRegion\x02TRACE_ON\x01true\x02";

pub fn properties() -> String {
    format!("KEYS\x01{KEY}\x02UNIQ_KEY\x01{UNIQUE_KEY}\x02WAIT\x01true\x02TAGS\x01TagA\x02")
}

pub struct Message {
    body: Vec<u8>,
    properties: String,
    host: Host,
    labels: Labels<'static>,
}

impl Message {
    pub fn new(body_bytes: usize) -> Self {
        let mut body = vec![0; body_bytes];
        fastrand::Rng::with_seed(1).fill(&mut body);
        let host = SocketAddr::from(([127, 0, 0, 1], 10911)).into();
        let (tag, unique_key, keys) = (TagHash::of(b"TagA"), UNIQUE_KEY.as_bytes(), KEY.as_bytes());
        Self { body, properties: properties(), host, labels: Labels { tag, unique_key, keys } }
    }

    /// Makes `batch` hold `count` separate sends of this message, to each queue in turn.
    pub fn fill(&self, batch: &mut Batch, count: u32) {
        batch.clear(usize::MAX);
        for queue in (0..count).map(|at| at % QUEUES) {
            let draft = Draft {
                topic: TOPIC,
                queue,
                flag: 0,
                sys_flag: 0,
                born_at: BORN_AT,
                born_host: &self.host,
                store_host: &self.host,
                reconsume_times: 0,
                half_offset: Default::default(),
                body: &self.body,
                properties: [self.properties.as_bytes(), ADDED_PROPERTIES],
            };
            batch.push_message(TOPIC_ID, &draft, std::hint::black_box(&self.labels));
            batch.finish_append(QueueKey { topic: TOPIC_ID, queue });
        }
    }
}
