//! Moves the offsets that are committed on a slave between the shards, their table and its file.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crossbeam::queue::SegQueue;
use tokio::sync::Mutex;

use crate::broker::Config;
use crate::broker::api::Error;
use crate::broker::features::replication::{Role, SlaveOffset, SlaveOffsets};
use crate::broker::inboxes::{RoleWatch, ShardEvent, Shards};
use crate::broker::services::catalog::CatalogService;
use crate::store::catalog::GroupOffset;
use crate::store::disk::Disk;
use crate::store::replica::{self, OFFSETS_FILE as FILE};

const SAVE_EVERY: Duration = Duration::from_millis(250);

pub struct SlaveOffsetService {
    pub config: Arc<Config>,
    pub catalog: Rc<CatalogService>,
    pub shards: Shards,
    pub role: RoleWatch,
    pub disk: Arc<dyn Disk>,
    /// What the shards have given up, and the table does not have yet.
    pub committed: Arc<SegQueue<GroupOffset>>,
    pub table: RefCell<SlaveOffsets>,
    pub saving: Mutex<()>,
}

impl SlaveOffsetService {
    fn gather(&self) {
        let (catalog, mut table) = (self.catalog.current(), self.table.borrow_mut());
        let committed = std::iter::from_fn(|| self.committed.pop());
        committed.filter_map(|it| SlaveOffset::of(it, &catalog)).for_each(|it| table.add(it));
    }

    pub(super) fn collect(&self) -> Vec<SlaveOffset> {
        self.gather();
        self.table.borrow().all()
    }

    /// Has the shards log, or give up, the offsets that they would keep for another moment.
    pub(super) async fn flush(&self) {
        // A log that is fenced or full refuses them, and consumers get some messages again.
        let _ = self.raise(&[]).await;
        self.save().await;
    }

    pub(super) async fn save_forever(self: Rc<Self>) {
        let mut role = self.role.0.clone();
        while role.wait_for(|it| it.role == Role::Slave).await.is_ok() {
            tokio::time::sleep(SAVE_EVERY).await;
            self.save().await;
        }
    }

    /// A failure is tried again with the next change.
    pub async fn save(&self) {
        let _turn = self.saving.lock().await;
        self.gather();
        if std::mem::take(&mut self.table.borrow_mut().is_unsaved) {
            let (disk, all) = (self.disk.clone(), self.table.borrow().all());
            let saving = tokio::task::spawn_blocking(move || replica::save(&*disk, FILE, &all));
            if let Err(error) = saving.await.expect("a panic ends the process") {
                tracing::warn!("cannot save the offsets that were committed here: {error}");
            }
        }
    }

    /// Gives the shards what the file has. A master logs the offsets. On a slave they come back
    /// from the shards, and do not reach past a cut, where other messages will have those offsets.
    pub(super) async fn recall(&self) {
        let turn = self.saving.lock().await;
        // Without the file, consumers only get some messages again.
        let loaded =
            replica::load(&*self.disk, FILE).inspect_err(|error| tracing::warn!("{error}"));
        let offsets: Vec<SlaveOffset> = loaded.ok().flatten().unwrap_or_default();
        self.table.take();
        offsets.iter().for_each(|offset| self.table.borrow_mut().add(offset.clone()));
        match self.raise(&offsets).await {
            Err(refusal) => tracing::warn!("cannot take up the offsets in {FILE}: {refusal}"),
            Ok(()) => self.table.borrow_mut().forget(&offsets),
        }
        drop(turn);
        self.save().await;
    }

    /// Takes each offset that is the higher, unless its group has been reset or deleted since.
    pub(super) async fn raise(&self, offsets: &[SlaveOffset]) -> Result<(), Error> {
        for offset in offsets.iter().filter(|it| it.id.is_none() && self.config.auto_create.groups)
        {
            self.catalog.ensure_group(&offset.group).await?;
        }
        let catalog = self.catalog.current();
        let offsets = Vec::from_iter(offsets.iter().filter_map(|it| it.resolve(&catalog)));
        let lots = self.shards.owners().deal(offsets.into_iter(), |it| it.queue);
        self.shards.change_offsets(lots, ShardEvent::Raise).await
    }
}
