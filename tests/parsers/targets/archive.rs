//! An object of the archive whose damage passes the checksums. An input is a list of overwrites: each
//! has a position in two bytes, a length in one, and its data.

use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use ringmq::bucket::{Bucket, Fault, Location};
use ringmq::message::record::{Record, Stamps};
use ringmq::message::{LogOffset, QueueKey, QueueOffset, Timestamp, TopicId};
use ringmq::store::archive::{ArchivedQueue, ObjectWriter, Objects, checksum, path};
use ringmq::store::catalog::ArchivedTopic;
use ringmq::store::format::archive::{Object, ObjectName};
use ringmq::store::key_index::{Among, Query};

use super::bodies::draft;

const LOG_ID: u64 = 7;
const NAME: ObjectName = ObjectName { topic: TopicId(1), from: LogOffset(0), nonce: 9 };
const UNTIL: LogOffset = LogOffset(1 << 20);
/// The offsets in each queue. A gap begins a new block.
const QUEUES: [&[u64]; 3] = [&[0, 1, 3, 5], &[], &[4]];
const END: QueueOffset = QueueOffset(6);

struct Sample {
    bucket: Arc<Bucket>,
    file: PathBuf,
    object: Object,
    bytes: Vec<u8>,
    /// Each piece, without its checksum.
    pieces: Vec<Range<usize>>,
}

static SAMPLE: LazyLock<Sample> = LazyLock::new(|| {
    // The test and each fuzzer have a directory of their own, which their next run uses again.
    let root = std::env::current_exe().unwrap().with_extension("archive");
    fs::create_dir_all(&root).unwrap();
    let bucket = Bucket::open(Location::Directory(root.clone())).unwrap();
    let (object, file) = (write_object(&bucket), root.join(path(LOG_ID, &NAME)));
    let (bytes, mut pieces, mut start) = (fs::read(&file).unwrap(), Vec::new(), 0);
    for end in 0..=bytes.len() - 4 {
        if start < end && bytes[end..][..4] == checksum(&NAME, start as u64, &bytes[start..end]) {
            pieces.push(std::mem::replace(&mut start, end + 4)..end);
        }
    }
    assert_eq!(start, bytes.len());
    Sample { bucket, file, object, bytes, pieces }
});

fn write_object(bucket: &Arc<Bucket>) -> Object {
    let upload = bucket.upload(path(LOG_ID, &NAME), 1 << 20);
    let mut writer = ObjectWriter::new(upload, NAME, UNTIL, Timestamp(99));
    let host = SocketAddr::from(([127, 0, 0, 1], 1)).into();
    for (queue, offsets) in (0..).zip(QUEUES) {
        for &offset in offsets {
            let (mut bytes, at) = (Vec::new(), 10 * offset + u64::from(queue));
            draft(&host, queue, b"body").encode(&mut bytes);
            let (queue_offset, log_offset) = (QueueOffset(offset), LogOffset(1000 * at));
            Stamps { queue_offset, log_offset, stored_at: Timestamp(at) }.write(&mut bytes);
            writer.push(&Record::stored(&bytes)).unwrap();
        }
        writer.end_queue(END).unwrap();
    }
    writer.finish().unwrap()
}

pub fn sample_object() -> Object {
    SAMPLE.object
}

/// No damage; a changed byte at the start and in the middle of each piece; and a slot whose queue
/// ends at the last of all offsets.
pub fn seeds() -> Vec<Vec<u8>> {
    let places = SAMPLE.pieces.iter().flat_map(|it| [it.start, it.start + it.len() / 2]);
    let edits = places.map(|at| [&(at as u16).to_be_bytes()[..], &[1, 2]].concat());
    let end_at = (SAMPLE.object.directory_at as u16 + 8).to_be_bytes();
    edits.chain([vec![0; 3], [&end_at[..], &[8], &[0xFF; 8]].concat()]).collect()
}

pub fn check(mut edits: &[u8]) -> bool {
    let (Sample { bucket, file, object, pieces, .. }, mut bytes) = (&*SAMPLE, SAMPLE.bytes.clone());
    while let Some(&[high, low, length]) = edits.split_off(..3) {
        let data = edits.split_off(..usize::from(length).min(edits.len())).unwrap_or_default();
        let at = usize::from(u16::from_be_bytes([high, low])) % bytes.len();
        bytes[at..].iter_mut().zip(data).for_each(|(byte, new)| *byte = *new);
    }
    for piece in pieces {
        let forged = checksum(&NAME, piece.start as u64, &bytes[piece.clone()]);
        bytes[piece.end..][..4].copy_from_slice(&forged);
    }
    // A file that is truncated and written again would be flushed to the disk each time.
    fs::File::options().write(true).open(file).unwrap().write_all(&bytes).unwrap();
    let objects = Arc::new(Objects::new(bucket.clone(), LOG_ID, 1 << 20));
    let is_readable = bucket.wait(read(objects, *object));
    assert!(is_readable || bytes != SAMPLE.bytes, "an intact object cannot be read");
    is_readable
}

/// Reads in every way, and tells whether each way gave all the messages.
async fn read(objects: Arc<Objects>, object: Object) -> bool {
    let mut topic = ArchivedTopic::default();
    topic.objects.push_back(object);
    let stored = Timestamp(0)..=Timestamp(u64::MAX);
    let (key, among) = (b"k".into(), Among::Both);
    let query = Query { topic: NAME.topic, key, among, stored, most: 8, most_bytes: 1 << 20 };
    let mut all_read = objects.verify(&object).await.is_ok();
    let mut found = 0;
    all_read &= objects.find(&topic, &query, UNTIL, &mut |_| found += 1).await.is_ok();
    all_read &= found == object.messages;
    for (queue, stored) in (0..).zip(QUEUES) {
        let key = QueueKey { topic: NAME.topic, queue };
        let queue = ArchivedQueue { objects: objects.clone(), topic: topic.clone(), key };
        for offset in (0..END.0).map(QueueOffset) {
            all_read &=
                pull(&queue, offset).await.is_ok_and(|it| (it > 0) == stored.contains(&offset.0));
        }
    }
    all_read
}

/// Whatever is served is a whole record, at the offset that was asked for. Returns their number.
async fn pull(queue: &ArchivedQueue, from: QueueOffset) -> Result<usize, Fault> {
    queue.search(Timestamp(10 * from.0)).await?;
    queue.stored_at(from).await?;
    queue.next_message(from).await?;
    let messages = Vec::from_iter((from.0..).map(QueueOffset).zip(queue.entries(from, 4).await?));
    let mut offsets = messages.iter().map(|it| it.0);
    let mut visit = |bytes: bytes::Bytes| {
        assert_eq!(Some(Record::stored(&bytes).stamps().queue_offset), offsets.next());
    };
    queue.records(&messages, &mut visit).await
}
