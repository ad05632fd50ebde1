//! The settings in force, and their reloading.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use arc_swap::{ArcSwap, ArcSwapOption, Guard};
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;

use super::certificates::{self, Identity, Validity};
use super::files;
use super::rules::{self, Account, Rules};
use super::user::{Profile, Secret, User};
use crate::net::proxy::TrustedProxies;
use crate::net::tls_session::TlsSession;
use crate::protocol::dialer::Dialer;
use crate::protocol::signature::{ACCESS_KEY, Credentials};
use crate::protocol::{Command, Refusal};

/// The files for the connections that a process makes.
#[derive(Clone, Debug, Default)]
pub struct Outgoing {
    pub credentials: Option<PathBuf>,
    /// The trusted authorities. With them, the connections use TLS.
    pub ca: Option<PathBuf>,
    /// A server shows this certificate to its clients too.
    pub identity: Option<Identity>,
}

impl Outgoing {
    pub fn dialer(&self) -> io::Result<Dialer> {
        let dialer = Dialer::default();
        self.load_credentials(&dialer)?;
        self.load_tls(&dialer)?;
        Ok(dialer)
    }

    fn load_tls(&self, dialer: &Dialer) -> io::Result<()> {
        let Some(ca) = &self.ca else { return Ok(()) };
        certificates::for_client(ca, self.identity.as_ref()).map(|it| dialer.set_tls(it))
    }

    fn load_credentials(&self, dialer: &Dialer) -> io::Result<()> {
        let Some(path) = &self.credentials else { return Ok(()) };
        files::credentials(path).map(|it| dialer.set_credentials(it))
    }
}

/// A server's files.
#[derive(Debug)]
pub struct Paths {
    pub rules: Option<PathBuf>,
    pub client_ca: Option<PathBuf>,
    /// Clients may do without TLS.
    pub is_permissive: bool,
    pub outgoing: Outgoing,
    pub trusted_proxies: TrustedProxies,
}

pub struct Security {
    paths: Paths,
    rules: Option<ArcSwap<Rules>>,
    /// What `rules` are made of: the file's accounts, and on a broker those in its log.
    sources: Mutex<(Arc<Rules>, Vec<Arc<User>>)>,
    tls: ArcSwapOption<ServerConfig>,
    first_certificate: OnceLock<CertificateDer<'static>>,
    /// TLS with a self-signed certificate.
    made_up: OnceLock<Arc<ServerConfig>>,
    /// An account that only this process knows, with which its broker calls its name server.
    own: Option<Arc<User>>,
    pub dialer: Dialer,
    /// That of the certificate in use.
    validity: ArcSwapOption<Validity>,
    /// What the latest reload could not read.
    reload_failure: ArcSwapOption<String>,
    failed_reloads: AtomicU64,
    denials: AtomicU64,
}

impl fmt::Debug for Security {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.paths.fmt(f)
    }
}

impl Security {
    pub fn load(paths: Paths, is_standalone: bool) -> io::Result<Arc<Self>> {
        let dialer = paths.outgoing.dialer()?;
        let needs_own = is_standalone && paths.rules.is_some() && dialer.credentials().is_none();
        let own = needs_own.then(|| random_admin(&dialer)).transpose()?;
        let rules = paths.rules.as_ref().map(|_| ArcSwap::default());
        let security = Self {
            paths,
            rules,
            sources: Mutex::default(),
            tls: None.into(),
            first_certificate: OnceLock::new(),
            made_up: OnceLock::new(),
            own,
            dialer,
            validity: None.into(),
            reload_failure: None.into(),
            failed_reloads: 0.into(),
            denials: 0.into(),
        };
        security.load_rules()?;
        security.load_certificates()?;
        Ok(security.into())
    }

    /// Each part that cannot be read stays as it was, and does not hold up the others.
    pub fn reload(&self) {
        let outgoing = &self.paths.outgoing;
        let uses_tls = outgoing.identity.is_some() || outgoing.ca.is_some();
        let certificates = self.reload_certificates();
        let outcomes = [
            ("certificates", uses_tls, certificates),
            ("access rules", self.rules.is_some(), self.load_rules()),
            (
                "credentials",
                outgoing.credentials.is_some(),
                outgoing.load_credentials(&self.dialer),
            ),
        ];
        if outcomes.iter().all(|(_, is_used, _)| !is_used) {
            tracing::info!("there is nothing to reload");
        }
        let outcomes = Vec::from_iter(outcomes.into_iter().filter(|(_, is_used, _)| *is_used));
        let failure = outcomes.iter().find_map(|(_, _, it)| Some(it.as_ref().err()?.to_string()));
        self.failed_reloads.fetch_add(failure.is_some().into(), Relaxed);
        self.reload_failure.store(failure.map(Arc::new));
        for (what, _, outcome) in outcomes {
            match outcome {
                Ok(()) => tracing::info!("reloaded the {what}"),
                Err(error) => tracing::error!("keeping the old {what}: {error}"),
            }
        }
    }

    /// A start takes a certificate that is outside its dates, as clients that do not check it still
    /// work. A reload has a better one to keep.
    fn reload_certificates(&self) -> io::Result<()> {
        let outgoing = &self.paths.outgoing;
        if let Some(identity) = &outgoing.identity {
            identity.validity(&identity.read()?)?.check()?;
        }
        // The outgoing side reads the server's own certificate too, so it fails first.
        outgoing.load_tls(&self.dialer).and_then(|()| self.load_certificates())
    }

