//! The `ringmq` command line.

mod access;
mod bench;
mod broker_flags;
mod cluster;
mod config;
mod console;
mod consume;
mod core_flags;
mod deferred;
mod doctor;
mod failover_flags;
mod group;
mod idle;
mod latency;
mod log_dir;
mod message;
mod produce;
mod ready;
mod serve;
mod session;
mod shown;
mod status;
mod store;
mod table;
mod topic;
mod user;
mod values;
mod watching;

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use self::broker_flags::{BrokerFlags, ConfigFlag, DEFAULT_DATA_DIR, DEFAULT_NAME_SERVER};
use self::failover_flags::ControllerFlags;
use self::serve::{ServerFlags, serve};
use crate::client::admin::DeferredKind;
use crate::watch::logs;

/// A message broker and NameServer for Apache RocketMQ's clients.
#[derive(Debug, Parser)]
#[command(name = "ringmq", version, max_term_width = 100)]
#[command(after_help = "\
Examples:
  ringmq standalone &
  ringmq produce orders hello
  ringmq consume orders --offset 0 --count 1")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run a name server and a broker in one process
    Standalone {
        /// Where the name server listens
        #[arg(long, value_name = "ADDR", default_value = DEFAULT_NAME_SERVER, value_parser = values::address)]
        namesrv_listen: SocketAddr,

        #[command(flatten)]
        console: console::ConsoleFlag,

        #[command(flatten)]
        broker: BrokerFlags,

        #[command(flatten)]
        server: ServerFlags,
    },
    /// Run a name server
    Namesrv {
        #[command(flatten)]
        _config: ConfigFlag,

        /// Where the name server listens
        #[arg(long, value_name = "ADDR", default_value = DEFAULT_NAME_SERVER, value_parser = values::address)]
        listen: SocketAddr,

        /// Where its key-value table is kept, once something is put in it
        #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
        data_dir: PathBuf,

        #[command(flatten)]
        server: ServerFlags,
    },
    /// Run a broker
    Broker {
        #[command(flatten)]
        broker: BrokerFlags,

        #[command(flatten)]
        server: ServerFlags,
    },
    /// Run one of the controllers that choose each broker's master
    Controller {
        #[command(flatten)]
        _config: ConfigFlag,

        #[command(flatten)]
        controller: ControllerFlags,

        #[command(flatten)]
        server: ServerFlags,
    },
    /// Serve a web console for a cluster
    Console(console::ConsoleCommand),
    /// Check a server's configuration file
    #[command(subcommand)]
    Config(config::ConfigCommand),
    /// See how well this host suits a broker with these settings. Changes nothing
    Doctor(doctor::DoctorCommand),
    /// Ask a server whether it is ready, as a container's health check does
    Ready(ready::ReadyCommand),
    /// List what needs attention in the cluster, with causes and cures
    Status(status::StatusCommand),
    /// Send arguments, files or lines of standard input to a topic
    Produce(produce::ProduceCommand),
    /// Print the messages of a topic
    Consume(consume::ConsumeCommand),
    /// Create, list, describe, update or delete topics
    Topic(topic::TopicCommand),
    /// Create consumer groups, see how far they are, move them, and deal with their dead letters
    Group(group::GroupCommand),
    /// Add, list and remove accounts, grant them rights, and rotate their secrets
    User(user::UserCommand),
    /// Find messages by id or key, and see what has become of them
    Message(message::MessageCommand),
    /// Count, list or cancel the delayed messages and retries that wait
    #[command(after_help = "\
Examples:
  ringmq timer count
  ringmq timer list orders --count 20
  ringmq timer cancel orders --key order-7")]
    Timer(deferred::DeferredCommand),
    /// Count, list or roll back the transactions that no producer has decided
    #[command(after_help = "\
Examples:
  ringmq transaction count
  ringmq transaction list orders --json
  ringmq transaction cancel orders --all")]
    Transaction(deferred::DeferredCommand),
    /// List the brokers and their replicas, and move masters or traffic between them
    Cluster(cluster::ClusterCommand),
    /// Measure the throughput and latency of any RocketMQ broker, or of one of its own
    Bench(Box<bench::BenchCommand>),
    /// Show where the time goes inside a running broker
    Latency(latency::LatencyCommand),
    /// Check, print or repair the data directory of a stopped broker
    Store(store::StoreCommand),
    /// Convert access rules
    #[command(subcommand)]
    Access(access::AccessCommand),
    /// Print the script with which a shell completes these commands
    #[command(after_help = "\
