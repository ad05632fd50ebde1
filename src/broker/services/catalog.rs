//! The only writer of the catalog. A change is logged and committed before anyone sees it.

use std::cell::{Cell, RefCell};
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::{Mutex, mpsc};

use super::registration::Registrar;
use crate::access::UserEdit;
use crate::broker::Config;
use crate::broker::api::{CreateRequest, Error};
use crate::broker::features::queues::Update;
use crate::broker::features::replication::Hello;
use crate::broker::features::replication::compatibility::Compatibility;
use crate::broker::features::retention;
use crate::broker::features::topics::{self, Decision, QueueCount};
use crate::broker::features::users;
use crate::broker::inboxes::{Lane, RoleWatch, Shards};
use crate::message::perm::{READ, WRITE};
use crate::message::{Timestamp, names};
use crate::store::catalog::{Catalog, Change, Group, Topic};
use crate::store::commit_log::Batch;

pub const FULL_PERMISSION: u8 = READ | WRITE;

/// The lane to the log, and the way back.
pub type CatalogLane = (Lane, mpsc::UnboundedReceiver<Batch>);

pub struct CatalogService {
    config: Arc<Config>,
    published: Arc<ArcSwap<Catalog>>,
    /// The published catalog without the groups that a slave has made for itself.
    logged: RefCell<Catalog>,
    shards: Shards,
    registrar: Rc<Registrar>,
    role: RoleWatch,
    /// Locked from a decision until its change is published, so each decision sees those before it.
    lane: Mutex<CatalogLane>,
    queues: Cell<QueueCount>,
    compatibility: RefCell<Compatibility>,
    version: Cell<(i64, Timestamp)>,
}

impl CatalogService {
    pub fn new(
        config: Arc<Config>,
        published: Arc<ArcSwap<Catalog>>,
        shards: Shards,
        registrar: Rc<Registrar>,
        role: RoleWatch,
        lane: CatalogLane,
    ) -> Rc<Self> {
        config.security.set_users(published.load().accounts.values().cloned().collect());
        let queues = QueueCount::of(&published.load(), config.budget.max_queues()).into();
        let logged = Catalog::clone(&published.load()).into();
        let (lane, version) = (lane.into(), (0, Timestamp::now()).into());
        Rc::new(Self {
            config,
            published,
            logged,
            shards,
            registrar,
            role,
            lane,
            queues,
            compatibility: RefCell::default(),
            version,
        })
    }

    pub fn current(&self) -> Arc<Catalog> {
        self.published.load_full()
    }

    /// The number of changes since the start, and the time of the last.
    pub fn version(&self) -> (i64, Timestamp) {
        self.version.get()
    }

    pub fn topic(&self, name: &str) -> Result<Arc<Topic>, Error> {
        self.current().topic(name).cloned().ok_or_else(|| Error::NoTopic(name.into(), ""))
    }

    pub fn group(&self, name: &str) -> Result<Arc<Group>, Error> {
        self.current().group(name).cloned().ok_or_else(|| Error::NoGroup(name.into(), ""))
    }

    /// The group, which is created if `--auto-create-groups` allows that.
    pub async fn group_or_new(&self, name: &str) -> Result<Arc<Group>, Error> {
        if self.config.auto_create.groups {
            self.ensure_group(name).await?;
        }
        self.group(name).map_err(|_| topics::no_group(name))
    }

    /// A slave makes a missing group in its own memory alone.
    pub async fn ensure_group(&self, name: &str) -> Result<(), Error> {
        let now = Timestamp::now();
        if self.role.is_slave() {
            let change = topics::ensure_local_group(&self.current(), name, now)?;
            change.iter().for_each(|change| self.show(change));
            return Ok(());
        }
        self.edit(|catalog| topics::ensure_group(catalog, name, now)).await
    }

    /// Creates the group that a consumer has joined, and on a master its retry topic.
    pub async fn ensure_consumer_group(&self, name: &str) -> Result<(), Error> {
        self.ensure_group(name).await?;
        if self.role.is_slave() {
            return Ok(());
        }
        self.edit(|catalog| topics::ensure_retry_topic(catalog, name)).await
    }

