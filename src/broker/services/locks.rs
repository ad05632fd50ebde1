//! Grants queue locks. Under controllers each holder is in the log, so that a new master knows it.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::catalog::CatalogService;
use crate::broker::api::{Error, LockCommand, Peer, QueueName};
use crate::broker::features::groups::locks::{Locks, key};
use crate::broker::features::replication::Role;
use crate::broker::inboxes::{LogInbox, RoleWatch};
use crate::store::catalog::{Catalog, Change};
use crate::store::format::{LockChange, LockedQueue};

const EXPIRE_EVERY: Duration = Duration::from_secs(5);
/// Keeps a record well within the smallest segment.
const LOCKS_PER_RECORD: usize = 256;

/// The table changes before the first wait, and so in the order in which the requests arrived.
pub struct LockService {
    locks: RefCell<Locks>,
    catalog: Rc<CatalogService>,
    log: LogInbox,
    role: RoleWatch,
}

impl LockService {
    pub fn start(catalog: Rc<CatalogService>, log: LogInbox, role: RoleWatch) -> Rc<Self> {
        let service = Rc::new(Self { locks: RefCell::default(), catalog, log, role });
        tokio::task::spawn_local(service.clone().expire_forever());
        service
    }

    pub fn check_grants_locks(&self) -> Result<(), Error> {
        self.role.check_is_master()
    }

    /// Returns the queues that the client has locked by now, among those that it names. A renewal
    /// waits for a commit too, so a master that has been replaced renews nothing.
    pub async fn lock(&self, peer: &Peer, command: LockCommand) -> Result<Vec<QueueName>, Error> {
        self.check_grants_locks()?;
        let group = command.group.clone();
        let granted = self.table().lock(command, peer.budget.max_queues(), Instant::now())?;
        if self.role.get().is_controlled && !granted.is_empty() {
            self.log_holders(granted.iter().map(|it| key(&group, it)).collect()).await?;
            self.log.await_commit(&self.role).await?;
        }
        Ok(granted)
    }

    pub async fn unlock(&self, command: LockCommand) {
        let queues = command.queues.iter().map(|it| key(&command.group, it)).collect();
        if self.role.get().role == Role::Master {
            self.table().unlock(command);
            // Failing that, the next expiry logs it.
            _ = self.log_holders(queues).await;
        }
    }

    /// Only for a master.
    fn table(&self) -> RefMut<'_, Locks> {
        let (mut locks, identity) = (self.locks.borrow_mut(), self.role.get());
        let catalog = self.catalog.current();
        locks.enter_term(identity.led, catalog.locks.iter(), Instant::now());
        locks
    }

    /// Brings the log up to date for these queues. Without controllers it only ever frees them.
    async fn log_holders(&self, queues: Vec<LockedQueue>) -> Result<(), Error> {
        for queues in queues.chunks(LOCKS_PER_RECORD) {
            let decide = |catalog: &Catalog| {
                self.check_grants_locks()?;
                let (locks, is_controlled) = (self.table(), self.role.get().is_controlled);
                let change = |queue: &LockedQueue| {
                    let holder = locks.holder(queue).filter(|_| is_controlled);
                    let is_news = holder != catalog.locks.get(queue);
                    is_news.then(|| LockChange { queue: queue.clone(), holder: holder.cloned() })
                };
                let changes = Vec::from_iter(queues.iter().filter_map(change));
                Ok((!changes.is_empty()).then_some(Change::Locks(changes)))
            };
            self.catalog.edit(decide).await?;
        }
        Ok(())
    }

    async fn expire_forever(self: Rc<Self>) {
        loop {
            tokio::time::sleep(EXPIRE_EVERY).await;
            if self.check_grants_locks().is_ok() {
                self.table().expire(Instant::now());
                let logged = self.catalog.current().locks.keys().cloned().collect();
                _ = self.log_holders(logged).await;
            }
        }
    }
}
