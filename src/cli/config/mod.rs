//! A server's settings: flags over the environment over a file over the defaults.
//!
//! The keys come from the definitions of the flags. What the lower layers give is added to the
//! command line, so every value goes through its flag's own parser.

mod apache;
mod check;
mod key;
mod objections;
mod properties;
mod toml_file;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fmt};

use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, ValueEnum};
use serde::Serialize;

pub use self::check::ConfigCommand;
use self::key::Key;
use self::objections::Objection;
use super::broker_flags::FILE_FLAG;
use super::{Cli, idle};
use crate::display::escape::escape;
use crate::runtime::user_file::{self, Malformed};

const MAX_FILE_MIB: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Server {
    Broker,
    Controller,
    Namesrv,
    Standalone,
}

impl Server {
    fn name(self) -> &'static str {
        match self {
            Self::Broker => "broker",
            Self::Controller => "controller",
            Self::Namesrv => "namesrv",
            Self::Standalone => "standalone",
        }
    }

    fn has_broker(self) -> bool {
        matches!(self, Self::Broker | Self::Standalone)
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "source", rename_all = "lowercase")]
enum Source {
    Flag,
    Environment { key: String },
    File { key: String, line: usize },
    Default,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Flag => write!(f, "flag"),
            Self::Environment { key } => write!(f, "variable {key}"),
            Self::File { key, line } => write!(f, "line {line}: {key}"),
            Self::Default => write!(f, "default"),
        }
    }
}

#[derive(Clone, Debug)]
struct Setting {
    value: OsString,
    source: Source,
}

/// A key of Apache's that has no effect here. The value is not kept, as it may be a secret.
#[derive(Debug, Serialize)]
struct Ignored {
    key: String,
    line: usize,
    reason: &'static str,
}

#[derive(Debug, Default)]
struct Settings {
    file: Option<PathBuf>,
    /// By the name of the flag.
    given: BTreeMap<String, Setting>,
    ignored: Vec<Ignored>,
    /// Where this server will not do what Apache's would with the same file.
    notes: Vec<String>,
    /// The key that asks for access control.
    needs_access: Option<Source>,
    objections: Vec<Objection>,
}

impl Settings {
    fn gather(server: Server, flags: &ArgMatches) -> Result<Self, String> {
        let keys = Key::all(server.name());
        let file = flags.try_get_one::<PathBuf>(FILE_FLAG).ok().flatten().cloned();
        let file = file.or_else(|| variable("RINGMQ_CONFIG").map(PathBuf::from));
        let in_file =
            |problem| format!("{}: {problem}", file.clone().unwrap_or_default().display());
        let read = file.as_ref().map(|path| {
            let text = user_file::text(path, MAX_FILE_MIB, Malformed::Replace);
            Self::parse(path, &text.map_err(|it| it.to_string())?, server, &keys).map_err(in_file)
        });
        let mut settings = read.transpose()?.unwrap_or_default();
        for key in &keys {
            let lower = settings.given.remove(key.name());
            let chosen = match from_flag(key, flags) {
                Some(setting) => Some(setting),
                None => from_environment(key, server, lower)?,
            };
            settings.given.extend(chosen.map(|setting| (key.name().into(), setting)));
        }
        settings.review(&keys);
        match &settings.needs_access {
            Some(source) if !settings.given.contains_key("access") => Err(in_file(format!(
                "{source}: it asks for access control, and no rules are given; convert yours with \
                 `ringmq access convert`, and pass --access FILE"
            ))),
            _ => Ok(Self { file, ..settings }),
        }
    }

    fn parse(path: &Path, text: &str, server: Server, keys: &[Key]) -> Result<Self, String> {
        // DOS ends a file with Ctrl-Z, and joined files have a byte-order mark in the middle.
        let text = text.trim_end_matches('\x1a').replace('\u{feff}', "");
        let text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n");
        if text.trim().is_empty() {
            return Err("it is empty; for the defaults, put a comment in it".into());
        }
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let has = |ending| name.split('.').skip(1).any(|part| part == ending);
        let settings = if !has("toml") && (has("conf") || has("properties")) {
            apache::translate(properties::parse(&text)?, server, keys)?
        } else {
            toml_file::parse(&text, server, keys)?
        };
        for key in keys {
            if let Some(Setting { value, source }) = settings.given.get(key.name()) {
                key.check_in_file(value).map_err(|problem| format!("{source}: {problem}"))?;
            }
        }
        Ok(settings)
    }

