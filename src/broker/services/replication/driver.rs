//! Feeds the state machine of a running node, and carries out its effects.
//!
//! Replies from the master and the log's progress wake this task directly, so a frame crosses no
//! other task on its way to the log, nor does its confirmation on the way back.

use std::collections::VecDeque;
use std::io;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc, watch};
use tokio::time::sleep;

use super::peers::Peers;
use super::service::{Event, ReplicationService};
use super::slave_offsets::SlaveOffsetService;
use crate::broker::api::Error;
use crate::broker::features::replication::{
    Assignment, Context, Effect, Input, NodeConfig, Progress, Welcome,
};
use crate::broker::inboxes::{LogEvent, ShardEvent};
use crate::broker::services::controllers::Controllers;
use crate::broker::services::role::RoleService;
use crate::broker::{Now, halt};
use crate::store::catalog::Change;
use crate::store::disk::Disk;
use crate::store::replica::ReplicaState;

struct Driver {
    service: Rc<ReplicationService>,
    disk: Arc<dyn Disk>,
    roles: RoleService,
    config: NodeConfig,
    peers: Peers,
    assignments: watch::Receiver<Option<Assignment>>,
    effects: VecDeque<Effect>,
    /// The answer to the greeting that is being served.
    welcome: Option<Welcome>,
}

/// Call this before the broker accepts connections: a master's roster must be logged before it
/// acknowledges anything. `progress` is that of a slave's log, and `news` comes from the log too.
pub async fn start(
    state: ReplicaState,
    offsets: Rc<SlaveOffsetService>,
    roles: RoleService,
    controllers: Rc<Controllers>,
    (progress, news): (watch::Receiver<Progress>, Arc<Notify>),
) -> io::Result<Rc<ReplicationService>> {
    let (config, disk) = (offsets.config.clone(), offsets.disk.clone());
    let (driver, events) = mpsc::unbounded_channel();
    let service = Rc::new(ReplicationService {
        config: config.clone(),
        lookups: roles.lookups.clone(),
        catalog: roles.catalog.clone(),
        log: roles.log.clone(),
        role: roles.watch(),
        offsets: offsets.clone(),
        replica: Default::default(),
        state: state.into(),
        driver,
        news,
        controllers: controllers.clone(),
        snapshots: Default::default(),
        may_register: Default::default(),
        is_following: Default::default(),
    });
    let (peers, config) = (Peers::new(config.clone(), Some(roles.lookups.clone()))?, config.node());
    let (effects, welcome) = Default::default();
    let assignments = controllers.assignments();
    let mut driver = Driver {
        service: service.clone(),
        disk,
        roles,
        config,
        peers,
        assignments,
        effects,
        welcome,
    };
    let start = driver.begin().await.map_err(io::Error::other)?;
    driver.feed(start).await.map_err(io::Error::other)?;
    tokio::task::spawn_local(offsets.save_forever());
    tokio::task::spawn_local(driver.run(events, progress));
    if service.config.failover.is_some() {
        tokio::task::spawn_local(service.clone().report_forever());
    }
    Ok(service)
}

impl Driver {
    /// The input that begins a role.
    async fn begin(&self) -> Result<Input, Error> {
        self.service.snapshots.take();
        if self.service.role.check_is_master().is_ok() {
            self.roles.catalog.create_built_ins().await?;
        }
        Ok(Input::Start { log_id: self.service.report().await.outline.log_id })
    }

    async fn run(
        mut self,
        mut events: mpsc::UnboundedReceiver<Event>,
        mut progress: watch::Receiver<Progress>,
    ) {
        let mut timer = pin!(sleep(Duration::ZERO));
        loop {
            let upstream = self.service.upstream();
            self.service
                .is_following
                .send_replace(upstream.master.is_some() && upstream.problem.is_none());
            let deadline = self.service.replica.borrow().deadline().map(Into::into);
            if let Some(deadline) = deadline.filter(|it| *it != timer.deadline()) {
                timer.as_mut().reset(deadline);
            }
            let input = tokio::select! {
                input = self.peers.next() => input,
                Ok(()) = progress.changed() => Input::Progress(progress.borrow_and_update().clone()),
                Ok(()) = self.assignments.changed() => Input::Assigned,
                () = &mut timer, if deadline.is_some() => Input::Tick,
                Some(event) = events.recv() => match event {
                    Event::Input(input) => input,
                    Event::Request(request, responder) => {
                        let own = self.service.report().await.into();
                        let served = self.feed(Input::Request(request, own)).await;
                        _ = responder.send(served.map(|()| self.welcome.take()));
                        continue;
                    }
                },
            };
            let is_news = matches!(input, Input::Assigned | Input::Failed(_) | Input::Leave);
            if let Err(error) = self.feed(input).await
                && let Err(error) = self.feed(Input::Failed(error.to_string())).await
            {
                halt(format_args!("cannot change its role: {error}"));
            }
            if is_news {
                self.service.news.notify_one();
            }
        }
    }

