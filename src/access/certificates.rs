//! The settings of TLS, from their files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::files::read_bytes;
use crate::protocol::tls;

/// The files of a certificate and of its key.
#[derive(Clone, Debug)]
pub struct Identity(pub PathBuf, pub PathBuf);

impl Identity {
    fn read(&self) -> io::Result<Arc<SingleCertAndKey>> {
        tls::identity(&read_bytes(&self.0)?, &read_bytes(&self.1)?).map_err(|error| {
            io::Error::other(format!("{} with {}: {error}", self.0.display(), self.1.display()))
        })
    }
}

fn authorities(path: &Path) -> io::Result<Arc<RootCertStore>> {
    tls::authorities(&read_bytes(path)?)
        .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
}

pub fn for_client(ca: &Path, identity: Option<&Identity>) -> io::Result<Arc<ClientConfig>> {
    tls::client_config(authorities(ca)?, identity.map(Identity::read).transpose()?)
}

pub fn for_server(identity: &Identity, client_ca: Option<&Path>) -> io::Result<Arc<ServerConfig>> {
    let verifier = match client_ca.map(authorities).transpose()? {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(roots) => WebPkiClientVerifier::builder_with_provider(roots, tls::provider())
            .build()
            .map_err(io::Error::other)?,
    };
    let mut config = ServerConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(identity.read()?);
    // Connections last, and a cache of sessions would be a lock that shards share.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config.into())
}
