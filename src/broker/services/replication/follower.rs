//! A slave's side: finds the master, fetches its frames for the log, and confirms them.

use std::convert::Infallible;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::discovery::{Complaint, Master, RETRY_EVERY};
use super::{ReplicationService, calls};
use crate::broker::api::Error;
use crate::broker::features::replication::identity::{Own, give_way, holder_of};
use crate::broker::features::replication::{Progress, Report, Upstream, Verdict, Welcome};
use crate::broker::inboxes::LogEvent;
use crate::client::request::Request;
use crate::message::{LogOffset, Timestamp};
use crate::protocol::{Command, MAX_FRAME_BYTES};
use crate::store::commit_log::{Flaw, Shipment};
use crate::store::replica::Cursor;

/// It fetches no further ahead of its disk.
const WINDOW_BYTES: u64 = 4 << 20;
/// A master drops a slave that is silent.
const CONFIRM_EVERY: Duration = Duration::from_secs(1);

impl ReplicationService {
    pub(super) async fn follow_forever(self: Rc<Self>) {
        let mut complaint = Complaint::default();
        while let Err(error) = self.follow(&mut complaint).await {
            complaint.make("cannot follow the master", &error);
            self.upstream.send_modify(|it| it.problem = Some(error.to_string()));
            sleep(RETRY_EVERY).await;
        }
    }

    /// It returns with success only when a restart must do the rest.
    async fn follow(&self, complaint: &mut Complaint) -> io::Result<()> {
        // This also drops what an earlier connection has left.
        self.fence_log(self.state().term).await;
        let own = self.report().await;
        let master = self.find_master(&own).await?;
        if self.change_id_if_taken(&own, &master).await? {
            return std::future::pending().await;
        }
        let (config, state) = (&self.config, own.state);
        let master = Master::at(config, master.address)?;
        self.upstream.send_modify(|it| it.master = Some(master.address.clone()));
        let end = own.outline.end.offset;
        let welcome = master.greet(config, &state, Some(own.outline)).await?;
        self.flush_offsets().await;
        self.save_slave_offsets().await;
        self.amend(|state| welcome.amend(state)).await?;
        match welcome.verdict {
            Verdict::Resume => {}
            Verdict::Snapshot => {
                tracing::warn!(
                    "the master's retention has overtaken this log; it needs a new seed"
                );
                return Ok(());
            }
            _ => return Ok(()),
        }
        tracing::info!("following the master at {} from log offset {end}", master.address);
        // The holder of this id may have left between the search for the master and the greeting.
        self.leave_id_to(None);
        let progress = self.log.ask(|to| LogEvent::Resume(welcome.clone(), to)).await;
        // What is handed over may lie in frames that the master has not yet heard confirmed.
        self.confirm(&master, &progress).await?;
        *complaint = Complaint::default();
        self.upstream.send_modify(|it| it.problem = None);
        let flaw = tokio::select! {
            flaw = self.confirm_forever(&master) => flaw?,
            Err(error) = self.fetch_forever(&master, &welcome, end) => return Err(error),
            Err(error) = self.hand_over_forever(&master) => return Err(error),
        };
        if matches!(flaw, Flaw::Broken(_) | Flaw::Unreadable(..)) {
            return Err(io::Error::other(flaw));
        }
        tracing::warn!("{flaw}");
        let amended = self.amend(|state| {
            state.needs_snapshot = matches!(flaw, Flaw::Mended(_));
            Ok(())
        });
        amended.await.map(drop)
    }

    /// Finds the master. While another slave follows it under this one's id, the routes keep that
    /// other slave, since this one's log grows stale.
    pub(super) async fn find_master(&self, own: &Report) -> io::Result<Report> {
        let known = own.roster.addresses.values().chain(&own.upstream.master).cloned();
        let (discovery, term) = (&self.discovery, own.state.term);
        let master = Master::find(&self.config, discovery, known, term).await;
        let last_holder = self.holder.borrow().clone();
        self.leave_id_to(match (&master, last_holder) {
            (Ok(master), _) => {
                holder_of(own.state.id, &own.address, master).map(|it| it.address.clone())
            }
            // If both have gone, this slave must be in the routes to be read and promoted.
            (Err(_), Some(holder)) => {
                let others = discovery.all([holder.clone()]).await;
                others.iter().any(|it| it.is_at(&holder)).then_some(holder)
            }
            (Err(_), None) => None,
        });
        master
    }

