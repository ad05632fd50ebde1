//! The way into a cluster: its name servers, and the settings that all roles share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rustls::RootCertStore;
use rustls::sign::SingleCertAndKey;

use super::connection::{Listener, Pool};
use super::namespace::Namespace;
use super::request::{Reply, Request};
use super::route::Route;
use super::{Error, ErrorKind, Queue, Received};
use crate::message::names;
use crate::protocol::bodies::registration_field::WITH_GRPC;
use crate::protocol::bodies::{BrokerData, ClusterInfo};
use crate::protocol::dialer::Dialer;
use crate::protocol::signature::Credentials;
use crate::protocol::{RequestCode, tls};

/// A handle on a cluster, from which producers and consumers are made. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Client(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    name_servers: Vec<String>,
    /// The name server that last answered.
    preferred: AtomicUsize,
    pool: Pool,
    dialer: Dialer,
    settings: ClientBuilder,
}

/// The settings of a [`Client`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    name_servers: String,
    timeout: Duration,
    refresh: Duration,
    max_inflated_bytes: usize,
    namespace: Namespace,
    credentials: Option<Result<Credentials, &'static str>>,
    authorities: Option<Result<Arc<RootCertStore>, Error>>,
    identity: Option<Result<Arc<SingleCertAndKey>, Error>>,
}

impl ClientBuilder {
    /// How long a server may take to answer one request, connecting included. The default is 10 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How often routes are read again while nothing fails. The default is 10 s.
    pub fn refresh_interval(self, refresh: Duration) -> Self {
        Self { refresh, ..self }
    }

    /// The most that a compressed body may inflate to. The default is 64 MiB.
    pub fn max_inflated_bytes(self, max_inflated_bytes: usize) -> Self {
        Self { max_inflated_bytes, ..self }
    }

    /// Puts `name%` before the name of each topic and group, as Java's `setNamespace` does. The
    /// application gives and gets the names without it. The name may not have a `%` itself.
    pub fn namespace(self, name: &str) -> Self {
        Self { namespace: Namespace::new(name), ..self }
    }

    /// Signs every request, for servers with access control.
    pub fn credentials(self, access_key: &str, secret: &str) -> Self {
        Self { credentials: Some(Credentials::new(access_key, secret)), ..self }
    }

    /// Uses TLS with every server, and trusts the authorities in `pem` alone. A server's
    /// certificate must name the host or IP address by which it is reached.
    pub fn tls_ca(self, pem: impl AsRef<[u8]>) -> Self {
        let invalid = |error| Error::invalid(format_args!("tls_ca: {error}"));
        Self { authorities: Some(tls::authorities(pem.as_ref()).map_err(invalid)), ..self }
    }

    /// Shows this certificate to servers that ask for one. Both are PEM. This setting needs
    /// [`tls_ca`](Self::tls_ca).
    pub fn tls_identity(self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        let invalid = |error| Error::invalid(format_args!("tls_identity: {error}"));
        let identity = tls::identity(certificate.as_ref(), key.as_ref()).map_err(invalid);
        Self { identity: Some(identity), ..self }
    }

    /// Checks the settings. Connections are made when they are first needed.
    pub fn build(mut self) -> Result<Client, Error> {
        let dialer = Dialer::default();
        if let Some(credentials) = self.credentials.take() {
            dialer.set_credentials(credentials.map_err(Error::invalid)?);
        }
        match (self.authorities.take().transpose()?, self.identity.take().transpose()?) {
            (Some(roots), identity) => {
                dialer.set_tls(tls::client_config(roots, identity).map_err(Error::invalid)?)
            }
            (None, Some(_)) => return Err(Error::invalid("tls_identity needs tls_ca")),
            (None, None) => {}
        }
        self.build_with(dialer)
    }

    pub(crate) fn build_with(self, dialer: Dialer) -> Result<Client, Error> {
        let Some(name_servers) = split_name_servers(&self.name_servers) else {
            let given = &self.name_servers;
            return Err(Error::invalid(format_args!(
                "{given:?} is not a list of name servers, such as \"host:9876;other:9876\""
            )));
        };
        let sane = Duration::from_millis(1)..=Duration::from_secs(24 * 3600);
        if !sane.contains(&self.timeout) || !sane.contains(&self.refresh) {
            return Err(Error::invalid("a timeout or an interval must be from 1 ms to a day"));
        }
        if !self.namespace.is_valid() {
            return Err(Error::invalid(
                "a namespace has letters, digits and the signs | _ -, and is not empty",
            ));
        }
        let (pool, preferred) =
            (Pool::new(self.timeout, dialer.clone(), None), AtomicUsize::new(0));
        Ok(Client(Arc::new(Inner { name_servers, preferred, pool, dialer, settings: self })))
    }
}

