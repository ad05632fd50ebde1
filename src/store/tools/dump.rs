//! Lists the intact records of a log, and the damage between them.

use std::io;
use std::ops::Range;

use super::fault::Fault;
use super::layout::Slot;
use super::stopped::{Progress, Stopped, Watch};
use super::walk::{Met, Walk};
use crate::message::record::Record;
use crate::message::{LogOffset, QueueOffset};
use crate::store::catalog::{Catalog, Change};
use crate::store::commit_log::envelope;
use crate::store::format::DeferredId;
use crate::store::format::v1::GroupOffset;
use crate::store::pop::PopChange;

pub struct Selection {
    pub topic: Option<String>,
    pub log_offsets: Range<LogOffset>,
}

pub enum Listed<'a> {
    Message(&'a Record<'a>),
    /// Any but offsets and deferrals, which are listed in more detail.
    Change(&'a Change),
    /// A name that is no longer known is given as `#` and its id.
    Offset {
        group: &'a str,
        topic: &'a str,
        queue: u32,
        offset: QueueOffset,
        /// The change of POP whose floor the offset is.
        pop: Option<&'a PopChange>,
    },
    Deferred(DeferredId, &'a Record<'a>),
    Damage(&'a Fault),
}

type Show<'a> = &'a mut dyn FnMut(LogOffset, Listed) -> io::Result<()>;

struct Lister<'a> {
    selection: &'a Selection,
    show: Show<'a>,
    /// Gives names to ids. Deletions are not applied, since the checkpoint may be newer than they.
    catalog: Catalog,
}

impl Stopped {
    /// Passes the selected records to `show`, each with the log offset of its content.
    pub fn dump(mut self, selection: &Selection, watch: Watch, show: Show) -> io::Result<()> {
        let catalog = self.layout.checkpoint.take().unwrap_or_default().catalog;
        let mut lister = Lister { selection, show, catalog };
        let Range { start, end } = selection.log_offsets;
        let mut walk = Walk::new(&*self.disk, &mut self.layout, start);
        let first = walk.position.offset;
        let total_bytes = end.min(walk.layout.end()) - first;
        while walk.position.offset < end && walk.step(&mut |met| lister.meet(met))? {
            let done_bytes = walk.position.offset - first;
            watch(Progress { pass: "reading", done_bytes, total_bytes });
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
                if let Some((_, record)) = &intact.message {
                    return self.offer(at, Some(record.topic()), Listed::Message(record));
                }
                intact.change.map_or(Ok(()), |change| self.change(at, &change))
            }
            Met::Breach(breach) if breach.extent.end > self.selection.log_offsets.start => {
                let show = |fault| (self.show)(breach.extent.start, Listed::Damage(&fault));
                breach.fault().map_or(Ok(()), show)
            }
            Met::Breach(_) | Met::Mended(_) | Met::Remains(..) => Ok(()),
        }
    }

    fn change(&mut self, at: LogOffset, change: &Change) -> io::Result<()> {
        if matches!(change, Change::PutTopic(_) | Change::PutGroup(_)) {
            self.catalog.apply(change);
        }
        let topic = match change {
            Change::PutTopic(topic) => Some(topic.name.as_bytes()),
            Change::DeleteTopic { name, .. } => Some(name.as_bytes()),
            Change::Defer(deferral) => {
                let Some(record) = deferral.encoded.record() else { return Ok(()) };
                let listed = Listed::Deferred(deferral.deferred_id(at), &record);
                return self.offer(at, Some(record.topic()), listed);
            }
            Change::Offsets(offsets) => {
                return offsets.iter().try_for_each(|it| self.offset(at, *it, None));
            }
            Change::Pop(changes) => {
                let mut all = change.offsets().zip(changes);
                return all.try_for_each(|(floor, pop)| self.offset(at, floor, Some(pop)));
            }
            _ => None,
        };
        self.offer(at, topic, Listed::Change(change))
    }

    fn offset(
        &mut self,
        at: LogOffset,
        new: GroupOffset,
        pop: Option<&PopChange>,
    ) -> io::Result<()> {
        let unknown = |id: u32| format!("#{id}").into();
        let GroupOffset { queue: key, group, offset } = new;
        let group =
            &self.catalog.group_by_id(group).map_or_else(|| unknown(group.0), |it| it.name.clone());
        let topic = &self
            .catalog
            .topic_by_id(key.topic)
            .map_or_else(|| unknown(key.topic.0), |it| it.name.clone());
        self.offer(
            at,
            Some(topic.as_bytes()),
            Listed::Offset { group, topic, queue: key.queue, offset, pop },
        )
    }

    fn offer(&mut self, at: LogOffset, topic: Option<&[u8]>, listed: Listed) -> io::Result<()> {
        let Selection { topic: wanted, log_offsets } = self.selection;
        let selected = log_offsets.contains(&at)
            && wanted.as_ref().is_none_or(|wanted| topic == Some(wanted.as_bytes()));
        if selected { (self.show)(at, listed) } else { Ok(()) }
    }
}