    pub async fn create(&self, request: &CreateRequest) -> Result<(), Error> {
        match request {
            CreateRequest::Group(name) => return self.ensure_group(name).await,
            CreateRequest::PopFormat => return self.edit(topics::ensure_pop_format).await,
            CreateRequest::Topic { name, template, queues } => {
                self.edit(|it| topics::inherit_topic(it, name, template, *queues)).await?
            }
            CreateRequest::Retries(group) => {
                self.group_or_new(group).await?;
                self.edit(|it| topics::ensure_retry_topic(it, group)).await?
            }
            CreateRequest::DeadLetters(group) => {
                self.group_or_new(group).await?;
                self.edit(|it| topics::ensure_dead_letter_topic(it, group)).await?
            }
        }
        self.await_routes().await;
        Ok(())
    }

    pub async fn create_built_ins(&self) -> Result<(), Error> {
        for topic in topics::built_in(&self.config.cluster, &self.config.name) {
            self.edit(|catalog| topics::ensure_topic(catalog, topic.clone())).await?;
        }
        // A broker must start on a full disk, and at its limit of queues.
        let queues = self.config.auto_create_queues;
        if let Err(error) = self.edit(|it| topics::resize_template(it, queues)).await {
            tracing::warn!("--auto-create-queues is not applied: {error}");
        }
        self.ensure_group(names::TOOLS_GROUP).await
    }

    /// `edits` changes the topic's attributes: `+key=value,-key`.
    pub async fn put_topic(&self, topic: Topic, edits: &str) -> Result<(), Error> {
        self.edit(|catalog| {
            let change = topics::put_topic(catalog, topic.clone(), edits)?;
            if let Some(Change::PutTopic(new)) = &change
                && let Some(retention) = new.retention()
                && catalog.retentions.get(&new.id).is_none_or(|old| *old < retention)
            {
                retention::check(&self.config.store, retention)?;
            }
            Ok(change)
        })
        .await?;
        // Also when nothing changed: the route may have been deleted at the name servers.
        self.registrar.announce(&topic.name);
        self.await_routes().await;
        Ok(())
    }

    pub async fn delete_topic(&self, name: &str) -> Result<(), Error> {
        self.edit(|catalog| topics::delete_topic(catalog, name)).await?;
        self.await_routes().await;
        Ok(())
    }

    pub async fn edit_user(&self, name: &str, edits: &[UserEdit]) -> Result<(), Error> {
        let (security, now) = (&self.config.security, Timestamp::now());
        if security.rules().is_none() {
            let cure = "start it with --access FILE, and the first administrator in that file";
            return Err(Error::invalid(format_args!("this broker checks no accounts; {cure}")));
        }
        if self.current().accounts.is_empty() {
            self.warn_of_open_secrets();
        }
        self.edit(|it| users::edit(it, &security.file_rules(), name, edits, now)).await?;
        self.await_routes().await;
        Ok(())
    }

    /// The log may ask for what this start's flags do not give.
    pub fn warn_of_missing_flags(&self) {
        let catalog = self.current();
        let mut refusals = catalog.retentions.iter().filter_map(|(id, retention)| {
            Some((
                &catalog.topic_by_id(*id)?.name,
                retention::check(&self.config.store, *retention).err()?,
            ))
        });
        if let Some((topic, why)) = refusals.next() {
            tracing::error!("the topic {topic} keeps the log from expiring: {why}");
        } else if catalog.archived.count > 0 && self.config.archive.is_none() {
            tracing::error!(
                "some messages are only in the archive, and this node has no --archive"
            );
        }
        if !catalog.accounts.is_empty() {
            self.warn_of_open_secrets();
            if self.config.security.rules().is_none() {
                tracing::warn!("the log has accounts, but without --access nobody is checked");
            }
        }
    }

    fn warn_of_open_secrets(&self) {
        let directory = &self.config.data_dir;
        if std::fs::metadata(directory).is_ok_and(|it| it.mode() & libc::S_IXOTH != 0) {
            let path = directory.display();
            tracing::warn!(
                "accounts' secrets are in the log, which any user can read; run `chmod o-rwx {path}`"
            );
        }
    }

    fn put_accounts_in_force(&self) {
        self.config.security.set_users(self.current().accounts.values().cloned().collect());
        self.registrar.next_round();
    }

    /// The bits of `perm` that the broker leaves its topics.
    pub fn permission(&self) -> u8 {
        self.current().permitted(FULL_PERMISSION)
    }

