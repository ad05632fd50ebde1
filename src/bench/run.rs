//! Conducts one run: warm-up, measured period, and the wait for what is still on its way.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use super::cluster::{Cluster, block_on, queues_of};
use super::consumer::{Consumer, Purpose};
use super::files::Recording;
use super::fleet::{self, Fleet, Offsets};
use super::result::{BrokerFacts, Faults, Interval, Latency, Replay, Run, Settings};
use super::tally::Tally;
use super::worker::Role;
use super::{host, warnings};
use crate::metrics::{Distribution, Measurements, Stage};
use crate::protocol::dialer::Dialer;
use crate::runtime::backend::Selector;
use crate::runtime::cpus;

const INTERVAL: Duration = Duration::from_secs(1);
/// How often the conductor checks whether a wait is over.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Reading its histograms disturbs a broker, so they are read this long before the measuring.
const SETTLE: Duration = Duration::from_millis(30);
/// At a fixed rate, sends that were due in the measured period may leave this long after it.
const GRACE: Duration = Duration::from_secs(1);
/// Replies and deliveries are given up on when none has come for this long.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);

/// What all the runs of one command share.
pub struct Bench {
    pub label: String,
    pub broker: BrokerFacts,
    /// The broker's process, if it is on this machine.
    pub broker_pid: Option<u32>,
    pub dialer: Dialer,
    /// Set to end the measured period early.
    pub interrupted: Arc<AtomicBool>,
    /// For the generator's own threads.
    pub selector: Selector,
    /// Is shown each second as it ends, in the warm-up too.
    pub progress: fn(&Interval),
}

impl Bench {
    pub fn run(&self, settings: &Settings) -> io::Result<(Run, Recording)> {
        let cluster = Cluster::discover(&settings.namesrv, self.dialer.clone())?;
        let topics = topic_names(settings);
        // A group that exists already is an operator's, and stays.
        let own_groups = block_on(cluster.missing_groups(&fleet::groups(settings)));
        let outcome = block_on(cluster.create(&topics, settings.queues)).and_then(|()| {
            let fleet = Fleet::connect(&cluster, queues_of(&topics, settings.queues), settings)?;
            self.drive(&fleet, settings)
        });
        let deleted =
            block_on(cluster.delete(if settings.topic.is_none() { &topics } else { &[] }));
        let groups_deleted = own_groups.and_then(|groups| {
            groups.iter().try_for_each(|(master, group)| block_on(master.delete_group(group)))
        });
        let (mut run, recording) = outcome?;
        run.generator_io = Some(self.selector.backend().to_string());
        let described = unless_unsupported(cluster.describe(&mut run.broker));
        run.broker.addresses = cluster.masters.into_iter().map(|master| master.address).collect();
        for (what, error) in [
            ("The topics remain", deleted.err()),
            ("The groups remain", groups_deleted.err()),
            ("The broker's settings are not known", described.err()),
        ] {
            run.warnings.extend(error.map(|error| format!("{what}: {error}.")));
        }
        Ok((run, recording))
    }

    fn drive(&self, fleet: &Fleet, settings: &Settings) -> io::Result<(Run, Recording)> {
        let engines = self.selector.engines(fleet.workers.len())?;
        let stages_at_start = fleet.cluster.stages();
        let (start, quit, failure) = (Instant::now(), &AtomicBool::new(false), &OnceLock::new());
        thread::scope(|scope| {
            let (report, ids) = mpsc::channel();
            for (at, (worker, engine)) in fleet.workers.iter().zip(engines).enumerate() {
                let cpu = settings.cores.as_ref().map(|cores| cores[at % cores.len()]);
                let report = report.clone();
                scope.spawn(move || {
                    let _ = report.send(rustix::thread::gettid().as_raw_nonzero());
                    let outcome = cpu
                        .map_or(Ok(()), cpus::pin)
                        .and_then(|()| worker.run(engine, start, quit));
                    outcome.unwrap_or_else(|error| drop(failure.set(error.to_string())));
                });
            }
            let threads = ids.iter().take(fleet.workers.len()).map(|id| format!("self/task/{id}"));
            let conductor = Conductor {
                bench: self,
                fleet,
                settings,
                start,
                failure,
                threads: threads.collect(),
                whole: Tally::default(),
                recording: Recording::starting_now(),
                run: Run::default(),
            };
            let outcome = conductor.conduct(stages_at_start);
            quit.store(true, Ordering::Relaxed);
            outcome
        })
    }
}

/// Not every broker answers every question, and that is no fault.
fn unless_unsupported<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => Ok(T::default()),
        result => result,
    }
}

fn topic_names(settings: &Settings) -> Vec<Arc<str>> {
    let stem = settings.topic.clone().unwrap_or(format!("ringmq-bench-{:08x}", fastrand::u32(..)));
    match settings.topics {
        _ if settings.connections == 0 => Vec::new(),
        1 => vec![stem.into()],
        count => (0..count).map(|number| format!("{stem}-{number}").into()).collect(),
    }
}

