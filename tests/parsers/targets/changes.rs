//! The log's records that are not messages, in both formats. In a store they are behind a checksum
//! that no damage passes.

use ringmq::access::{Secret, UserEdit};
use ringmq::message::{LogOffset, QueueOffset, Timestamp, TopicId};
use ringmq::store::catalog::{Catalog, Change, Retention, Topic};
use ringmq::store::format::archive::{ArchiveChange, ObjectName};
use ringmq::store::format::{LockChange, LockedQueue};

use super::archive;
use super::store::sample;

const TOPIC: TopicId = TopicId(1);

fn kept_topic() -> Change {
    let mut topic = Topic { id: TOPIC, name: "T".into(), read_queues: 4, ..Topic::default() };
    topic.set_retention(Some(Retention::Forever));
    topic.set_send_limit("50MiB/s".parse().ok());
    Change::PutTopic(topic.into())
}

pub fn seeds() -> Vec<Vec<u8>> {
    let queue = LockedQueue { group: "G".into(), topic: "T".into(), broker: "a".into(), queue: 3 };
    let user = UserEdit::Add(Secret("s".into())).apply("shop", None, Timestamp(0)).unwrap();
    let name = ObjectName { topic: TOPIC, from: LogOffset(4096), nonce: 7 };
    let archived = [
        ArchiveChange::Loose(vec![name]),
        ArchiveChange::Put(vec![archive::sample_object()]),
        ArchiveChange::Floors { topic: TOPIC, first_queue: 1, offsets: vec![QueueOffset(9); 2] },
        ArchiveChange::Expire { topic: TOPIC, until: LogOffset(1 << 20) },
        ArchiveChange::Deleted(vec![name]),
    ];
    let others = [
        kept_topic(),
        Change::Locks(vec![LockChange { queue, holder: Some("c".into()) }]),
        Change::Account("shop".into(), user.map(Into::into)),
    ];
    let changes = [false, true].into_iter().flat_map(|format_2| sample::changes(300, format_2));
    changes.chain(others).chain(archived.map(Change::Archive)).map(|it| it.encode()).collect()
}

/// A change reads back, and so does a checkpoint's account of a catalog that has applied it twice.
pub fn check(input: &[u8]) -> bool {
    let Ok(change) = Change::decode(input) else { return false };
    let mut catalog = Catalog::default();
    [&kept_topic(), &change, &change].into_iter().for_each(|it| catalog.apply(it));
    for change in catalog.beyond_format_1().chain([change]) {
        assert_eq!(Change::decode(&change.encode()), Ok(change));
    }
    true
}