    fn leave_id_to(&self, holder: Option<String>) {
        self.registrar.stay_out(holder.is_some());
        self.holder.replace(holder);
    }

    /// True if this slave has taken a free id, and is about to change to it.
    async fn change_id_if_taken(&self, own: &Report, master: &Report) -> io::Result<bool> {
        let old = own.state.id;
        let Some(holder) = holder_of(old, &own.address, master) else { return Ok(false) };
        let others = self.discovery.all([holder.address.clone()]).await;
        let amending = self.amend(|state| {
            give_way(state, Own::of(own), master, &others);
            Ok(())
        });
        let new = amending.await?.id;
        if new != old {
            tracing::warn!("the slave at {:?} has the id {old}; taking {new}", holder.address);
        }
        Ok(new != old)
    }

    pub async fn pass_deletion_on(&self, command: &Command<'_>) -> Result<(), Error> {
        let fields = ["topic", "groupName", "cleanOffset"].into_iter();
        let fields = fields.filter_map(|name| Some((name, command.text(name).ok()?)));
        let request =
            fields.fold(Request::new(command.code()), |it, (name, text)| it.field(name, text));
        let passed = async {
            let Upstream { master, problem, .. } = self.upstream.borrow().clone();
            let address = master.filter(|_| problem.is_none());
            Master::at(&self.config, address.ok_or_else(|| io::Error::other("it has no master"))?)?
                .ask(&request)
                .await
        };
        passed.await.map(drop).map_err(|error| {
            let remark = format_args!("this broker is a slave, and cannot pass that on: {error}");
            Error::unavailable(remark)
        })
    }

    async fn fetch_forever(
        &self,
        master: &Master,
        welcome: &Welcome,
        from: LogOffset,
    ) -> io::Result<Infallible> {
        let (mut cursor, mut pieces, term) = (Cursor::at(from), Vec::new(), welcome.term);
        let mut progress = self.progress.clone();
        loop {
            let has_room = |it: &Progress| cursor.frame - it.written <= WINDOW_BYTES;
            drop(progress.wait_for(has_room).await);
            self.lookups.await_store(|| self.config.budget.unapplied.free() > 0).await;
            let reply = master.ask(&calls::fetch(cursor)).await?;
            let (next, next_segment_bytes) =
                calls::read_loaded(&reply).map_err(io::Error::other)?;
            self.upstream.send_modify(|it| it.heard_at = Timestamp::now());
            if self.state().term > term {
                return Err(io::Error::other("a promotion has ended the master's term"));
            }
            if next.skip > 2 * MAX_FRAME_BYTES
                || (next.skip > 0 && next.skip != pieces.len() + reply.body.len())
            {
                return Err(io::Error::other("the master's pieces of a frame do not add up"));
            }
            let frames = match (cursor.skip, next.skip) {
                (0, 0) => reply.body,
                (_, 0) => Bytes::from([&std::mem::take(&mut pieces)[..], &reply.body].concat()),
                _ => {
                    pieces.extend_from_slice(&reply.body);
                    Bytes::new()
                }
            };
            cursor = next;
            if !frames.is_empty() {
                let shipment = Shipment { frames, next_segment_bytes };
                self.log.post(LogEvent::Copy(term, shipment));
            }
        }
    }

    async fn confirm_forever(&self, master: &Master) -> io::Result<Flaw> {
        let mut changes = self.progress.clone();
        loop {
            let progress = changes.borrow_and_update().clone();
            self.confirm(master, &progress).await?;
            if let Some(flaw) = progress.flaw {
                return Ok(flaw);
            }
            let _ = timeout(CONFIRM_EVERY, changes.changed()).await;
        }
    }

    async fn confirm(&self, master: &Master, progress: &Progress) -> io::Result<()> {
        let reply = master.ask(&calls::confirm(progress)).await?;
        let rate = calls::read_confirmed(&reply).map_err(io::Error::other)?;
        self.upstream
            .send_modify(|it| (it.bytes_per_second, it.confirmed_at) = (rate, Timestamp::now()));
        Ok(())
    }
}
