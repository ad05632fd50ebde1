//! The log: drains the lanes into the writer, performs its I/O, and tells the other threads
//! what is committed. The log runs inside shard 0, or on a thread of its own.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, mpsc, watch};

use super::store::StoreInbox;
use crate::broker::api::{Answer, Caller, Error};
use crate::broker::features::fanout::Fanout;
use crate::broker::features::queues::Update;
use crate::broker::features::replication::{
    Command, Output, Progress, Replicator, Role, SlaveReply,
};
use crate::broker::inboxes::{
    CommitPosition, ControlEvent, ControlInbox, LogEvent, LogInbox, LogStatus, Responder,
    SchedulerEvent, SchedulerInbox, ShardEvent, Shards,
};
use crate::broker::{Budget, Config, Now, halt};
use crate::message::{LogOffset, Timestamp};
use crate::metrics::{Recorder, Stage};
use crate::runtime::device::SyncMethod;
use crate::runtime::driver::{Completion, Driver};
use crate::store::Applied;
use crate::store::catalog::Change;
use crate::store::commit_log::{Batch, Commit, Effect, Io, IoId, IoKind, Shortfall, Writer};

/// Clients give a request 3 s.
const COMMIT_WITHIN: Duration = Duration::from_millis(2500);

/// What the log may use of the other threads.
pub struct Handles {
    pub inbox: LogInbox,
    pub shards: Shards,
    pub control: ControlInbox,
    /// Where the catalog service's batches return.
    pub catalog: mpsc::UnboundedSender<Batch>,
    pub scheduler: SchedulerInbox,
    pub committed: CommitPosition,
    /// How far a slave's log has got.
    pub progress: watch::Sender<Progress>,
    /// Tells whoever reports to the controllers that the log has news for them.
    pub news: Arc<Notify>,
}

/// What follows once the writer has closed.
enum Ending {
    Exit,
    Answer(Responder<()>),
}

struct AwaitedCommit {
    offset: LogOffset,
    until: Instant,
    responder: Responder<Result<(), Error>>,
}

pub struct Log {
    writer: Writer,
    replicator: Replicator<Caller>,
    /// What the shards were last told of [`Replicator::may_be_behind`].
    may_be_behind: bool,
    /// The services that wait for the log to settle behind a fence, and for the slaves to catch up.
    fencing: Vec<Responder<()>>,
    leaving: Option<Responder<()>>,
    /// In the order of their deadlines.
    committing: VecDeque<AwaitedCommit>,
    ending: Option<Ending>,
    sync_method: SyncMethod,
    /// One for each shard, then one for the control thread and one for the scheduler.
    lanes: Vec<rtrb::Consumer<Batch>>,
    handles: Handles,
    /// Dropped once the log is closed, which tells the indexer that no more frames come.
    store: Option<StoreInbox>,
    effects: Vec<Effect>,
    fanout: Fanout,
    budget: &'static Budget,
    recorder: Recorder,
    sync_started: Option<Instant>,
}

impl Log {
    pub fn new(
        (writer, replicator): (Writer, Replicator<Caller>),
        lanes: Vec<rtrb::Consumer<Batch>>,
        handles: Handles,
        store: StoreInbox,
        config: &Config,
    ) -> Self {
        handles.committed.set(replicator.committed());
        handles.progress.send_replace(replicator.progress(&writer));
        Self {
            fanout: Fanout::new(handles.shards.owners(), config.budget.cache_bytes()),
            writer,
            may_be_behind: replicator.may_be_behind(),
            replicator,
            sync_method: config.write_cache.sync_method(),
            lanes,
            handles,
            fencing: Vec::new(),
            leaving: None,
            committing: VecDeque::new(),
            ending: None,
            store: Some(store),
            effects: Vec::new(),
            budget: config.budget,
            recorder: Recorder::default(),
            sync_started: None,
        }
    }

