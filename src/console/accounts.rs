//! Who is signed in, and the watcher of each account.
//!
//! The console has no credentials of its own. All that a person sees or changes is asked with their
//! access key, so the brokers' rules decide. The secret stays in memory until the sign-in ends.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::header::COOKIE;
use axum::http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::failure::Failure;
use super::notices::random_token;
use super::watcher::Watcher;
use crate::client::Client;
use crate::client::admin::Cluster;
use crate::protocol::dialer::Dialer;
use crate::protocol::signature::Credentials;

const SIGN_IN_LASTS: Duration = Duration::from_secs(12 * 3600);
/// One more of an account's ends its oldest.
const SIGN_INS_PER_ACCOUNT: usize = 64;
const MAX_ACCOUNTS: usize = 32;
/// A wrong key keeps its turn for this long, which limits guessing.
const SIGN_INS_AT_ONCE: usize = 4;
const WRONG_KEY_PAUSE: Duration = Duration::from_secs(1);
const FORGET_AFTER: Duration = Duration::from_secs(3600);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);

/// Whether a cluster without access rules is shown to people who have not signed in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anonymous {
    Refused,
    /// It is watched from the first visit, until an hour after the last.
    WatchedOnDemand,
    AlwaysWatched,
}

/// An account with at least one sign-in.
struct Account {
    credentials: Credentials,
    watcher: Arc<Watcher>,
    /// Each token and its start, oldest first.
    sign_ins: Vec<(String, Instant)>,
}

pub struct Viewer {
    pub account: Option<String>,
    pub watcher: Arc<Watcher>,
}

pub struct Accounts {
    name_servers: String,
    dialer: Dialer,
    max_lag: Duration,
    policy: Anonymous,
    /// Browsers keep one set of cookies for all the ports of a host.
    cookie: String,
    /// With its latest visit.
    anonymous: Mutex<Option<(Arc<Watcher>, Instant)>>,
    signed_in: Mutex<HashMap<String, Account>>,
    turns: Semaphore,
}

impl Accounts {
    pub fn new(
        name_servers: String,
        dialer: Dialer,
        policy: Anonymous,
        max_lag: Duration,
        port: u16,
    ) -> Self {
        let (cookie, turns) = (format!("ringmq_{port}"), Semaphore::new(SIGN_INS_AT_ONCE));
        let (anonymous, signed_in) = Default::default();
        Self { name_servers, dialer, max_lag, policy, cookie, anonymous, signed_in, turns }
    }

    fn client(&self, credentials: Option<Credentials>) -> Client {
        let builder = Client::builder(&self.name_servers).timeout(REQUEST_TIMEOUT);
        builder.build_with(self.dialer.signing_with(credentials)).expect("the flags were checked")
    }

    fn anonymous(&self) -> Arc<Watcher> {
        let mut slot = self.anonymous.lock();
        let known = slot.take().map(|it| it.0);
        let watcher = known.unwrap_or_else(|| Watcher::start(self.client(None), self.max_lag));
        slot.insert((watcher, Instant::now())).0.clone()
    }

    /// `None` for somebody who must sign in.
    pub async fn viewer(&self, headers: &HeaderMap) -> Option<Viewer> {
        if let Some(token) = self.token(headers) {
            let mut accounts = self.signed_in.lock();
            accounts.retain(|_, it| !it.watcher.is_shut_out());
            let is_own =
                |it: &Account| it.sign_ins.iter().any(|it| it.0 == token && is_current(it.1));
            if let Some((name, Account { watcher, .. })) = accounts.iter().find(|it| is_own(it.1)) {
                return Some(Viewer { account: Some(name.clone()), watcher: watcher.clone() });
            }
        }
        let watcher = (self.policy != Anonymous::Refused).then(|| self.anonymous())?;
        _ = watcher.survey().await;
        (!watcher.is_shut_out()).then_some(Viewer { account: None, watcher })
    }