    pub async fn set_permission(&self, bits: u8) -> Result<(), Error> {
        let change = Change::Withhold(FULL_PERMISSION & !bits);
        self.edit(|it| Ok((it.permitted(FULL_PERMISSION) != bits).then(|| change.clone()))).await?;
        self.warn_of_permission();
        self.await_routes().await;
        Ok(())
    }

    /// The permission outlasts a restart, and no flag shows it.
    pub fn warn_of_permission(&self) {
        if self.permission() != FULL_PERMISSION {
            let cure =
                format!("mqadmin updateBrokerConfig -k brokerPermission -v {FULL_PERMISSION}");
            tracing::warn!("brokerPermission is {}; `{cure}` lifts that", self.permission());
        }
    }

    /// Waits until the name servers that answer promptly have heard of every change.
    pub async fn await_routes(&self) {
        self.registrar.settled().await;
    }

    /// Notes what a slave's build can read, and refuses a slave that cannot read this log.
    pub fn greet(&self, hello: &Hello) -> Result<(), Error> {
        self.compatibility.borrow_mut().greet(&self.current(), hello).map_err(Error::failed)
    }

    /// Commits and publishes the change that `decide` asks for, if any.
    pub async fn edit(&self, decide: impl Fn(&Catalog) -> Decision) -> Result<(), Error> {
        // Most heartbeats change nothing, and must not queue behind a slow disk.
        if decide(&self.current())?.is_none() {
            return Ok(());
        }
        let (lane, returns) = &mut *self.lane.lock().await;
        let current = self.current();
        let Some(change) = decide(&current)? else { return Ok(()) };
        if self.role.is_slave() {
            return Err(Error::unavailable("this broker is a slave; make changes on its master"));
        }
        let queues = self.queues.get().after(&current, &change)?;
        self.compatibility.borrow_mut().admit(&current, &change).map_err(Error::failed)?;

        let mut batch = Batch::default();
        batch.push_change(change.clone());
        lane.push(batch);
        let answered = returns.recv().await.expect("the log answers every batch");
        self.compatibility.borrow_mut().settle();
        answered.outcomes()[0].clone()?;

        self.queues.set(queues);
        self.publish(&change);
        Ok(())
    }

    /// Takes a change that is in the log: this master's own, or one that this slave has copied.
    pub fn publish(&self, change: &Change) {
        self.logged.borrow_mut().apply(change);
        self.show(change);
    }

    /// A master numbers its groups from its log alone. Consumers create the dropped ones again.
    pub fn drop_local_groups(&self) {
        let logged = Arc::new(self.logged.borrow().clone());
        self.queues.set(QueueCount::of(&logged, self.config.budget.max_queues()));
        for group in self.published.swap(logged.clone()).groups() {
            if logged.group_or_retired(&group.name).is_none_or(|it| it.id != group.id) {
                self.shards.update_all(Update::GroupDeleted(group.id));
            }
        }
    }

    /// Takes the catalog of a store that has been opened again.
    pub fn replace(&self, catalog: Catalog) {
        self.published.store(Arc::new(catalog.clone()));
        self.logged.replace(catalog);
        self.put_accounts_in_force();
        self.version.set((self.version.get().0 + 1, Timestamp::now()));
    }

    fn show(&self, change: &Change) {
        let current = self.current();
        let mut next = Catalog::clone(&current);
        next.apply(change);
        self.published.store(Arc::new(next));
        if !matches!(change, Change::Archive(_)) {
            self.version.set((self.version.get().0 + 1, Timestamp::now()));
        }
        match change {
            Change::Account(..) => self.put_accounts_in_force(),
            Change::PutTopic(topic) => self.registrar.announce(&topic.name),
            Change::DeleteTopic { name, .. } => self.registrar.announce(name),
            Change::Withhold(_) => {
                current.topics().for_each(|it| self.registrar.announce(&it.name))
            }
            // The master's group takes the place of the slave's own.
            Change::PutGroup(group) => {
                if let Some(old) = current.group(&group.name).filter(|old| old.id != group.id) {
                    self.shards.update_all(Update::GroupDeleted(old.id));
                }
            }
            _ => {}
        }
    }

    /// Waits for the edits in progress, and lets no other start.
    pub async fn close(&self) {
        std::mem::forget(self.lane.lock().await);
    }
}