    /// Runs the log on a thread of its own.
    pub fn run(mut self, mut driver: Driver<IoId>) {
        let mut completions = Vec::new();
        loop {
            let now = Now::read();
            for Completion { token, result, .. } in completions.drain(..) {
                self.complete(token, result, now);
            }
            self.step(&mut driver, now);
            let end = Instant::now();
            self.recorder.time(Stage::Turn, end - now.instant, 1);
            let timeout = self.deadline().map(|at| at.saturating_duration_since(end));
            driver.turn(timeout, || self.has_work(), &mut completions);
        }
    }

    pub fn complete(&mut self, id: IoId, result: io::Result<usize>, now: Now) {
        if let Some(started) = self.sync_started.take_if(|_| matches!(id, IoId::Sync(_))) {
            self.recorder.time(Stage::Sync, now.instant - started, 1);
        }
        if let Err(error) = self.writer.complete(id, result, now.instant, &mut self.effects) {
            halt(error);
        }
    }

    pub fn has_work(&self) -> bool {
        (self.has_batches() && self.takes_batches()) || !self.handles.inbox.0.is_empty()
    }

    fn has_batches(&self) -> bool {
        self.lanes.iter().any(|lane| !lane.is_empty())
    }

    /// The log does not run further ahead of the store than memory allows. The store rings the
    /// bell when it has made room.
    fn takes_batches(&self) -> bool {
        self.budget.unapplied.free() > 0
    }

    pub fn deadline(&self) -> Option<Instant> {
        let commit_by = self.committing.front().map(|it| it.until);
        [self.writer.deadline(), self.replicator.deadline(), commit_by].into_iter().flatten().min()
    }

    pub fn is_writing(&self) -> bool {
        self.writer.is_writing()
    }

    /// Tells the other threads what the completions have committed, and starts no new write.
    pub fn pass_on_commits<T: From<IoId>>(&mut self, driver: &mut Driver<T>, now: Now) {
        self.writer.answer(now.instant, &mut self.effects);
        self.carry_out_effects(driver, now.instant);
    }

    /// Takes what has arrived, and does all that follows from it and from the completions.
    pub fn step<T: From<IoId>>(&mut self, driver: &mut Driver<T>, now: Now) {
        for _ in 0..self.handles.inbox.0.len() {
            let Some(event) = self.handles.inbox.0.pop() else { break };
            self.handle(event, now);
        }
        self.take_batches(now);
        self.writer.poll(now.instant, &mut self.effects);
        self.carry_out_effects(driver, now.instant);
        match self.ending.take_if(|_| self.writer.is_closed()) {
            Some(Ending::Exit) => self.store = None,
            Some(Ending::Answer(responder)) => {
                self.writer.release_files();
                _ = responder.send(());
            }
            None => {}
        }
        if !self.fencing.is_empty() && self.replicator.is_settled(&self.writer) {
            self.fencing.drain(..).for_each(|responder| _ = responder.send(()));
        }
        if let Some(responder) =
            self.leaving.take_if(|_| self.replicator.leave(&self.writer, now.instant))
        {
            _ = responder.send(());
        }
        let committed = self.replicator.committed();
        while let Some(AwaitedCommit { offset, responder, .. }) =
            self.committing.pop_front_if(|it| it.offset <= committed || it.until <= now.instant)
        {
            let is_committed = offset <= committed;
            _ = responder.send(is_committed.then_some(()).ok_or(Shortfall::SlaveIsLate.into()));
        }
    }

    #[inline]
    fn take_batches(&mut self, now: Now) {
        self.replicator.steer(&mut self.writer, now.instant, now.wall);
        let takes_batches = self.takes_batches();
        for (origin, lane) in self.lanes.iter_mut().enumerate().filter(|_| takes_batches) {
            while let Ok(batch) = lane.pop() {
                // Not `now`: the batch may be newer, and no store time may precede its send.
                self.writer.append(origin, batch, Timestamp::now());
            }
        }
    }

    fn close(&mut self, ending: Ending) {
        self.writer.close();
        self.ending = Some(ending);
    }