Examples:
  source <(ringmq completions bash)
  ringmq completions fish > ~/.config/fish/completions/ringmq.fish")]
    Completions {
        /// The shell that will run it
        shell: Shell,
    },
    /// Write a manual page for each command
    #[command(hide = true)]
    Manual {
        /// An existing directory, such as /usr/local/share/man/man1
        dir: PathBuf,
    },
}

pub fn main() -> ExitCode {
    serve::outlast_early_hangups();
    let (cli, warnings) = config::parse();
    logs::install();

    let result = match cli.command {
        Command::Standalone { namesrv_listen, console, broker, server } => {
            let name_server = (namesrv_listen, "--namesrv-listen", broker.data_dir.clone());
            serve(Some(name_server), Some(broker), Some(console), server, &warnings)
        }
        Command::Namesrv { listen, data_dir, server, .. } => {
            serve(Some((listen, "--listen", data_dir)), None, None, server, &warnings)
        }
        Command::Broker { broker, server } => serve(None, Some(broker), None, server, &warnings),
        Command::Controller { controller, server, .. } => {
            serve::control(controller, server, &warnings)
        }
        Command::Console(console) => console.run(),
        Command::Config(config) => config.run(),
        Command::Doctor(doctor) => doctor.run(&warnings),
        Command::Ready(ready) => session::run(ready.run()),
        Command::Produce(produce) => session::run(produce.run()),
        Command::Consume(consume) => session::run(consume.run()),
        Command::Topic(topic) => session::run(topic.run()),
        Command::Group(group) => session::run(group.run()),
        Command::User(user) => session::run(user.run()),
        Command::Message(message) => session::run(message.run()),
        Command::Timer(timer) => session::run(timer.run(DeferredKind::Timer)),
        Command::Transaction(transaction) => session::run(transaction.run(DeferredKind::Half)),
        Command::Status(status) => session::run(status.run()),
        Command::Cluster(cluster) => session::run(cluster.run()),
        Command::Bench(bench) => bench.run(),
        Command::Latency(latency) => latency.run(),
        Command::Store(store) => store.run(),
        Command::Access(access) => access.run(),
        Command::Completions { shell } => completions(shell),
        Command::Manual { dir } => manual(&dir),
    };
    let code = match result {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever read the output, such as `head`, has had enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            logs::fail(error);
            ExitCode::FAILURE
        }
    };
    logs::flush();
    code
}

fn completions(shell: Shell) -> io::Result<()> {
    // The generator panics if a write fails, so it does not get the pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "ringmq", &mut script);
    table::print(&String::from_utf8_lossy(&script))
}

fn manual(dir: &Path) -> io::Result<()> {
    clap_mangen::generate_to(Cli::command(), dir).map_err(|error| {
        io::Error::other(format!("cannot write the manual pages in {}: {error}", dir.display()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each example is parsed up to the first sign that is the shell's, or its explanation.
    fn check_examples(command: &clap::Command) -> usize {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let examples = help.split_once("Examples:").map_or("", |(_, examples)| examples);
        let lines = examples.lines().filter_map(|line| line.split_once("ringmq "));
        let checked = lines.map(|(_, line)| {
            let line = line.split("  ").next().unwrap();
            let line = line.split(['|', '<', '>', '&', ')', '#']).next().unwrap();
            let words = line.split('\'').enumerate().flat_map(|(at, part)| match at % 2 {
                0 => part.split_whitespace().collect(),
                _ => vec![part],
            });
            let parsed = Cli::try_parse_from(["ringmq"].into_iter().chain(words));
            parsed.unwrap_or_else(|error| panic!("{line}: {error}"))
        });
        checked.count() + command.get_subcommands().map(check_examples).sum::<usize>()
    }

    #[test]
    fn the_examples_in_the_help_are_valid() {
        assert!(check_examples(&Cli::command()) > 25);
    }
}
