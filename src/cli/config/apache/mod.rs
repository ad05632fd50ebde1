//! What the keys of Apache's `broker.conf` mean here.

mod failover;
mod keys;
mod lists;
mod others;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use self::keys::{Keys, letters};
use super::objections::Objection;
use super::properties::Property;
use super::{Ignored, Key, Server, Setting, Settings, Source};
use crate::cli::values;

type Conversion = fn(&Property) -> Result<String, String>;

/// Apache's key, the setting, and how the one's value becomes the other's.
const PLAIN: [(&str, &str, Conversion); 16] = [
    ("brokerClusterName", "cluster", same),
    ("brokerName", "name", same),
    ("namesrvAddr", "namesrv", same),
    ("storePathRootDir", "data-dir", same),
    ("flushDiskType", "flush", flush),
    ("fileReservedTime", "retention", |it| Ok(format!("{}h", it.number()?))),
    ("mapedFileSizeCommitLog", "segment-size", same),
    ("mappedFileSizeCommitLog", "segment-size", same),
    ("maxMessageSize", "max-message-size", same),
    ("messageDelayLevel", "delay-levels", same),
    ("transactionTimeOut", "transaction-timeout", milliseconds),
    ("transactionCheckInterval", "transaction-check-interval", milliseconds),
    ("transactionCheckMax", "transaction-checks", same),
    ("autoCreateTopicEnable", "auto-create-topics", truth),
    ("autoCreateSubscriptionGroup", "auto-create-groups", truth),
    ("defaultMessageRequestMode", "consume-mode", same),
];

const ACCESS_KEYS: [&str; 3] = ["aclEnable", "authenticationEnabled", "authorizationEnabled"];
const NO_DLEDGER: &str = "RingMQ's brokers do not elect among themselves; run `ringmq controller`, \
                          and set enableControllerMode and controllerAddr (docs/clusters.md)";
const ONE_SLAVE: &str = "RingMQ waits for one slave at most (docs/clusters.md)";
/// Switches that must be off, and why.
const REFUSED: [(&str, &str); 2] =
    [("enableDLegerCommitLog", NO_DLEDGER), ("enableDLedgerCommitLog", NO_DLEDGER)];

/// A template's unset variable must not start another broker, or let this one lose messages.
const NEVER_EMPTY: [&str; 6] = [
    "storePathRootDir",
    "brokerName",
    "brokerClusterName",
    "brokerId",
    "brokerRole",
    "fileReservedTime",
];

const LISTENER_KEYS: [&str; 2] = ["listenPort", "bindAddress"];
const OTHER_BROKER_KEYS: [&str; 8] = [
    "brokerIP1",
    "brokerId",
    "brokerRole",
    "brokerPermission",
    "inSyncReplicas",
    "minInSyncReplicas",
    "defaultTopicQueueNums",
    "storePathCommitLog",
];

/// The keys that the translation reads for a broker, beside [`LISTENER_KEYS`].
fn broker_keys() -> impl Iterator<Item = &'static str> {
    let tables = PLAIN.map(|it| it.0).into_iter().chain(REFUSED.map(|it| it.0));
    tables.chain(ACCESS_KEYS).chain(OTHER_BROKER_KEYS).chain(failover::BROKER_KEYS)
}

fn same(property: &Property) -> Result<String, String> {
    Ok(property.value.clone())
}

fn truth(property: &Property) -> Result<String, String> {
    Ok(property.is_true()?.to_string())
}

fn milliseconds(property: &Property) -> Result<String, String> {
    Ok(format!("{}ms", property.number()?))
}

fn flush(property: &Property) -> Result<String, String> {
    Ok(property.one_of(&["SYNC_FLUSH", "ASYNC_FLUSH"])?.replace("_FLUSH", "").to_lowercase())
}

impl Property {
    fn source(&self) -> Source {
        Source::File { key: self.key.clone(), line: self.line }
    }

    fn error(&self, problem: &str) -> String {
        format!("{}: {problem}", self.source())
    }

    /// Java takes a line that starts with `;` or `//` for a key, which no server knows.
    fn is_comment(&self) -> bool {
        self.key.starts_with([';', '/'])
    }

    fn number(&self) -> Result<u32, String> {
        self.value.parse().map_err(|_| self.error(&format!("{:?} is no whole number", self.value)))
    }