    fn handle(&mut self, event: LogEvent, clocks @ Now { instant: now, wall }: Now) {
        // What the shards have taken before they began to forward must not be refused.
        if let LogEvent::Fence(..) | LogEvent::Replication(Command::HandOver(_)) = event {
            self.take_batches(clocks);
        }
        let Self { writer, replicator, .. } = self;
        match event {
            LogEvent::Segment(segment) => writer.next_segment(segment, wall),
            LogEvent::Admission(admission) => writer.admit(admission, wall),
            LogEvent::EndSegment(base) => writer.end_segment(base),
            LogEvent::Close => self.close(Ending::Exit),
            LogEvent::Detach(to) => self.close(Ending::Answer(to)),
            LogEvent::Attach(parts) => {
                assert!(writer.is_closed(), "one writer has the log's files");
                (*writer, *replicator) = *parts;
                self.fanout = Fanout::new(self.handles.shards.owners(), self.budget.cache_bytes());
            }
            LogEvent::ChangeRole(state, run_id) => {
                if replicator.role() == Role::Slave && state.id == 0 {
                    // From here, so that the scheduler starts before it hears of any new frame.
                    self.handles.scheduler.post(SchedulerEvent::Start);
                }
                if state.id > 0 {
                    // What is committed from here on may be another master's log.
                    let late = || Err(Shortfall::SlaveIsLate.into());
                    self.committing.drain(..).for_each(|it| _ = it.responder.send(late()));
                }
                self.handles.shards.update_all(Update::RoleChanged);
                replicator.change_role(state, run_id, writer, now)
            }
            LogEvent::Replication(command) => replicator.command(command, writer, now),
            LogEvent::Fetch(caller, from) => replicator.fetch(caller.peer.id, from, caller, now),
            LogEvent::Confirm(caller, progress) => {
                replicator.confirm(caller.peer.id, &progress, caller, now)
            }
            LogEvent::Leave(to) => {
                replicator.leave(writer, now);
                self.leaving = Some(to);
            }
            LogEvent::Fence(term, to) => {
                replicator.fence(term, writer);
                self.fencing.push(to);
            }
            LogEvent::Commit(to) if replicator.role() != Role::Master => {
                _ = to.send(Err(Error::unavailable("this node is no longer the master")));
            }
            LogEvent::Commit(responder) => {
                let (offset, until) = (writer.mark(), now + COMMIT_WITHIN);
                self.committing.push_back(AwaitedCommit { offset, until, responder });
            }
            LogEvent::View(to) => _ = to.send(replicator.view(writer, now)),
            LogEvent::Status(to) => {
                _ = to.send(LogStatus {
                    outline: replicator.outline(LogOffset(0)),
                    progress: replicator.progress(writer),
                    slaves: replicator.slaves(now),
                    replication: replicator.replication(),
                    shortage: writer.shortage(),
                    overdue: writer.overdue(now),
                })
            }
            LogEvent::Lags(ids, to) => {
                _ = to.send(ids.into_iter().map(|id| replicator.lag(id, now)).collect())
            }
            LogEvent::Unindexed(to) => _ = to.send(writer.unindexed()),
            LogEvent::Histograms(to) => _ = to.send(self.recorder.clone().into()),
        }
    }

    fn carry_out_effects<T: From<IoId>>(&mut self, driver: &mut Driver<T>, now: Instant) {
        let mut effects = std::mem::take(&mut self.effects);
        for effect in effects.drain(..) {
            match effect {
                Effect::Io(io) => self.start(driver, io, now),
                Effect::Commit(commit) => self.written(commit, now),
                Effect::Answer(origin, batch) => {
                    for outcome in batch.watched_outcomes() {
                        self.handles.shards[origin].post(ShardEvent::Logged(outcome));
                    }
                    self.replicator.answer(origin, batch, now)
                }
                Effect::Index(frames) if let Some(store) = &self.store => {
                    store.index(frames, self.writer.needs_segment_soon())
                }
                Effect::Prepare(request) if let Some(store) = &self.store => store.prepare(request),
                Effect::Index(_) | Effect::Prepare(_) => {}
            }
        }
        self.effects = effects;
        self.carry_out_outputs(now);
    }