    /// None without a certificate.
    pub fn validity(&self) -> Option<Arc<Validity>> {
        self.validity.load_full()
    }

    pub fn reload_failure(&self) -> Option<Arc<String>> {
        self.reload_failure.load_full()
    }

    pub fn failed_reloads(&self) -> u64 {
        self.failed_reloads.load(Relaxed)
    }

    /// Counts and logs a request that the rules have turned away.
    #[cold]
    pub fn note_denial(&self, request: &Command, from: SocketAddr, why: &Refusal) {
        self.rules().iter().for_each(|rules| self.note_denial_by(rules, request, from, why));
    }

    #[cold]
    pub fn note_denial_by(
        &self,
        rules: &Rules,
        request: &Command,
        from: SocketAddr,
        why: &Refusal,
    ) {
        // A tool asks for some things in case it may know them. A wrong secret counts all the same.
        let key = request.field(ACCESS_KEY);
        if request.bool_or("isOptional", false)
            && (key.is_none() || rules.authenticate(request).is_ok())
        {
            return;
        }
        // A key that is unknown may be a secret in the wrong field, so only a known one is logged.
        let account = key.and_then(|key| rules.account(key));
        let claim = account.map(|it| format!(" as {}", it.name())).unwrap_or_default();
        self.count_denial(
            format_args!("request {} from {from}{claim}", request.head.code),
            &why.remark,
        );
    }

    #[cold]
    pub fn count_denial(&self, what: fmt::Arguments, why: &str) {
        self.denials.fetch_add(1, Relaxed);
        tracing::warn!("denied {what}: {why}");
    }

    pub fn denials(&self) -> u64 {
        self.denials.load(Relaxed)
    }

    fn load_rules(&self) -> io::Result<()> {
        if let Some(path) = &self.paths.rules {
            self.sources.lock().0 = files::rules(path)?.into();
            self.join_rules();
        }
        Ok(())
    }

    /// Puts the accounts of a broker's log in force. One in the file hides its namesake.
    pub fn set_users(&self, users: Vec<Arc<User>>) {
        self.sources.lock().1 = users;
        self.join_rules();
    }

    fn join_rules(&self) {
        let (file, users) = &*self.sources.lock();
        if let Some(rules) = &self.rules {
            rules.store(file.with(users.iter().chain(&self.own), &rules.load()).into());
        }
    }

    /// The accounts of the file alone.
    pub fn file_rules(&self) -> Arc<Rules> {
        self.sources.lock().0.clone()
    }

    fn load_certificates(&self) -> io::Result<()> {
        let Some(identity) = &self.paths.outgoing.identity else { return Ok(()) };
        let key = identity.read()?;
        self.first_certificate.get_or_init(|| key.cert[0].clone());
        let validity = identity.validity(&key).ok();
        let config = certificates::for_server(key, self.paths.client_ca.as_deref())?;
        self.tls.store(Some(config));
        self.validity.store(validity.map(Arc::new));
        Ok(())
    }

    pub fn takes_tls(&self) -> bool {
        self.paths.outgoing.identity.is_some()
    }

    /// Whether the server started with a certificate for `host`, a name or an IP address.
    pub fn is_certified_for(&self, host: &str) -> bool {
        self.first_certificate.get().is_some_and(|it| certificates::is_valid_for(it, host))
    }

    pub fn trusted_proxies(&self) -> TrustedProxies {
        self.paths.trusted_proxies.clone()
    }

    /// For a connection that has just been accepted. None without TLS.
    pub fn accept(&self) -> io::Result<Option<Box<TlsSession>>> {
        self.tls.load_full().map(|it| TlsSession::accept(it, self.paths.is_permissive)).transpose()
    }

    pub fn takes_plain_text(&self) -> bool {
        !self.takes_tls() || self.paths.is_permissive
    }

    /// For a gRPC client that begins a handshake. Most do by default and verify nothing, so a server
    /// that has no certificate makes one up.
    pub fn tls_for_grpc(&self) -> io::Result<Arc<ServerConfig>> {
        let config = match self.tls.load_full().or_else(|| self.made_up.get().cloned()) {
            Some(config) => config,
            None => {
                let config = certificates::for_server(certificates::self_signed()?, None)?;
                self.made_up.get_or_init(|| config).clone()
            }
        };
        let mut config = ServerConfig::clone(&config);
        config.alpn_protocols = vec![b"h2".into()];
        Ok(config.into())
    }

    /// None without access control.
    #[inline]
    pub fn rules(&self) -> Option<Guard<Arc<Rules>>> {
        self.rules.as_ref().map(|rules| rules.load())
    }

    /// The account of a request that has passed the gate. None without access control.
    pub fn sender(&self, request: &Command) -> Result<Option<Arc<Account>>, Refusal> {
        let Some(rules) = self.rules() else { return Ok(None) };
        let account = request.field(ACCESS_KEY).and_then(|key| rules.account(key));
        account.cloned().map(Some).ok_or_else(rules::unknown)
    }
}

/// Makes up an administrator, and has `dialer` sign as that.
fn random_admin(dialer: &Dialer) -> io::Result<Arc<User>> {
    let (name, secret) = (format!("standalone-{:016X}", fastrand::u64(..)), Secret::random()?);
    dialer.set_credentials(Credentials::new(&name, &secret.0).map_err(io::Error::other)?);
    let profile = Profile { name, is_admin: true, ..Profile::default() };
    Ok(User { profile, secret, old_secret: None }.into())
}