struct Conductor<'a> {
    bench: &'a Bench,
    fleet: &'a Fleet<'a>,
    settings: &'a Settings,
    start: Instant,
    failure: &'a OnceLock<String>,
    /// The workers, as `/proc` names them.
    threads: Vec<String>,
    /// The counts from the very start. The recording begins after the warm-up.
    whole: Tally,
    recording: Recording,
    run: Run,
}

impl Conductor<'_> {
    fn conduct(
        mut self,
        mut stages_before: io::Result<Measurements>,
    ) -> io::Result<(Run, Recording)> {
        let started_at = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let warmup = Duration::from_secs_f64(self.settings.warmup_seconds);
        let mut from = self.period(Duration::ZERO, warmup.saturating_sub(SETTLE), false)?;
        if !warmup.is_zero() {
            stages_before = stages_before.and_then(|_| self.fleet.cluster.stages());
            from = self.wait(|now| now >= warmup || self.is_over(now), warmup)?;
            self.whole.add(&self.fleet.take_tally());
        }
        self.recording = Recording::starting_now();
        let (cpu_before, ticks_before) = (self.cpu_times()?, host::Ticks::read());
        let length = self.settings.duration_seconds.map_or(Duration::MAX, Duration::from_secs_f64);
        let until = self.period(from, warmup.saturating_add(length), true)?;
        // The end of the work is noticed late, which would make much of a short run.
        let ended = if self.is_done(until) { self.whole.answered_at } else { until };
        let [seconds, watched] = [ended, until].map(|end| end.saturating_sub(from).as_secs_f64());
        let cpu: Vec<_> =
            self.cpu_times()?.into_iter().zip(cpu_before).map(|(to, from)| to - from).collect();
        let stolen_share = host::Ticks::read().stolen_since(ticks_before);
        let (threads, broker) = cpu.split_at(self.threads.len());
        let measured = self.recording.total.clone();
        let faults = self.finish()?;
        let stages =
            unless_unsupported(stages_before.and_then(|before| self.stages_since(&before)));

        let (per_second, total) = (|count| count as f64 / seconds.max(1e-9), &self.recording.total);
        let handled =
            if self.settings.connections == 0 { measured.replayed } else { measured.acknowledged };
        let mut run = Run {
            label: self.bench.label.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            started_at,
            hardware: host::hardware(),
            settings: self.settings.clone(),
            broker: BrokerFacts {
                cpu_us_per_message: (broker.first().filter(|_| handled > 0))
                    .map(|time| time.as_secs_f64() * 1e6 / handled as f64),
                peak_resident_bytes: self.run.broker.peak_resident_bytes,
                stages_ns: stages.as_ref().cloned().unwrap_or_default(),
                ..self.bench.broker.clone()
            },
            seconds,
            messages: measured.acknowledged,
            messages_per_second: per_second(measured.acknowledged),
            bytes_per_second: per_second(measured.acknowledged * self.settings.size as u64),
            consumed_per_second: per_second(measured.consumed / self.settings.groups.max(1) as u64),
            ack_us: Latency::of(&total.ack.0),
            end_to_end_us: Latency::of(&total.end_to_end.0),
            generator_lag_us: Distribution::of(&total.generator_lag.0),
            generator_load: threads.iter().max().map_or(0.0, Duration::as_secs_f64)
                / watched.max(1e-9),
            stolen_share,
            replay: self.settings.replay.is_some().then(|| Replay {
                messages: measured.replayed,
                bytes_per_second: per_second(measured.replayed_bytes),
            }),
            faults,
            ..self.run
        };
        let expired = self.fleet.sum(|role, _| match role {
            Role::Consumer(consumer) => consumer.expired,
            Role::Producer(_) => 0,
        });
        run.warnings = warnings::about(&run, self.whole.first_error, expired);
        run.warnings
            .extend(stages.err().map(|it| format!("The broker's stages are not known: {it}.")));
        Ok((run, self.recording))
    }

    fn stages_since(&self, before: &Measurements) -> io::Result<BTreeMap<Stage, Distribution>> {
        let mut stages = self.fleet.cluster.stages()?;
        stages.subtract(before);
        Ok(stages.distributions().filter(|(stage, _)| stage.is_time()).collect())
    }

    /// Shows each second from `from` until `until`, or until the work is done, and returns the time.
    fn period(&mut self, from: Duration, until: Duration, measured: bool) -> io::Result<Duration> {
        let (mut last, mut goal, mut over) = (from, from, false);
        while goal < until && !over {
            goal = if until - goal < INTERVAL * 3 / 2 { until } else { goal + INTERVAL };
            over = self.wait(|now| now >= goal || self.is_over(now), goal)? < goal;
            let (tally, now) = (self.fleet.take_tally(), self.start.elapsed());
            self.whole.add(&tally);
            let groups = self.settings.groups as u64;
            let per_second = |count: u64| count as f64 / (now - last).as_secs_f64();
            let consumed = self.whole.consumed.checked_div(groups);
            let interval = Interval {
                second: ((now.as_secs_f64() - self.settings.warmup_seconds) * 10.0).round() / 10.0,
                messages_per_second: per_second(tally.acknowledged),
                consumed_per_second: per_second(tally.consumed / groups.max(1)),
                lag: consumed
                    .map_or(0, |consumed| self.whole.acknowledged.saturating_sub(consumed)),
                ack_p99_us: tally.ack.p99(),
                end_to_end_p99_us: tally.end_to_end.p99(),
                ack_max_us: tally.ack.max(),
                replayed_bytes_per_second: per_second(tally.replayed_bytes),
                errors: tally.errors,
            };
            (self.bench.progress)(&interval);
            if measured {
                self.run.timeline.push(interval);
                self.recording.add(now - last, &tally);
                let peak = &mut self.run.broker.peak_resident_bytes;
                *peak = self.bench.broker_pid.and_then(host::resident_bytes).max(*peak);
            }
            last = now;
        }
        Ok(last)
    }

    fn is_over(&self, now: Duration) -> bool {
        self.bench.interrupted.load(Ordering::Relaxed) || self.is_done(now)
    }

    /// Whether the run had a fixed amount of work, and has done it.
    fn is_done(&self, now: Duration) -> bool {
        let replay_only = self.settings.connections == 0;
        let work_left = |role: &mut Role, _| match role {
            Role::Producer(producer) => {
                producer.unanswered() + u64::from(producer.has_more_to_send(now))
            }
            Role::Consumer(consumer @ Consumer { purpose: Purpose::Replay { .. }, .. }) => {
                u64::from(replay_only && !consumer.has_replayed())
            }
            Role::Consumer(_) => 0,
        };
        (replay_only || self.settings.messages.is_some()) && self.fleet.sum(work_left) == 0
    }

    /// Sleeps until `done` is true, checks no later than at `goal`, and returns the time.
    fn wait(&self, mut done: impl FnMut(Duration) -> bool, goal: Duration) -> io::Result<Duration> {
        loop {
            let now = self.start.elapsed();
            if let Some(failure) = self.failure.get() {
                return Err(io::Error::other(failure.clone()));
            }
            if done(now) {
                return Ok(now);
            }
            thread::sleep(POLL_INTERVAL.min(goal.saturating_sub(now)));
        }
    }

    /// Waits until `left` is 0, or has not changed for `STALL_TIMEOUT`.
    fn wait_for_none(&self, left: impl Fn() -> u64) -> io::Result<Duration> {
        let mut last = (u64::MAX, Duration::ZERO);
        let done = |now| {
            let count = left();
            last = if count == last.0 { last } else { (count, now) };
            count == 0 || now - last.1 >= STALL_TIMEOUT
        };
        self.wait(done, Duration::MAX)
    }

    /// Waits for the last acknowledgements and deliveries, whose latencies count too.
    fn finish(&mut self) -> io::Result<Faults> {
        let (from, mut stopping) = (self.start.elapsed(), Tally::default());
        let behind = || self.fleet.sum_producers(|it| it.has_more_to_send(from).into());
        let interrupted = self.bench.interrupted.load(Ordering::Relaxed);
        let may_stop = |now| interrupted || behind() == 0 || now >= from + GRACE;
        let now = self.wait(may_stop, Duration::MAX)?;
        let unsent = self.fleet.sum_producers(|producer| producer.stop(now, &mut stopping));
        self.wait_for_none(|| self.fleet.sum_producers(|producer| producer.unanswered()))?;
        let ends = self.settled_ends()?;
        let unread = |role: &mut Role, master: usize| match role {
            Role::Consumer(consumer @ Consumer { purpose: Purpose::Follow(_), .. }) => {
                consumer.distance_to(&ends[master])
            }
            _ => 0,
        };
        let now = self.wait_for_none(|| self.fleet.sum(unread))?;
        stopping.add(&self.fleet.take_tally());
        self.whole.add(&stopping);
        self.recording.add(now - from, &stopping);
        let faults = self.fleet.audit(&ends);
        Ok(Faults { unsent, errors: faults.errors + self.whole.errors, ..faults })
    }

    /// Apache's broker indexes a message after it has acknowledged it, so its queues still grow.
    fn settled_ends(&mut self) -> io::Result<Offsets> {
        let acknowledged = self.fleet.sum_producers(|it| it.acknowledged.count_ones(..) as u64);
        let (mut ends, mut changed_at) = (self.fleet.ends()?, Instant::now());
        while self.fleet.growth(&ends) < acknowledged && changed_at.elapsed() < STALL_TIMEOUT {
            thread::sleep(POLL_INTERVAL);
            if std::mem::replace(&mut ends, self.fleet.ends()?) != ends {
                changed_at = Instant::now();
            }
        }
        Ok(ends)
    }

    /// The CPU time of each worker, and then of the broker if its process is known.
    fn cpu_times(&self) -> io::Result<Vec<Duration>> {
        let broker = self.bench.broker_pid.map(|pid| pid.to_string());
        self.threads.iter().chain(&broker).map(|task| host::cpu_time(task)).collect()
    }
}
