//! The settings of TLS, from their files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ServerConfig};
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::files::MAX_FILE_MIB;
use super::version_1::{Trust, Verifier, Version1};
use crate::protocol::tls;
use crate::runtime::user_file;

/// The files of a certificate and of its key.
#[derive(Clone, Debug)]
pub struct Identity(pub PathBuf, pub PathBuf);

impl Identity {
    pub(super) fn read(&self) -> io::Result<CertifiedKey> {
        let read = |path| user_file::bytes(path, MAX_FILE_MIB);
        tls::certified_key(&read(&self.0)?, &read(&self.1)?).map_err(|error| {
            io::Error::other(format!("{} with {}: {error}", self.0.display(), self.1.display()))
        })
    }

    /// `key` is what [`read`](Self::read) has given.
    pub(super) fn validity(&self, key: &CertifiedKey) -> io::Result<Validity> {
        let (mut from, mut until) = (Duration::ZERO, Duration::MAX);
        for der in &key.cert {
            let parsed = Certificate::from_der(der).map_err(|it| user_file::error(&self.0, it))?;
            let dates = parsed.tbs_certificate().validity();
            from = from.max(dates.not_before.to_unix_duration());
            until = until.min(dates.not_after.to_unix_duration());
        }
        let [from, until] = [from, until].map(|it| SystemTime::UNIX_EPOCH + it);
        Ok(Validity { file: self.0.clone(), from, until })
    }
}

/// The time in which all the certificates of a chain are valid.
#[derive(Debug)]
pub struct Validity {
    file: PathBuf,
    from: SystemTime,
    pub until: SystemTime,
}

impl Validity {
    /// Fails outside that time, with the cure after a semicolon.
    pub fn check(&self) -> io::Result<()> {
        let date = humantime::format_rfc3339_seconds;
        let problem = match SystemTime::now() {
            now if now > self.until => format!("expired at {}; renew it", date(self.until)),
            now if now < self.from => format!("begins at {}; check the clock", date(self.from)),
            _ => return Ok(()),
        };
        Err(user_file::error(&self.file, format_args!("the certificate {problem}")))
    }

    /// Negative once it has expired.
    pub fn seconds_left(&self) -> f64 {
        let left = self.until.duration_since(SystemTime::now());
        left.map_or_else(|past| -past.duration().as_secs_f64(), |it| it.as_secs_f64()).floor()
    }
}

pub fn is_valid_for(certificate: &CertificateDer, host: &str) -> bool {
    let Ok(host) = ServerName::try_from(host) else { return false };
    match Version1::parse(certificate) {
        Some(certificate) => certificate.names(&host),
        None => ParsedCertificate::try_from(certificate)
            .and_then(|parsed| verify_server_name(&parsed, &host))
            .is_ok(),
    }
}

pub fn self_signed() -> io::Result<CertifiedKey> {
    let made =
        rcgen::generate_simple_self_signed(["localhost".into()]).map_err(io::Error::other)?;
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    CertifiedKey::from_der(vec![made.cert.der().clone()], key, &tls::provider())
        .map_err(io::Error::other)
}

fn trust(path: &Path) -> io::Result<Trust> {
    let in_file = |error| user_file::error(path, error);
    let pem = user_file::bytes(path, MAX_FILE_MIB)?;
    let authorities = tls::authorities(&pem).map_err(in_file)?;
    Ok(Trust { authorities, pinned: tls::certificates(&pem).map_err(in_file)? })
}

pub fn for_client(ca: &Path, identity: Option<&Identity>) -> io::Result<Arc<ClientConfig>> {
    let (mut trust, identity) = (trust(ca)?, identity.map(Identity::read).transpose()?);
    // A server that shows this process's own certificate has this process's key.
    trust.pinned.extend(identity.iter().map(|own| own.cert[0].clone()));
    let standard =
        WebPkiServerVerifier::builder_with_provider(trust.authorities.clone(), tls::provider());
    let standard = standard.build().map_err(io::Error::other)?;
    let identity = identity.map(|it| Arc::new(it.into()));
    let mut config = tls::client_config(trust.authorities.clone(), identity)?;
    let verifier = Arc::new(Verifier::new(standard, trust));
    Arc::make_mut(&mut config).dangerous().set_certificate_verifier(verifier);
    Ok(config)
}

pub fn for_server(key: CertifiedKey, client_ca: Option<&Path>) -> io::Result<Arc<ServerConfig>> {
    let verifier = match client_ca.map(trust).transpose()? {
        None => WebPkiClientVerifier::no_client_auth(),
        Some(trust) => {
            let roots = trust.authorities.clone();
            let standard = WebPkiClientVerifier::builder_with_provider(roots, tls::provider());
            Arc::new(Verifier::new(standard.build().map_err(io::Error::other)?, trust))
        }
    };
    let mut config = ServerConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
    // Connections last, and a cache of sessions would be a lock that shards share.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config.into())
}
