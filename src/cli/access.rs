//! The flags for access control and TLS, and `ringmq access`.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Args, Subcommand, ValueEnum};

use super::table::print;
use crate::access::{Identity, Outgoing, Paths, Security, apache};
use crate::net::proxy::TrustedProxies;
use crate::protocol::dialer::Dialer;

const HEADING: &str = "Security";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum TlsMode {
    /// Take plain connections too, on the same port
    Permissive,
    /// Close plain connections
    Enforcing,
}

// The flags for the connections that a server accepts.
#[derive(Clone, Debug, Args)]
pub struct GuardFlags {
    /// Serve only signed requests that the rules in this file allow. SIGHUP reloads it
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    access: Option<PathBuf>,

    /// Take TLS, with this certificate and its chain, in PEM. SIGHUP reloads it
    #[arg(long, value_name = "FILE", requires = "tls_key", help_heading = HEADING)]
    tls_cert: Option<PathBuf>,

    /// That certificate's private key, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = HEADING)]
    tls_key: Option<PathBuf>,

    /// Whether clients must use TLS [default with a certificate: enforcing]
    #[arg(long, value_name = "MODE", requires = "tls_cert", help_heading = HEADING)]
    tls_mode: Option<TlsMode>,

    /// A client that uses TLS must have a certificate from one of these authorities
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = HEADING)]
    tls_client_ca: Option<PathBuf>,

    /// Believe the client's address in a PROXY protocol header from these: 10.0.0.5,10.1.0.0/16
    #[arg(long, value_name = "LIST", help_heading = HEADING)]
    trusted_proxies: Option<TrustedProxies>,
}

// The flags for the connections that a broker or a controller makes to other servers.
#[derive(Clone, Debug, Default, Args)]
pub struct PeerFlags {
    /// Sign requests to other servers with the access key and secret in this file
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    credentials: Option<PathBuf>,

    /// Use TLS to other servers, and trust these authorities, in PEM
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    tls_ca: Option<PathBuf>,
}

impl GuardFlags {
    pub fn load(self, peers: Option<PeerFlags>, is_standalone: bool) -> io::Result<Arc<Security>> {
        let PeerFlags { credentials, tls_ca: ca } = peers.unwrap_or_default();
        let identity = self.tls_cert.zip(self.tls_key).map(|(cert, key)| Identity(cert, key));
        let is_permissive = self.tls_mode == Some(TlsMode::Permissive);
        if is_standalone && identity.is_some() && !is_permissive && ca.is_none() {
            return Err(io::Error::other(
                "the broker needs TLS to reach its own name server; give --tls-ca, with the \
                 authority that has issued --tls-cert",
            ));
        }
        let outgoing = Outgoing { credentials, ca, identity };
        let paths = Paths {
            rules: self.access,
            client_ca: self.tls_client_ca,
            is_permissive,
            outgoing,
            trusted_proxies: self.trusted_proxies.unwrap_or_default(),
        };
        Security::load(paths, is_standalone)
    }
}

// The flags for the connections that a command makes.
#[derive(Clone, Debug, Args)]
pub struct ClientFlags {
    /// Sign requests with the access key and secret in this file
    #[arg(long, global = true, value_name = "FILE", env = "RINGMQ_CREDENTIALS",
          help_heading = HEADING)]
    credentials: Option<PathBuf>,

    #[command(flatten)]
    tls: TlsFlags,
}

impl ClientFlags {
    pub fn dialer(&self) -> io::Result<Dialer> {
        self.tls.dialer(self.credentials.clone())
    }
}

#[derive(Clone, Debug, Args)]
pub struct TlsFlags {
    /// Use TLS, and trust these authorities, in PEM
    #[arg(long, global = true, value_name = "FILE", env = "RINGMQ_TLS_CA", help_heading = HEADING)]
    tls_ca: Option<PathBuf>,

    /// Show this certificate to servers that ask for one
    #[arg(long, global = true, value_name = "FILE", env = "RINGMQ_TLS_CERT",
          help_heading = HEADING)]
    tls_cert: Option<PathBuf>,

    /// That certificate's private key
    #[arg(long, global = true, value_name = "FILE", env = "RINGMQ_TLS_KEY", help_heading = HEADING)]
    tls_key: Option<PathBuf>,
}

impl TlsFlags {
    pub fn dialer(&self, credentials: Option<PathBuf>) -> io::Result<Dialer> {
        // Clap does not see that a global flag has what it requires on another level.
        let Self { tls_ca: ca, tls_cert, tls_key } = self.clone();
        if tls_cert.is_some() != tls_key.is_some() || tls_cert.is_some() && ca.is_none() {
            return Err(io::Error::other("--tls-cert and --tls-key go together, with --tls-ca"));
        }
        let identity = tls_cert.zip(tls_key).map(|(cert, key)| Identity(cert, key));
        Outgoing { credentials, ca, identity }.dialer()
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
        let converted = apache::convert(&file)?;
        converted.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        print(&converted.rules)
    }
}
