//! What the commands that talk to a running cluster have in common.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use clap::Args;
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::access::ClientFlags;
use super::broker_flags::DEFAULT_NAME_SERVER;
use super::table::print;
use super::values::{self, NameServers, QueueName};
use crate::client::admin::{Cluster, Gaps};
use crate::client::{Client, Error, ErrorKind, Queue};
use crate::display::escape::{escape, json_line};
use crate::protocol::Status;
use crate::protocol::dialer::Dialer;

const TRY_EVERY: Duration = Duration::from_millis(50);
/// How long an interrupted command may take to end well. The reader of its output may never read
/// again.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Debug, Args)]
pub struct Common {
    /// The name servers, as in 'host:9876;other:9876'
    #[arg(
        long, short, global = true, value_name = "ADDRS", env = "NAMESRV_ADDR", display_order = 100,
        default_value = DEFAULT_NAME_SERVER, value_parser = name_servers,
    )]
    namesrv: NameServers,

    /// Print JSON, for scripts
    #[arg(long, global = true, display_order = 101)]
    pub json: bool,

    #[command(flatten)]
    security: ClientFlags,
}

/// A variable that is set to nothing counts as not set.
pub fn name_servers(text: &str) -> Result<NameServers, String> {
    values::name_servers(if text.is_empty() { DEFAULT_NAME_SERVER } else { text })
}

#[derive(Debug, Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(long, short)]
    pub yes: bool,
}

impl Consent {
    /// `action` goes on from "this will".
    pub fn obtain(&self, action: &str) -> Outcome {
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            return Err(fail(format!("this will {action}; add --yes to go ahead")));
        }
        // A closed pipe here is no success: nobody has seen the question.
        write!(io::stderr(), "This will {}. Go ahead? [y/N] ", escape(action)).map_err(fail)?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        match &*answer.trim().to_lowercase() {
            "y" | "yes" => Ok(()),
            _ => Err(fail("the answer was not yes, so nothing was changed")),
        }
    }
}

pub struct Session {
    /// It has at least one broker.
    pub cluster: Cluster,
    pub json: bool,
}

impl Common {
    pub fn dialer(&self) -> io::Result<Dialer> {
        self.security.dialer()
    }

    /// Learns which nodes answer too.
    pub async fn connect(&self) -> Outcome<Session> {
        self.open(Cluster::survey).await
    }

    /// For a command that needs only routes, and may have been started along with the servers.
    pub async fn connect_within(&self, limit: Duration) -> Outcome<Session> {
        let began = Instant::now();
        loop {
            match self.open(Cluster::listed).await {
                Err(_) if began.elapsed() < limit => sleep(TRY_EVERY).await,
                result => return result,
            }
        }
    }

    async fn open(&self, ask: impl AsyncFn(&Client) -> Result<Cluster, Error>) -> Outcome<Session> {
        let servers = self.namesrv.0.join(";");
        let client = Client::builder(&servers).build_with(self.security.dialer()?)?;
        let cluster = ask(&client).await.map_err(|error| {
            if error.status() == Some(Status::NO_PERMISSION) {
                return fail(format!("{error}; see --credentials"));
            }
            fail(format!(
                "no name server answers at {servers}: {error}. Start one with `ringmq standalone`, \
                 or name yours with --namesrv or NAMESRV_ADDR. One that enforces TLS needs --tls-ca"
            ))
        })?;
        if cluster.brokers.is_empty() {
            return Err(fail(format!(
                "no broker has registered with {servers}; start one with `ringmq broker --namesrv \
                 '{servers}'`"
            )));
        }
        for server in &cluster.name_servers {
            if let Err(error) = &server.brokers {
                note(&format!("warning: going on without a name server: {error}"));
            }
        }
        Ok(Session { cluster, json: self.json })
    }
}

impl Session {
    pub fn report(&self, json: Value, text: String) -> Outcome {
        Ok(print(&if self.json { json_line(&json) } else { text })?)
    }

    /// Reports an answer that may lack some brokers. An object names them in `missing`.
    pub fn report_part(&self, mut json: Value, text: String, gaps: &Gaps) -> Outcome {
        if let Some(object) = json.as_object_mut() {
            object.insert("missing".into(), Value::from_iter(gaps.missing.iter().cloned()));
        }
        let printed = self.report(json, text);
        self.own_up(gaps).and(printed)
    }

    /// Says which slaves have answered for their masters, and fails if the answer is partial.
    pub fn own_up(&self, gaps: &Gaps) -> Outcome {
        self.warn_of(&Gaps { missing: Default::default(), ..gaps.clone() });
        let brokers = gaps.missing.iter().filter_map(|name| self.cluster.broker(name).ok());
        let cures = String::from_iter(brokers.map(|it| format!(". {}: {}", it.name, it.cure())));
        gaps.check_whole().map_err(|error| fail(format!("{error}{cures}")))
    }

    /// For a command that goes on, and will use the brokers that come back.
    pub fn warn_of(&self, Gaps { missing, from_slaves }: &Gaps) {
        for name in from_slaves {
            note(&format!("warning: the master of {name} does not answer, so a slave stands in"));
        }
        for name in missing {
            note(&format!("warning: no node of {name} answers, so its messages are left out"));
        }
    }

    /// The queues of a topic that have this name. There is at least one.
    pub fn queues_named(
        &self,
        name: &QueueName,
        topic: &str,
        mut queues: Vec<Queue>,
    ) -> Outcome<Vec<Queue>> {
        let QueueName { broker, id } = name;
        queues
            .retain(|it| it.id() == *id && broker.as_ref().is_none_or(|name| name == it.broker()));
        if !queues.is_empty() {
            return Ok(queues);
        }
        let named = broker.as_ref().and_then(|name| self.cluster.broker(name).ok());
        if let Some(lost) = named.filter(|it| it.is_lost) {
            return Err(fail(format!("{} is down: {}", lost.name, lost.cure())));
        }
        let broker = broker.as_ref().map(|name| format!("{name}/")).unwrap_or_default();
        let cure = format!("`ringmq topic describe {topic}` lists them");
        Err(fail(format!("{topic} has no queue {broker}{id}; {cure}")))
    }
}

pub fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|it| it.to_string())).join(", ")
}

/// A command's failure. The client's errors are kept apart from those of the output, where a
/// broken pipe counts as success.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Failure(#[from] io::Error);

pub type Outcome<T = ()> = Result<T, Failure>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        fail(explain(&error))
    }
}

pub fn explain(error: &Error) -> String {
    match error.kind() {
        ErrorKind::Connection | ErrorKind::Timeout => {
            format!("{error}; `ringmq cluster` shows which brokers answer")
        }
        _ => error.to_string(),
    }
}

/// The text may quote a peer.
pub fn fail(text: impl Display) -> Failure {
    Failure(io::Error::other(escape(&text.to_string())))
}

/// Writes a line to standard error, whose failure is not the command's.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{}", escape(text));
}

/// Listens for SIGINT and SIGTERM from now on, and completes at the first.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// Returns a task that SIGINT and SIGTERM finish. They leave the command time to end by itself.
pub fn interruption() -> Outcome<JoinHandle<()>> {
    let stop = stop_signal()?;
    Ok(tokio::spawn(async move {
        stop.await;
        tokio::spawn(async {
            sleep(GRACE).await;
            std::process::exit(1)
        });
    }))
}

/// The client's tasks get a thread of their own, so that heartbeats go on while the command waits
/// for a slow pipe or a person.
pub fn run(command: impl Future<Output = Outcome>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new().spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    handle.block_on(command).map_err(|failure| failure.0)
}