    fn written(&mut self, commit: Commit, now: Instant) {
        // Not later: the indexer will show the scheduler these messages, with or without a slave.
        if self.replicator.role() == Role::Slave {
            self.publish_copied(&commit.contents);
        } else if !commit.contents.deferred.is_empty() {
            self.handles.scheduler.post(SchedulerEvent::Written(commit.contents.clone()));
        }
        self.replicator.written(commit, now);
    }

    /// A node's catalog and offsets are those of its whole log, committed or not, as after a start.
    /// On a master, whoever makes a change publishes it.
    fn publish_copied(&mut self, contents: &Applied) {
        for (shard, update) in self.fanout.copied(contents) {
            self.handles.shards[shard].post(ShardEvent::Update(update));
        }
        for change in &contents.changes {
            match change {
                Change::Defer(_)
                | Change::Finish(_)
                | Change::Checked(_)
                | Change::Offsets(_)
                | Change::Pop(_) => {}
                change => self.handles.control.post(ControlEvent::Copied(change.clone())),
            }
        }
    }

    fn carry_out_outputs(&mut self, now: Instant) {
        self.replicator.poll(now);
        self.handles.committed.set(self.replicator.committed());
        let mut outputs = std::mem::take(&mut self.replicator.outputs);
        for event in outputs.drain(..) {
            match event {
                // The owners hear before any sender does, so an acknowledged message is readable.
                Output::Commit(commit) => self.publish(commit, now),
                Output::Answer(origin, batch) => match self.handles.shards.get(origin) {
                    Some(shard) => shard.post(ShardEvent::Appended(batch)),
                    None if origin == self.handles.shards.len() => {
                        drop(self.handles.catalog.send(batch))
                    }
                    None => self.handles.scheduler.post(SchedulerEvent::Appended(batch)),
                },
                Output::Reply(caller, served) => self.reply(caller, served),
                Output::News => self.handles.news.notify_one(),
            }
        }
        self.replicator.outputs = outputs;
        if std::mem::replace(&mut self.may_be_behind, self.replicator.may_be_behind())
            != self.may_be_behind
        {
            self.handles.shards.update_all(Update::MayBeBehind(self.may_be_behind));
        }
        if self.replicator.role() == Role::Slave {
            let new = self.replicator.progress(&self.writer);
            self.handles.progress.send_if_modified(|old| std::mem::replace(old, new) != *old);
        }
    }

    fn reply(&self, caller: Caller, served: SlaveReply) {
        let answer = match served {
            SlaveReply::Cold(from, end, size) => {
                return self.handles.control.post(ControlEvent::ColdFetch(caller, from, end, size));
            }
            SlaveReply::Fetched(load) => Answer::Fetched(load),
            SlaveReply::Confirmed(confirmation) => Answer::Confirmed(confirmation),
            SlaveReply::Refused(why) => Error::Failed(why).into(),
        };
        self.handles.shards.reply(caller.answer(answer));
    }

    fn publish(&mut self, commit: Commit, at: Instant) {
        let Commit { blocks, contents, .. } = &commit;
        if !contents.messages.is_empty() {
            self.recorder.value(Stage::BatchMessages, contents.messages.len() as u64, 1);
            self.recorder.value(Stage::BatchBytes, blocks.len() as u64, 1);
        }
        for (shard, update) in self.fanout.committed(&commit, at) {
            self.handles.shards[shard].post(ShardEvent::Update(update));
        }
    }

    fn start<T: From<IoId>>(&mut self, driver: &mut Driver<T>, io: Io, now: Instant) {
        let file = io.segment.file().handle().expect("the broker runs on real files");
        match io.kind {
            IoKind::Write { position, data, durable } => driver.write(
                file,
                data,
                position,
                durable.then_some(self.sync_method),
                io.id.into(),
            ),
            IoKind::Sync => {
                self.sync_started = Some(now);
                driver.sync_data(file, io.id.into());
            }
        }
    }
}