    fn one_of(&self, words: &[&'static str]) -> Result<&'static str, String> {
        let word = words.iter().copied().find(|word| word.eq_ignore_ascii_case(&self.value));
        word.ok_or_else(|| self.error(&format!("{:?} is not {}", self.value, words.join(" or "))))
    }

    fn is_true(&self) -> Result<bool, String> {
        Ok(self.one_of(&["true", "false"])? == "true")
    }
}

pub fn translate(unread: Vec<Property>, server: Server, keys: &[Key]) -> Result<Settings, String> {
    let is_ours = |it: &&Property| keys.iter().any(|key| key.name() == it.key);
    if let Some(ours) = unread.iter().find(is_ours) {
        return Err(ours.error("this is RingMQ's key in Apache's format; name a TOML file *.toml"));
    }
    let mut file = Translation { unread, settings: Settings::default() };
    file.safety()?;
    if server == Server::Namesrv {
        file.listener(9876, None)?;
    } else if server == Server::Controller {
        file.controller()?;
    } else {
        for (key, name, convert) in PLAIN {
            if let Some(property) = file.take(key)? {
                file.set(name, convert(&property)?, &property);
            }
        }
        // One file may serve several masters, which must not share a name.
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let name = Setting { value: host.into(), source: Source::Default };
        file.settings.given.entry("name".into()).or_insert(name);
        file.addresses()?;
        if !file.controller_mode()? {
            file.role()?;
        }
        file.newly_honoured(keys, "defaultTopicQueueNums", "auto-create-queues");
        file.newly_honoured(keys, "storePathCommitLog", "commitlog-dir");
        file.drop_usual_log_dir();
    }
    file.others(&Keys::of(server));
    file.settings.ignored.sort_by_key(|it| it.line);
    Ok(file.settings)
}

const OVERRIDDEN: &str = "a later line has the same key";
const EMPTY: &str = "it has no value, so it counts as unset";

struct Translation {
    unread: Vec<Property>,
    settings: Settings,
}

impl Translation {
    /// The last line with this key, unless its value is empty.
    fn take(&mut self, key: &str) -> Result<Option<Property>, String> {
        self.try_take(key).map_err(|(property, problem)| property.error(&problem))
    }

    fn try_take(&mut self, key: &str) -> Result<Option<Property>, (Property, String)> {
        let is_meant = |it: &mut Property| !it.is_comment() && letters(&it.key) == letters(key);
        let mut lines = Vec::from_iter(self.unread.extract_if(.., is_meant));
        if let Some(misspelt) = lines.iter().find(|it| it.key != key) {
            return Err((misspelt.clone(), format!("write this key as {key}, or remove it")));
        }
        let Some(last) = lines.pop() else { return Ok(None) };
        lines.into_iter().for_each(|it| self.ignore(it, OVERRIDDEN));
        let starts_comment = |word: &str| {
            word.starts_with(['#', '!']) || word == "//" || word == ";" && key != "namesrvAddr"
        };
        let problem = match &*last.value {
            "" if NEVER_EMPTY.contains(&key) || ACCESS_KEYS.contains(&key) => {
                "it has no value; give it one, or remove the key"
            }
            "" => {
                self.ignore(last, EMPTY);
                return Ok(None);
            }
            value if value.split_whitespace().any(starts_comment) => {
                "a comment here is part of the value; give it a line of its own"
            }
            value if value.starts_with(['"', '\'', '“', '‘']) => {
                "quotes here are part of the value; remove them"
            }
            value if value.starts_with(['=', '＝', '：']) => {
                "write one plain = between the key and its value"
            }
            _ => return Ok(Some(last)),
        };
        Err((last, problem.into()))
    }

    /// An earlier release ignored `key`, so a fault in it is an objection, and leaves it unset.
    fn newly_honoured(&mut self, flags: &[Key], key: &str, name: &'static str) {
        let property = match self.try_take(key) {
            Ok(Some(property)) => property,
            Ok(None) => return,
            Err((property, problem)) => return self.object(&property, problem, Some(name)),
        };
        let mut flag = flags.iter().filter(|flag| flag.name() == name);
        match flag.try_for_each(|flag| flag.check_in_file(property.value.as_ref())) {
            Ok(()) => self.set(name, &property.value, &property),
            Err(problem) => self.object(&property, problem, Some(name)),
        }
    }

    /// Most files spell out the log's usual place. Without the setting, the log goes wherever
    /// `--data-dir` moves the store, and is not left in the directory of Apache's broker.
    fn drop_usual_log_dir(&mut self) {
        let path = |name| self.settings.given.get(name).map(|it| Path::new(&it.value));
        if path("data-dir").map(|root| root.join("commitlog")).as_deref() == path("commitlog-dir") {
            self.settings.given.remove("commitlog-dir");
        }
    }

    fn object(&mut self, to: &Property, problem: String, unless: Option<&'static str>) {
        self.settings.objections.push(Objection { source: to.source(), problem, unless });
    }

    fn set(&mut self, name: &str, value: impl ToString, from: &Property) {
        let setting = Setting { value: value.to_string().into(), source: from.source() };
        self.settings.given.insert(name.into(), setting);
    }

    fn ignore(&mut self, Property { key, line, .. }: Property, reason: &'static str) {
        self.settings.ignored.push(Ignored { key, line, reason });
    }

    fn switched_on(&mut self, key: &str) -> Result<Option<Property>, String> {
        let Some(property) = self.take(key)? else { return Ok(None) };
        Ok(property.is_true()?.then_some(property))
    }

    fn safety(&mut self) -> Result<(), String> {
        for (key, reason) in REFUSED {
            if let Some(property) = self.switched_on(key)? {
                return Err(property.error(reason));
            }
        }
        for key in ACCESS_KEYS {
            if let Some(property) = self.switched_on(key)? {
                self.settings.needs_access.get_or_insert(property.source());
            }
        }
        const READ_WRITE: u32 = 6;
        match self.take("brokerPermission")? {
            Some(it) if it.number()? & READ_WRITE != READ_WRITE => Err(it.error(
                "no file closes a broker here; remove the key, and use `ringmq cluster drain`",
            )),
            _ => Ok(()),
        }
    }

    fn addresses(&mut self) -> Result<(), String> {
        let advertised = self.take("brokerIP1")?;
        if let Some(host) = &advertised {
            if values::split_port(&host.value).is_some() {
                return Err(host.error("write a host alone; its port is listenPort"));
            }
            self.set("advertise", &host.value, host);
        }
        self.listener(10911, advertised)
    }

    /// Apache's servers listen everywhere. RingMQ does so only if the file names an address for
    /// clients on other hosts, which behind NAT need not be one of its own.
    fn listener(&mut self, usual_port: u16, advertised: Option<Property>) -> Result<(), String> {
        let [port, bound] = LISTENER_KEYS.map(|key| self.take(key));
        let (port, bound) = (port?, bound?);
        let number = port.as_ref().map_or(Ok(usual_port), |it| {
            u16::try_from(it.number()?).map_err(|_| it.error("a port is at most 65535"))
        })?;
        let ip: IpAddr = match (&bound, &advertised) {
            (Some(it), _) => it.value.parse().map_err(|_| it.error("write an IP address"))?,
            (None, Some(host)) => match host.value.trim_matches(['[', ']']).parse::<IpAddr>() {
                Ok(ip) if ip.is_loopback() => ip,
                Ok(IpAddr::V6(_)) => Ipv6Addr::UNSPECIFIED.into(),
                Err(_) if host.value == "localhost" => Ipv4Addr::LOCALHOST.into(),
                _ => Ipv4Addr::UNSPECIFIED.into(),
            },
            (None, None) => {
                let note = "the file names no address (brokerIP1, bindAddress), so the server \
                            listens on loopback alone unless --listen says otherwise";
                self.settings.notes.push(note.into());
                Ipv4Addr::LOCALHOST.into()
            }
        };
        if let Some(from) = port.or(bound).or(advertised) {
            self.set("listen", SocketAddr::new(ip, number), &from);
        }
        Ok(())
    }

    fn role(&mut self) -> Result<(), String> {
        let (given, id) = (self.take("brokerRole")?, self.take("brokerId")?);
        let role = given.as_ref().map(|it| it.one_of(&["ASYNC_MASTER", "SYNC_MASTER", "SLAVE"]));
        let role = role.transpose()?.unwrap_or("ASYNC_MASTER");
        let number = id.as_ref().map_or(Ok(0), Property::number)?;
        // Apache's broker overrules the id of a master. A wrong guess would make two masters.
        if let Some(at) = id.as_ref().or(given.as_ref())
            && (role == "SLAVE") != (number > 0)
        {
            return Err(at.error(&format!(
                "brokerId {number} does not fit brokerRole {role}; a master has 0, and a SLAVE more"
            )));
        }
        if let Some(id) = &id {
            self.set("id", number, id);
        }
        if let Some(given) = given.as_ref().filter(|_| role != "SLAVE") {
            self.set("replication", if role == "SYNC_MASTER" { "sync" } else { "async" }, given);
        }
        self.copies("minInSyncReplicas", role)?;
        self.copies("inSyncReplicas", role)?;
        if role == "SLAVE" && !self.settings.given.contains_key("replication") {
            let note = "once promoted, this slave waits for no other, unless it has \
                        inSyncReplicas=2 or --replication sync";
            self.settings.notes.push(note.into());
        }
        Ok(())
    }

    /// Apache counts the master among the copies that a send waits for.
    fn copies(&mut self, key: &str, role: &str) -> Result<(), String> {
        let Some(copies) = self.take(key)? else { return Ok(()) };
        match (copies.number()?, role) {
            (3.., _) => return Err(copies.error(ONE_SLAVE)),
            (2, "ASYNC_MASTER") => {
                return Err(copies.error(
                    "it asks for a second copy, which an ASYNC_MASTER does not wait for; set \
                     brokerRole=SYNC_MASTER, or remove the key",
                ));
            }
            (2, "SLAVE") => self.set("replication", "sync", &copies),
            (0 | 1, "SYNC_MASTER") => self.ignore(copies, "a SYNC_MASTER always waits for a slave"),
            _ => {}
        }
        Ok(())
    }
}
