//! The `ringmq` command line.

mod bench;
mod broker_flags;
mod latency;
mod serve;
mod store;
mod table;
mod values;

use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use self::bench::BenchCommand;
use self::broker_flags::{BrokerFlags, DEFAULT_DATA_DIR, DEFAULT_NAME_SERVER};
use self::latency::LatencyCommand;
use self::store::StoreCommand;

/// A message broker and NameServer for Apache RocketMQ's clients.
#[derive(Debug, Parser)]
#[command(name = "ringmq", version, max_term_width = 100)]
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
    },
    /// Run a name server
    Namesrv {
        /// Where the name server listens
        #[arg(long, value_name = "ADDR", default_value = DEFAULT_NAME_SERVER, value_parser = values::address)]
        listen: SocketAddr,

        /// Where its key-value table is kept, once something is put in it
        #[arg(long, value_name = "DIR", default_value = DEFAULT_DATA_DIR)]
        data_dir: PathBuf,
    },
    /// Run a broker
    Broker(BrokerFlags),
    /// Measure the throughput and latency of any RocketMQ broker, or of one of its own
    Bench(Box<BenchCommand>),
    /// Show where the time goes inside a running broker
    Latency(LatencyCommand),
    /// Check, print or repair the data directory of a stopped broker
    Store(StoreCommand),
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
        Command::Standalone { namesrv_listen, broker } => serve::serve(
            Some((namesrv_listen, "--namesrv-listen", broker.data_dir.clone())),
            Some(broker),
        ),
        Command::Namesrv { listen, data_dir } => {
            serve::serve(Some((listen, "--listen", data_dir)), None)
        }
        Command::Broker(broker) => serve::serve(None, Some(broker)),
        Command::Bench(bench) => bench.run(),
        Command::Latency(latency) => latency.run(),
        Command::Store(store) => store.run(),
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