    /// Returns the cookie to set.
    pub async fn sign_in(
        &self,
        key: &str,
        secret: &str,
        is_https: bool,
    ) -> Result<String, Failure> {
        let busy = |why| Failure::new(StatusCode::TOO_MANY_REQUESTS, why);
        let _turn =
            self.turns.try_acquire().map_err(|_| busy("too many are signing in; try again"))?;
        let credentials = Credentials::new(key, secret).map_err(Failure::invalid)?;
        let client = self.client(Some(credentials.clone()));
        if let Err(failure) = self.check(&client).await {
            tokio::time::sleep(WRONG_KEY_PAUSE).await;
            return Err(failure);
        }
        let mut accounts = self.signed_in.lock();
        // Who signed in with an old secret must not get in on the new one.
        accounts.retain(|name, it| {
            name != key || it.credentials.has_secret_of(&credentials) && !it.watcher.is_shut_out()
        });
        if accounts.len() >= MAX_ACCOUNTS && !accounts.contains_key(key) {
            return Err(Failure::denied(format!(
                "the limit of {MAX_ACCOUNTS} accounts is signed in"
            )));
        }
        let account = accounts.entry(key.into()).or_insert_with(|| Account {
            credentials,
            watcher: Watcher::start(client, self.max_lag),
            sign_ins: Vec::new(),
        });
        let (token, sign_ins) = (random_token(), &mut account.sign_ins);
        sign_ins.drain(..sign_ins.len().saturating_sub(SIGN_INS_PER_ACCOUNT - 1));
        sign_ins.push((token.clone(), Instant::now()));
        tracing::info!("{key} has signed in to the console");
        let secure = if is_https { "; Secure" } else { "" };
        Ok(format!("{}={token}; Path=/; HttpOnly; SameSite=Lax{secure}", self.cookie))
    }

    /// A server without rules takes any key, so only one that turns strangers away can vouch for one.
    async fn check(&self, client: &Client) -> Result<(), Failure> {
        let mut guards = Cluster::admissions(&self.client(None)).await?;
        guards.retain(|_, admits_strangers| !*admits_strangers);
        if guards.is_empty() {
            return Err(Failure::denied(
                "no server that answers has access rules, so no key can be checked. To show an open \
                 cluster beyond loopback, start the console with `--allow-anonymous`",
            ));
        }
        let verdicts = Cluster::admissions(client).await?;
        match guards.keys().any(|address| verdicts.get(address) == Some(&true)) {
            true => Ok(()),
            false => Err(Failure::denied("the access key is unknown, or the secret is wrong")),
        }
    }

    /// Returns the cookie to set.
    pub fn sign_out(&self, headers: &HeaderMap) -> String {
        let token = self.token(headers);
        self.end_sign_ins(|own, _| Some(own) == token);
        format!("{}=; Path=/; Max-Age=0", self.cookie)
    }

    fn end_sign_ins(&self, has_ended: impl Fn(&str, Instant) -> bool) {
        self.signed_in.lock().retain(|_, Account { sign_ins, watcher, .. }| {
            sign_ins.retain(|(token, start)| !has_ended(token, *start));
            !sign_ins.is_empty() && !watcher.is_shut_out()
        });
    }

    fn token<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        let lines =
            headers.get_all(COOKIE).iter().filter_map(|it| str::from_utf8(it.as_bytes()).ok());
        let mut cookies =
            lines.flat_map(|line| line.split(';')).filter_map(|it| it.split_once('='));
        Some(cookies.find(|(name, _)| name.trim() == self.cookie)?.1)
    }

    /// Ends the sign-ins that are over, and the watching that nobody needs.
    pub async fn keep_tidy(&self) {
        loop {
            self.end_sign_ins(|_, start| !is_current(start));
            match self.policy {
                Anonymous::AlwaysWatched => drop(self.anonymous()),
                _ => drop(self.anonymous.lock().take_if(|it| it.1.elapsed() > FORGET_AFTER)),
            }
            tokio::time::sleep(Duration::from_secs(60)).await;
        }
    }
}

fn is_current(start: Instant) -> bool {
    start.elapsed() < SIGN_IN_LASTS
}