impl Client {
    /// A client with the default settings. `name_servers` is one or more of `host:port`, separated
    /// by semicolons or commas.
    pub fn new(name_servers: &str) -> Result<Self, Error> {
        Self::builder(name_servers).build()
    }

    /// As [`new`](Self::new), with settings to change.
    pub fn builder(name_servers: &str) -> ClientBuilder {
        ClientBuilder {
            name_servers: name_servers.into(),
            timeout: Duration::from_secs(10),
            refresh: Duration::from_secs(10),
            max_inflated_bytes: 64 << 20,
            namespace: Namespace::default(),
            credentials: None,
            authorities: None,
            identity: None,
        }
    }

    /// The queues of `topic` that can be read, by broker name and then by id.
    pub async fn queues(&self, topic: &str) -> Result<Vec<Queue>, Error> {
        Ok(self.route(&self.namespace().add(topic)).await?.readable())
    }

    pub(crate) fn name_servers(&self) -> &[String] {
        &self.0.name_servers
    }

    /// Sends at once to the broker or name server at `address`. Any status counts as an answer.
    pub(crate) fn call(
        &self,
        address: &str,
        request: &Request,
    ) -> impl Future<Output = Result<Reply, Error>> + Send + use<> {
        self.0.pool.call(address, request)
    }

    /// Asks the name servers in turn, until one answers with success. A name server that has just
    /// restarted knows no topics, so a refusal is not final either.
    pub(crate) async fn call_name_server(&self, request: &Request) -> Result<Reply, Error> {
        let (servers, first) = (self.name_servers(), self.0.preferred.load(Relaxed));
        let mut failure = Error::invalid("there is no name server");
        for at in (first..servers.len()).chain(0..first) {
            match self.call(&servers[at], request).await.and_then(Reply::ok) {
                Ok(reply) => {
                    self.0.preferred.store(at, Relaxed);
                    return Ok(reply);
                }
                Err(error) if error.code().is_some() || failure.code().is_none() => failure = error,
                Err(_) => {}
            }
        }
        Err(failure.never_stored())
    }

    /// The registered brokers, by name.
    pub(crate) async fn brokers(&self) -> Result<BTreeMap<String, BrokerData>, Error> {
        let request = Request::new(RequestCode::CLUSTER_INFO);
        Ok(self.call_name_server(&request).await?.json::<ClusterInfo>()?.broker_addr_table)
    }

    /// Asks anew each time. An unknown topic is [`ErrorKind::NoRoute`].
    pub(crate) async fn route(&self, topic: &str) -> Result<Route, Error> {
        names::topic(topic.as_bytes()).map_err(Error::invalid)?;
        let request = Request::new(RequestCode::ROUTE).field("topic", topic).field(WITH_GRPC, true);
        match self.call_name_server(&request).await {
            Ok(reply) => Route::parse(&reply),
            Err(error) if error.kind() == ErrorKind::NoRoute => {
                Err(Error::new(ErrorKind::NoRoute, format_args!("no broker has the topic {topic}")))
            }
            Err(error) => Err(error),
        }
    }

    /// The messages in the body of a reply from the broker of this name.
    pub(crate) fn decode(&self, broker: &str, body: &bytes::Bytes) -> Result<Vec<Received>, Error> {
        Received::decode_all(broker, body, self.0.settings.max_inflated_bytes, self.namespace())
    }

    pub(super) fn namespace(&self) -> &Namespace {
        &self.0.settings.namespace
    }

    pub(crate) fn dialer(&self) -> Dialer {
        self.0.dialer.clone()
    }

    /// Connections that belong to one producer, consumer or reader.
    pub(super) fn pool(&self, listener: Option<Listener>) -> Pool {
        Pool::new(self.timeout(), self.dialer(), listener)
    }

    pub(super) fn timeout(&self) -> Duration {
        self.0.settings.timeout
    }

    pub(super) fn refresh_interval(&self) -> Duration {
        self.0.settings.refresh
    }
}

/// `None` unless the list is one or more of `host:port`, separated by semicolons or commas.
pub(crate) fn split_name_servers(list: &str) -> Option<Vec<String>> {
    let address = |text: &str| {
        let (host, port) = text.rsplit_once(':')?;
        (!host.is_empty() && port.parse::<u16>().is_ok()).then(|| text.to_owned())
    };
    let listed = list.split([';', ',']).map(str::trim).filter(|it| !it.is_empty());
    listed.map(address).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
}

/// A name for one member of a group, which no other process or member has.
pub(crate) fn member_id() -> String {
    format!("rust@{}#{:016x}", std::process::id(), entropy())
}

/// Random bits from the operating system. Processes that start together must not share them.
pub(super) fn entropy() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}