    /// Returns once all that follows from `input` is done, or at the first failure.
    async fn feed(&mut self, input: Input) -> Result<(), Error> {
        self.effects.clear();
        self.handle(input)?;
        while let Some(effect) = self.effects.pop_front() {
            self.carry_out(effect).await?;
        }
        Ok(())
    }

    fn handle(&mut self, input: Input) -> Result<(), Error> {
        let (catalog, state) = (self.roles.catalog.current(), &*self.service.state.borrow());
        let (config, roster, effects) = (&self.config, &catalog.roster, &mut self.effects);
        let (assignment, now) = (self.assignments.borrow(), Now::read());
        let assignment = assignment.as_ref();
        let mut cx = Context { config, state, roster, assignment, now, effects };
        self.service.replica.borrow_mut().handle(input, &mut cx)
    }

    async fn carry_out(&mut self, effect: Effect) -> Result<(), Error> {
        let (service, roles) = (&*self.service, &self.roles);
        match effect {
            Effect::Save(state) => {
                let (disk, saved) = (self.disk.clone(), state.clone());
                let saving = tokio::task::spawn_blocking(move || saved.save(&*disk));
                saving.await.expect("a panic ends the process").map_err(Error::failed)?;
                roles.note_saved(&state);
                service.state.replace(state);
            }
            Effect::Network(effect) => self.peers.start(effect),
            Effect::Log(command) => service.log.post(LogEvent::Replication(command)),
            Effect::FenceLog(term) => service.log.ask(|to| LogEvent::Fence(term, to)).await,
            Effect::ReadOutline => self.handle(Input::Outline(service.report().await.outline))?,
            Effect::ReadSettled(term) => {
                self.handle(Input::Settled(term, service.report().await.outline))?;
                self.service.news.notify_one();
            }
            Effect::Forward(forwards) => {
                // The gRPC threads go by the destination, and hand their sends to the shards.
                service.controllers.set_forwarding(forwards);
                roles.shards.ask(|to| ShardEvent::Forward(forwards, to)).await;
            }
            Effect::ReadSlaves => self.handle(Input::Slaves(service.report().await.slaves))?,
            Effect::LogRoster(roster) => {
                roles.catalog.edit(|_| Ok(Some(Change::Roster(roster.clone())))).await?;
            }
            Effect::CheckBuild(hello) => roles.catalog.greet(&hello)?,
            Effect::Welcome(welcome) => self.welcome = Some(welcome),
            Effect::Register(may_register) => {
                roles.registrar.stay_out(!may_register);
                service.may_register.notify_one();
            }
            Effect::FlushOffsets => service.offsets.flush().await,
            Effect::RecallOffsets => service.offsets.recall().await,
            Effect::CollectOffsets => self.handle(Input::Offsets(service.offsets.collect()))?,
            Effect::ForgetOffsets(taken) => service.offsets.table.borrow_mut().forget(&taken),
            Effect::ChangeRole => {
                let state = service.state.borrow().clone();
                roles.change(&state).await;
                match state.id {
                    0 => tracing::info!("it is the master of term {}", state.led),
                    id => tracing::info!("it is slave {id}"),
                }
                self.handle(self.begin().await?)?;
            }
            Effect::Reopen => {
                service.replica.borrow_mut().stop();
                service.is_following.send_replace(false);
                let no_saves = service.offsets.saving.lock().await;
                service.state.replace(roles.reopen().await);
                // What the shards have given up since the last save may reach past the cut.
                while service.offsets.committed.pop().is_some() {}
                drop((service.offsets.table.take(), no_saves));
                self.handle(self.begin().await?)?;
            }
            Effect::Startup(_) => unreachable!("the store is open"),
        }
        Ok(())
    }
}
