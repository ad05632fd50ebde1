//! The settings in force, and their reloading.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};

use super::files;
use super::rules::{self, Account, Rules};
use crate::client::dialer::Dialer;
use crate::message::ids;
use crate::protocol::signature::{ACCESS_KEY, Credentials};
use crate::protocol::{Command, Refusal};

/// The files for the connections that a process makes.
#[derive(Clone, Debug, Default)]
pub struct Outgoing {
    pub credentials: Option<PathBuf>,
}

impl Outgoing {
    pub fn dialer(&self) -> io::Result<Dialer> {
        let dialer = Dialer::default();
        self.load_credentials(&dialer)?;
        Ok(dialer)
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
    pub outgoing: Outgoing,
}

#[derive(Debug)]
pub struct Security {
    paths: Paths,
    rules: Option<ArcSwap<Rules>>,
    /// An account that only this process knows, with which its broker calls its name server.
    own: Option<Credentials>,
    pub dialer: Dialer,
}

impl Security {
    pub fn load(paths: Paths, is_standalone: bool) -> io::Result<Arc<Self>> {
        let dialer = paths.outgoing.dialer()?;
        let needs_own = is_standalone && paths.rules.is_some() && dialer.credentials().is_none();
        let own = needs_own.then(random_credentials).transpose()?;
        own.iter().for_each(|own| dialer.set_credentials(own.clone()));
        let rules = paths.rules.as_ref().map(|_| ArcSwap::default());
        let security = Self { paths, rules, own, dialer };
        security.load_rules()?;
        Ok(security.into())
    }

    /// Each part that cannot be read stays as it was, and does not hold up the others.
    pub fn reload(&self) {
        let outgoing = &self.paths.outgoing;
        let outcomes = [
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
        for (what, _, outcome) in outcomes.into_iter().filter(|(_, is_used, _)| *is_used) {
            match outcome {
                Ok(()) => tracing::info!("reloaded the {what}"),
                Err(error) => tracing::error!("keeping the old {what}: {error}"),
            }
        }
    }

    fn load_rules(&self) -> io::Result<()> {
        if let Some((path, current)) = self.paths.rules.as_ref().zip(self.rules.as_ref()) {
            let mut rules = files::rules(path)?;
            self.own.iter().for_each(|own| rules.insert(Account::admin(own.clone())));
            current.store(rules.into());
        }
        Ok(())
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

fn random_credentials() -> io::Result<Credentials> {
    let mut words = [[0; 8]; 5];
    let random = rustls::crypto::ring::default_provider().secure_random;
    random.fill(words.as_flattened_mut()).map_err(|_| io::Error::other("no random numbers"))?;
    let digits = words.map(|word| ids::hex(u64::from_be_bytes(word)));
    let text = String::from_utf8_lossy(digits.as_flattened());
    Credentials::new(&format!("standalone-{}", &text[..16]), &text[16..]).map_err(io::Error::other)
}
