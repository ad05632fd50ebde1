//! Offsets that consumers commit on a slave. It keeps them in a file until a master has them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::ReplicationService;
use super::discovery::Master;
use crate::broker::api::{Error, Peer};
use crate::broker::features::topics::FIRST_LOCAL_GROUP;
use crate::broker::inboxes::ShardEvent;
use crate::client::request::Request;
use crate::message::{GroupId, QueueKey, QueueOffset};
use crate::protocol::RequestCode;
use crate::store::catalog::GroupOffset;
use crate::store::disk::Disk;
use crate::store::replica::{self, OFFSETS_FILE as FILE};

const SAVE_EVERY: Duration = Duration::from_millis(250);
/// Keeps a request well within its limit.
const LOANS_PER_REQUEST: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loan {
    group: Arc<str>,
    /// `None` for a group that the slave has made for itself.
    id: Option<GroupId>,
    resets: u32,
    queue: QueueKey,
    offset: QueueOffset,
}

#[derive(Default)]
pub struct Loans {
    table: RefCell<BTreeMap<(Arc<str>, QueueKey), Loan>>,
    is_unsaved: Cell<bool>,
    saving: Mutex<()>,
}

impl Loans {
    /// Without the file, consumers only get some messages again.
    pub fn load(disk: &dyn Disk) -> Self {
        let loaded = replica::load(disk, FILE).inspect_err(|error| tracing::warn!("{error}"));
        let loans = Self::default();
        loans.add(loaded.ok().flatten().unwrap_or_else(Vec::new));
        loans.is_unsaved.set(false);
        loans
    }

    pub fn reload(&self, disk: &dyn Disk) {
        self.table.swap(&Self::load(disk).table);
    }

    fn add(&self, loans: Vec<Loan>) {
        self.is_unsaved.set(self.is_unsaved.get() || !loans.is_empty());
        let keyed = loans.into_iter().map(|loan| ((loan.group.clone(), loan.queue), loan));
        self.table.borrow_mut().extend(keyed);
    }

    fn all(&self) -> Vec<Loan> {
        self.table.borrow().values().cloned().collect()
    }

    /// Those that have changed meanwhile stay.
    fn remove(&self, loans: &[Loan]) {
        let mut table = self.table.borrow_mut();
        for loan in loans {
            let key = (loan.group.clone(), loan.queue);
            if table.get(&key) == Some(loan) {
                table.remove(&key);
                self.is_unsaved.set(true);
            }
        }
    }
}

impl ReplicationService {
    /// Names the offsets that the shards have given up.
    fn gather_loans(&self) {
        if self.slave_offsets.is_empty() {
            return;
        }
        let catalog = self.catalog.current();
        let loan = |GroupOffset { queue, group, offset }| {
            let (known, id) =
                (catalog.group_by_id(group)?, Some(group).filter(|it| *it < FIRST_LOCAL_GROUP));
            Some(Loan { group: known.name.clone(), id, resets: known.resets, queue, offset })
        };
        let lent = std::iter::from_fn(|| self.slave_offsets.pop());
        self.loans.add(lent.filter_map(loan).collect());
    }

    /// Has the shards log, or give up, the offsets that they would keep for another moment.
    pub(super) async fn flush_offsets(&self) {
        // A log that is fenced or full refuses them, and consumers get some messages again.
        let _ = self.raise(&[]).await;
    }

    pub(super) async fn save_slave_offsets_forever(self: Rc<Self>) {
        loop {
            sleep(SAVE_EVERY).await;
            self.save_slave_offsets().await;
        }
    }

    /// A failure is tried again with the next change.
    pub async fn save_slave_offsets(&self) {
        if let Err(error) = self.try_save_slave_offsets().await {
            tracing::warn!("cannot save the offsets that were committed here: {error}");
        }
    }

    async fn try_save_slave_offsets(&self) -> io::Result<()> {
        let loans = &self.loans;
        let _turn = loans.saving.lock().await;
        self.gather_loans();
        if !loans.is_unsaved.replace(false) {
            return Ok(());
        }
        let all = loans.all();
        self.on_disk(move |disk| replica::save(disk, FILE, &all)).await
    }

    /// It makes one request even with nothing to hand over, since a master's start waits for that.
    pub(super) async fn hand_over_forever(&self, master: &Master) -> io::Result<Infallible> {
        let request =
            |loans: &[Loan]| Request::new(RequestCode::HAND_OVER_OFFSETS).json(&json!(loans));
        let mut is_first = true;
        loop {
            self.gather_loans();
            for loans in self.loans.all().chunks(LOANS_PER_REQUEST) {
                // A master that is fenced or full refuses them, and they wait.
                if master.ask(&request(loans)).await.is_ok() {
                    self.loans.remove(loans);
                }
            }
            if std::mem::take(&mut is_first) {
                master.ask(&request(&[])).await?;
            }
            sleep(SAVE_EVERY).await;
        }
    }

    pub async fn take_over(&self, peer: &Peer, loans: Vec<Loan>) -> Result<(), Error> {
        let slave = self.slave_on(peer)?;
        if loans.is_empty() {
            self.reported.borrow_mut().insert(slave);
        } else {
            self.role.check_is_master()?;
            self.raise(&loans).await?;
        }
        Ok(())
    }

    /// At a start. A promoted slave logs them. On a slave they come back from the shards, and no
    /// longer reach past a cut, where other messages will have those offsets.
    pub(super) async fn recall_loans(&self) {
        let loans = self.loans.all();
        match self.raise(&loans).await {
            Err(refusal) => tracing::warn!("cannot take up the offsets in {FILE}: {refusal}"),
            Ok(()) => self.loans.remove(&loans),
        }
        self.save_slave_offsets().await;
    }

    /// Takes each offset that is the higher, unless its group has been reset or deleted since.
    async fn raise(&self, loans: &[Loan]) -> Result<(), Error> {
        for loan in loans.iter().filter(|loan| loan.id.is_none() && self.config.auto_create.groups)
        {
            self.catalog.ensure_group(&loan.group).await?;
        }
        let catalog = self.catalog.current();
        let offsets = Vec::from_iter(loans.iter().filter_map(|loan| {
            let group = catalog.group(&loan.group)?;
            let holds = loan.id.is_none_or(|id| id == group.id)
                && loan.resets == group.resets
                && catalog.topic_by_id(loan.queue.topic).is_some();
            holds.then_some(GroupOffset { queue: loan.queue, group: group.id, offset: loan.offset })
        }));
        let lots = self.shards.owners().deal(offsets.into_iter(), |it| it.queue);
        self.shards.change_offsets(lots, ShardEvent::Raise).await
    }
}
