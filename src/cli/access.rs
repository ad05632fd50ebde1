//! The flags for access control and TLS, and `ringmq access`.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, Subcommand};

use super::table::print;
use crate::access::{Outgoing, Paths, Security, apache};
use crate::client::dialer::Dialer;

const HEADING: &str = "Security";

// For the connections that a server takes.
#[derive(Clone, Debug, Args)]
pub struct GuardFlags {
    /// Serve only signed requests that the rules in this file allow. SIGHUP reloads it
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    access: Option<PathBuf>,
}

// For those that a broker makes, to name servers and to its replicas.
#[derive(Clone, Debug, Default, Args)]
pub struct PeerFlags {
    /// Sign requests to name servers and replicas with the access key and secret in this file
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    credentials: Option<PathBuf>,
}

impl GuardFlags {
    pub fn load(self, peers: Option<PeerFlags>, is_standalone: bool) -> io::Result<Arc<Security>> {
        let PeerFlags { credentials } = peers.unwrap_or_default();
        let outgoing = Outgoing { credentials };
        Security::load(Paths { rules: self.access, outgoing }, is_standalone)
    }
}

// For those that a command makes.
#[derive(Debug, Args)]
pub struct ClientFlags {
    /// Sign requests with the access key and secret in this file
    #[arg(long, global = true, value_name = "FILE", env = "RINGMQ_CREDENTIALS", help_heading = HEADING)]
    credentials: Option<PathBuf>,
}

impl ClientFlags {
    pub fn dialer(&self) -> io::Result<Dialer> {
        Outgoing { credentials: self.credentials.clone() }.dialer()
    }
}

#[derive(Debug, Subcommand)]
pub enum AccessCommand {
    /// Print the rules for --access that grant what Apache's plain_acl.yml does, secrets included
    #[command(after_help = "\
Examples:
  ringmq access convert plain_acl.yml > access.toml")]
    Convert {
        /// Apache's file
        file: PathBuf,
    },
}

impl AccessCommand {
    pub fn run(self) -> io::Result<()> {
        let Self::Convert { file } = self;
        print(&apache::convert(&file)?)
    }
}
