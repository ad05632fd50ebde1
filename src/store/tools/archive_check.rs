//! Checks the objects that a store's log says its archive has.

use std::sync::Arc;

use super::inspection::Inspection;
use super::stopped::{Progress, Watch};
use crate::bucket::{Bucket, Fault};
use crate::display::times::date;
use crate::store::archive::Objects;
use crate::store::catalog::Archived;

const MEMORY_BYTES: usize = 64 << 20;

impl Inspection {
    pub fn archived(&self) -> &Archived {
        &self.replay.catalog.archived
    }

    /// A line for each object that is missing or corrupt. It fails if the archive cannot be read at all.
    pub fn check_archive(&self, bucket: Arc<Bucket>, watch: Watch) -> Result<Vec<String>, Fault> {
        let objects = Objects::new(bucket, self.layout.log.id, MEMORY_BYTES);
        let (mut faults, mut done_bytes, total_bytes) = (Vec::new(), 0, self.archived().bytes);
        for object in self.archived().topics.values().flat_map(|it| &it.objects) {
            match objects.bucket.wait(objects.verify(object)) {
                Err(fault) if fault.cause.is_of_one_object() => {
                    let topic = self.replay.catalog.topic_by_id(object.name.topic);
                    let (topic, count) = (topic.map_or("?", |it| &it.name), object.messages);
                    let (from, to) = (date(object.oldest), date(object.newest));
                    faults.push(format!(
                        "{fault} ({count} message(s) of {topic}, from {from} to {to})"
                    ));
                }
                outcome => outcome?,
            }
            done_bytes += object.bytes();
            watch(Progress { pass: "checking the archive", done_bytes, total_bytes });
        }
        Ok(faults)
    }
}
