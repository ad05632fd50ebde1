//! Faults in the settings that an earlier release started with.
//!
//! An upgrade must not keep a server from starting. So such a fault is an error in `config check`
//! and at a broker's first start, and a warning once the data directory holds a store. A name
//! server always warns, since its directory does not show whether it has run before. Every new
//! check of a setting belongs here, unless the setting could never have started a server.

use std::net::IpAddr;
use std::path::Path;

use super::{Key, Server, Setting, Settings, Source, spelled};
use crate::cli::broker_flags::DEFAULT_DATA_DIR;
use crate::cli::{log_dir, values};
use crate::runtime::topology::nearest_existing;

#[derive(Debug)]
pub struct Objection {
    pub source: Source,
    pub problem: String,
    /// The objection is void if this setting is given.
    pub unless: Option<&'static str>,
}

impl Settings {
    /// Keeps the objections that stand against the settings in force, and adds those to their values.
    pub(super) fn review(&mut self, keys: &[Key]) {
        let given = &self.given;
        self.objections.retain(|it| it.unless.is_none_or(|name| !given.contains_key(name)));
        for key in keys {
            let Some(Setting { value, source }) = given.get(key.name()) else { continue };
            let check = match key.value_name() {
                "DIR" => check_directory,
                "ADDRS" => check_addresses,
                _ => continue,
            };
            let Err(mut problem) = check(&value.to_string_lossy()) else { continue };
            if let Source::Flag = source {
                problem = format!("--{}: {problem}", key.name());
            }
            self.objections.push(Objection { source: source.clone(), problem, unless: None });
        }
    }

    /// Each objection with its place.
    pub(super) fn objections(&self) -> impl Iterator<Item = String> {
        self.objections.iter().map(|Objection { source, problem, .. }| match (source, &self.file) {
            (Source::File { .. }, Some(file)) => format!("{}: {source}: {problem}", file.display()),
            (Source::Flag, _) => problem.clone(),
            _ => format!("{source}: {problem}"),
        })
    }

    pub(super) fn refuse_objections(&self) -> Result<(), String> {
        let all = Vec::from_iter(self.objections());
        if all.is_empty() { Ok(()) } else { Err(all.join(". Also, ")) }
    }

    pub(super) fn is_first_start(&self, server: Server) -> bool {
        let given = self.given.get("data-dir").map(|it| &it.value);
        let data_dir = given.map_or(Path::new(DEFAULT_DATA_DIR), Path::new);
        server.has_broker() && !log_dir::has_store(data_dir)
    }
}

/// Any text is a path, so a slip would put the store in a directory that nobody meant.
fn check_directory(whole: &str) -> Result<(), String> {
    // The directories that exist above an absolute path are meant, however odd their names are.
    let above = Path::new(whole).parent().filter(|it| it.is_absolute()).map(nearest_existing);
    let path = &whole[above.map_or(0, |it| it.as_os_str().len())..];
    let is_variable = |part: &str| {
        part.starts_with('$') || part.len() > 2 && part.starts_with('%') && part.ends_with('%')
    };
    let is_later_word = |is: fn(&str) -> bool| path.split_whitespace().skip(1).any(is);
    let starts_name = |text: &str| text.starts_with(|it: char| it.is_alphabetic() || it == '{');
    let cause = if path.split(['/', '\\', '-', '_', '.']).any(is_variable)
        || path.contains('`')
        || path.split('$').skip(1).any(starts_name)
        || path.contains("{{")
    {
        "variables are not expanded here; write the path out"
    } else if path.starts_with(['~', '～']) {
        "~ is not expanded here; write the path out"
    } else if path.contains('\\')
        || matches!(path.as_bytes(), [drive, b':', ..] if drive.is_ascii_alphabetic())
    {
        "it is a path of Windows; write one of this host"
    } else if path.starts_with(QUOTES) || path.ends_with(QUOTES) {
        "quotes here are part of the path; remove them"
    } else if path.contains('#') || is_later_word(|it| it.starts_with("//")) {
        "a comment here is part of the path; give it a line of its own"
    } else if is_later_word(|it| it.contains('=')) {
        "another key here is part of the path; give it a line of its own"
    } else if path.contains([',', ';']) || is_later_word(|it| it.starts_with('/')) {
        "write one directory, with no comma or semicolon"
    } else if path.contains(['／', '．', '，', '；', '：', '＃']) || path.ends_with('。') {
        "it has full-width punctuation; type it in ASCII"
    } else if path.trim() != path {
        "it starts or ends with a space"
    } else {
        return Ok(());
    };
    Err(format!("{whole:?} would be taken literally: {cause}"))
}

const QUOTES: [char; 6] = ['"', '\'', '“', '”', '‘', '’'];

/// Name servers are resolved only when they are called, so a slip would show only in the log.
fn check_addresses(list: &str) -> Result<(), String> {
    for address in values::name_servers(list)?.0 {
        let (host, port) = address.rsplit_once(':').unwrap_or_default();
        let unscoped = host.trim_matches(['[', ']']).split('%').next().unwrap_or_default();
        let odd = host.chars().find(|it| !it.is_ascii_alphanumeric() && !"._-".contains(*it));
        let cause = match odd {
            _ if port.parse() == Ok(0_u16) => "no server listens on port 0".into(),
            _ if unscoped.parse::<IpAddr>().is_ok() => continue,
            _ if host.contains("://") => "write host:port, with no scheme".into(),
            _ if host.contains('$') => "variables are not expanded here; write it out".into(),
            _ if host.contains(char::is_whitespace) => {
                "it has a space; put a semicolon between addresses".into()
            }
            Some(sign) => {
                let sign = spelled(host.chars().find(|it| !it.is_ascii()).unwrap_or(sign));
                format!("it has {sign}; write host:port, with an ASCII semicolon between addresses")
            }
            None if host.chars().all(|it| it.is_ascii_digit() || it == '.') => {
                format!("{host} is no IP address")
            }
            None => continue,
        };
        return Err(format!("{address:?} is not one address: {cause}"));
    }
    Ok(())
}
