//! Lists the intact records of a log, and the damage between them.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::kinds::Meaning;
use super::layout::Slot;
use super::walk::{Met, Walk};
use super::{Fault, Progress, Stopped, Watch};
use crate::message::record::Record;
use crate::message::{GroupId, LogOffset, QueueOffset, TopicId};
use crate::store::catalog::{Change, Group, Roster, Topic};
use crate::store::commit_log::envelope;
use crate::store::deferred::DeferredId;

pub struct Selection {
    pub topic: Option<String>,
    pub log_offsets: Range<LogOffset>,
}

pub enum Listed<'a> {
    Message(&'a Record<'a>),
    Topic(&'a Topic),
    DeletedTopic(&'a str),
    Group(&'a Group),
    DeletedGroup {
        name: &'a str,
        keep_offsets: bool,
    },
    /// The bits of `perm` that the broker takes from all its topics.
    Withheld(u8),
    Roster(&'a Roster),
    /// A name that is no longer known is given as `#` and its id.
    Offset {
        group: &'a str,
        topic: &'a str,
        queue: u32,
        offset: QueueOffset,
    },
    Deferred(DeferredId, &'a Record<'a>),
    Finished(DeferredId),
    Checked(DeferredId),
    Damage(&'a Fault),
}

type Show<'a> = &'a mut dyn FnMut(LogOffset, Listed) -> io::Result<()>;

struct Lister<'a> {
    selection: &'a Selection,
    show: Show<'a>,
    topics: FxHashMap<TopicId, Arc<str>>,
    groups: FxHashMap<GroupId, Arc<str>>,
}

impl Stopped {
    /// Passes the selected records to `show`, each with the log offset of its content.
    pub fn dump(mut self, selection: &Selection, watch: Watch, show: Show) -> io::Result<()> {
        let catalog = self.layout.checkpoint.take().unwrap_or_default().catalog;
        let topics = catalog.topics().map(|topic| (topic.id, topic.name.clone())).collect();
        let groups = catalog.groups().map(|group| (group.id, group.name.clone())).collect();
        let mut lister = Lister { selection, show, topics, groups };
        let Range { start, end } = selection.log_offsets;
        let mut walk = Walk::new(&*self.disk, &mut self.layout, start);
        let first = walk.position.offset;
        let total_bytes = end.min(walk.layout.end()) - first;
        while walk.position.offset < end && walk.step(&mut |met| lister.meet(met))? {
            watch(Progress {
                pass: "reading",
                done_bytes: walk.position.offset - first,
                total_bytes,
            });
        }
        let read = |slot: &&Slot| slot.header.base < end && start < slot.header.end();
        for slot in self.layout.slots.iter().filter(read) {
            for fault in slot.faults() {
                (lister.show)(slot.header.base, Listed::Damage(&fault))?;
            }
        }
        Ok(())
    }
}

impl Lister<'_> {
    fn meet(&mut self, met: Met) -> io::Result<()> {
        match met {
            Met::Record(intact) | Met::Salvaged(intact) => {
                let at = intact.place.start + envelope::BYTES as u64;
                match &intact.meaning {
                    Meaning::Message(_, record) => {
                        self.offer(at, Some(record.topic()), Listed::Message(record))
                    }
                    Meaning::Change(change) => self.change(at, change),
                    Meaning::Inert => Ok(()),
                }
            }
            Met::Breach(breach) if breach.extent.end > self.selection.log_offsets.start => {
                let show = |fault| (self.show)(breach.extent.start, Listed::Damage(&fault));
                breach.fault().map_or(Ok(()), show)
            }
            Met::Breach(_) | Met::Mended(_) | Met::Remains(..) => Ok(()),
        }
    }

    fn change(&mut self, at: LogOffset, change: &Change) -> io::Result<()> {
        match change {
            Change::PutTopic(topic) => {
                self.topics.insert(topic.id, topic.name.clone());
                self.offer(at, Some(topic.name.as_bytes()), Listed::Topic(topic))
            }
            Change::DeleteTopic { name, .. } => {
                self.offer(at, Some(name.as_bytes()), Listed::DeletedTopic(name))
            }
            Change::PutGroup(group) => {
                self.groups.insert(group.id, group.name.clone());
                self.offer(at, None, Listed::Group(group))
            }
            Change::DeleteGroup { name, keep_offsets, .. } => {
                self.offer(at, None, Listed::DeletedGroup { name, keep_offsets: *keep_offsets })
            }
            Change::Withhold(bits) => self.offer(at, None, Listed::Withheld(*bits)),
            Change::Roster(roster) => self.offer(at, None, Listed::Roster(roster)),
            Change::Defer(deferral) => deferral.encoded.record().map_or(Ok(()), |record| {
                self.offer(
                    at,
                    Some(record.topic()),
                    Listed::Deferred(deferral.deferred_id(at), &record),
                )
            }),
            Change::Finish(deferred_id) => self.offer(at, None, Listed::Finished(*deferred_id)),
            Change::Checked(deferred_id) => self.offer(at, None, Listed::Checked(*deferred_id)),
            Change::Offsets(offsets) => offsets.iter().try_for_each(|new| {
                let name = |known: Option<&Arc<str>>, id: u32| {
                    known.cloned().unwrap_or_else(|| format!("#{id}").into())
                };
                let group = &name(self.groups.get(&new.group), new.group.0);
                let topic = &name(self.topics.get(&new.queue.topic), new.queue.topic.0);
                let listed =
                    Listed::Offset { group, topic, queue: new.queue.queue, offset: new.offset };
                self.offer(at, Some(topic.as_bytes()), listed)
            }),
        }
    }

    fn offer(&mut self, at: LogOffset, topic: Option<&[u8]>, listed: Listed) -> io::Result<()> {
        let Selection { topic: wanted, log_offsets } = self.selection;
        let selected = log_offsets.contains(&at)
            && wanted.as_ref().is_none_or(|wanted| topic == Some(wanted.as_bytes()));
        if selected { (self.show)(at, listed) } else { Ok(()) }
    }
}