    /// `arguments`, and a flag for each setting that `subcommand` takes and they lack.
    fn complete(&self, subcommand: &str, mut arguments: Vec<OsString>) -> Vec<OsString> {
        arguments.pop_if(|last| *last == "--");
        for key in Key::all(subcommand) {
            let setting = self.given.get(key.name());
            if let Some(setting) = setting.filter(|it| !matches!(it.source, Source::Flag)) {
                arguments.push(key.argument(&setting.value));
            }
        }
        arguments
    }

    fn warnings(&self) -> Vec<String> {
        let keys = Vec::from_iter(self.ignored.iter().map(|it| &*it.key)).join(", ");
        let ignored = format!("these keys have no effect (see `ringmq config check`): {keys}");
        let objections =
            self.objections().map(|it| format!("{it} (`ringmq config check` refuses this)"));
        let warnings =
            objections.chain(self.notes.clone()).chain((!keys.is_empty()).then_some(ignored));
        warnings.map(|warning| escape(&warning)).collect()
    }
}

/// A character with its code point, since the character may be invisible or look like another.
fn spelled(sign: char) -> String {
    format!("{sign:?} (U+{:04X})", sign as u32)
}

fn variable(name: &str) -> Option<OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

fn from_flag(key: &Key, flags: &ArgMatches) -> Option<Setting> {
    let value = flags.try_get_raw(key.id()).ok()??.next().unwrap_or_default().into();
    let is_given = flags.value_source(key.id()) == Some(ValueSource::CommandLine);
    is_given.then_some(Setting { value, source: Source::Flag })
}

/// Only the variables of known keys are read, since others with the same prefix are not ours.
fn from_environment(
    key: &Key,
    server: Server,
    in_file: Option<Setting>,
) -> Result<Option<Setting>, String> {
    let read =
        |key: String| Some(Setting { value: variable(&key)?, source: Source::Environment { key } });
    let mut setting = read(key.variable());
    // As with Apache's broker, a file counts before Apache's variables. A standalone server is for
    // trying things out, and must not join the cluster that the shell's tools happen to point at.
    if server == Server::Broker && setting.is_none() && in_file.is_none() {
        setting = match key.name() {
            "namesrv" => read("NAMESRV_ADDR".into()),
            "zone" => read("ROCKETMQ_ZONE".into())
                .filter(|zone| !zone.value.to_string_lossy().trim().is_empty()),
            _ => None,
        };
    }
    if let Some(Setting { value, source }) = &setting {
        key.check(value).map_err(|problem| format!("{source}: {problem}"))?;
    }
    Ok(setting.or(in_file))
}

/// The flags as far as they go: a flag that another requires may yet come from a lower layer.
fn skim(arguments: &[OsString]) -> Option<(String, ArgMatches)> {
    Cli::command().ignore_errors(true).try_get_matches_from(arguments).ok()?.remove_subcommand()
}

/// The command line with all its layers, and what to warn of once there is a log. Like
/// [`Parser::parse`], it ends the process on an error.
pub(super) fn parse() -> (Cli, Vec<String>) {
    let arguments = Vec::from_iter(env::args_os());
    let serving = skim(&arguments).and_then(|(name, flags)| {
        let server = Server::from_str(if name == "doctor" { "standalone" } else { &name }, false);
        Some((server.ok()?, name, flags))
    });
    let Some((server, name, flags)) = serving else {
        let flags = Cli::command().get_matches_from(arguments);
        let cli = idle::refuse(&flags).and_then(|()| Cli::from_arg_matches(&flags));
        return (cli.unwrap_or_else(|error| error.exit()), Vec::new());
    };
    let settings = Settings::gather(server, &flags).and_then(|settings| {
        if settings.is_first_start(server) {
            settings.refuse_objections()?;
        }
        Ok(settings)
    });
    let settings = settings.unwrap_or_else(|problem| {
        // A mistake in the flags hides those after it, and so may be the real cause.
        if let Err(error) = Cli::try_parse_from(&arguments)
            && error.kind() != clap::error::ErrorKind::MissingRequiredArgument
        {
            error.exit();
        }
        let _ = writeln!(io::stderr(), "error: {}", escape(&problem));
        std::process::exit(1)
    });
    (Cli::parse_from(settings.complete(&name, arguments)), settings.warnings())
}
