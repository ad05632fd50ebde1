//! The `ringmq` command line.

mod access;
mod bench;
mod broker_flags;
mod cluster;
mod consume;
mod escape;
mod group;
mod latency;
mod message;
mod produce;
mod serve;
mod session;
mod shown;
mod store;
mod table;
mod times;
mod topic;
mod values;

use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use self::access::{AccessCommand, GuardFlags};
use self::bench::BenchCommand;
use self::broker_flags::{BrokerFlags, DEFAULT_DATA_DIR, DEFAULT_NAME_SERVER};
use self::cluster::ClusterCommand;
use self::consume::ConsumeCommand;
use self::group::GroupCommand;
use self::latency::LatencyCommand;
use self::message::MessageCommand;
use self::produce::ProduceCommand;
use self::store::StoreCommand;
use self::topic::TopicCommand;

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
        broker: BrokerFlags,

        #[command(flatten)]
        guard: GuardFlags,
    },
    /// Run a name server
    Namesrv {
        /// Where the name server listens
        #[arg(long, value_name = "ADDR", default_value = DEFAULT_NAME_SERVER, value_parser = values::address)]
        listen: SocketAddr,

        /// Where its key-value table is kept, once something is put in it
        #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
        data_dir: PathBuf,

        #[command(flatten)]
        guard: GuardFlags,
    },
    /// Run a broker
    Broker {
        #[command(flatten)]
        broker: BrokerFlags,

        #[command(flatten)]
        guard: GuardFlags,
    },
    /// Send arguments, files or lines of standard input to a topic
    Produce(ProduceCommand),
    /// Print the messages of a topic
    Consume(ConsumeCommand),
    /// Create, list, describe, update or delete topics
    Topic(TopicCommand),
    /// See how far consumer groups are, move them, and deal with their dead letters
    Group(GroupCommand),
    /// Find messages by id or key
    Message(MessageCommand),
    /// List the brokers and their replicas, and move masters or traffic between them
    Cluster(ClusterCommand),
    /// Measure the throughput and latency of any RocketMQ broker, or of one of its own
    Bench(Box<BenchCommand>),
    /// Show where the time goes inside a running broker
    Latency(LatencyCommand),
    /// Check, print or repair the data directory of a stopped broker
    Store(StoreCommand),
    /// Convert access rules
    #[command(subcommand)]
    Access(AccessCommand),
    /// Print the script with which a shell completes these commands
    #[command(after_help = "\
Examples:
  source <(ringmq completions bash)
  ringmq completions fish > ~/.config/fish/completions/ringmq.fish")]
    Completions {
        /// The shell that will run it
        shell: Shell,
    },
}

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false)
        .init();
    // A thread that has panicked leaves its connections or the log unattended.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::abort();
    }));

    let result = match cli.command {
        Command::Standalone { namesrv_listen, broker, guard } => serve::serve(
            Some((namesrv_listen, "--namesrv-listen", broker.data_dir.clone())),
            Some(broker),
            guard,
        ),
        Command::Namesrv { listen, data_dir, guard } => {
            serve::serve(Some((listen, "--listen", data_dir)), None, guard)
        }
        Command::Broker { broker, guard } => serve::serve(None, Some(broker), guard),
        Command::Produce(produce) => session::run(produce.run()),
        Command::Consume(consume) => session::run(consume.run()),
        Command::Topic(topic) => session::run(topic.run()),
        Command::Group(group) => session::run(group.run()),
        Command::Message(message) => session::run(message.run()),
        Command::Cluster(cluster) => session::run(cluster.run()),
        Command::Bench(bench) => bench.run(),
        Command::Latency(latency) => latency.run(),
        Command::Store(store) => store.run(),
        Command::Access(access) => access.run(),
        Command::Completions { shell } => completions(shell),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever read the output, such as `head`, has had enough.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            // Unlike `eprintln!`, this does not panic on a closed pipe.
            let _ = writeln!(io::stderr(), "error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn completions(shell: Shell) -> io::Result<()> {
    // The generator panics if a write fails, so it does not get the pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "ringmq", &mut script);
    table::print(&String::from_utf8_lossy(&script))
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
