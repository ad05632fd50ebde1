//! `ringmq config check`: what a server would make of a file.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::PathBuf;

use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Subcommand};
use serde_json::{Map, json};

use super::{Key, Server, Setting, Settings, Source, skim};
use crate::cli::Cli;
use crate::cli::access::GuardFlags;
use crate::cli::broker_flags::BrokerFlags;
use crate::cli::failover_flags::ControllerFlags;
use crate::cli::table::{listing, print};
use crate::display::escape::{escape, json_line};
use crate::store::foreign;

#[derive(Debug, Subcommand)]
pub enum ConfigCommand {
    /// Check a file, and print the settings in force with where each comes from
    #[command(after_help = "\
Examples:
  ringmq config check broker.toml
  ringmq config check namesrv.toml --server namesrv --json
  ringmq config check broker.conf -- --data-dir /var/lib/ringmq")]
    Check(Check),
}

#[derive(Debug, Args)]
pub struct Check {
    /// A TOML file, or Apache's broker.conf
    file: PathBuf,

    /// The server that will read it
    #[arg(long, default_value = "broker")]
    server: Server,

    /// Print JSON
    #[arg(long)]
    json: bool,

    /// The flags that the server will get
    #[arg(last = true)]
    flags: Vec<OsString>,
}

impl ConfigCommand {
    pub fn run(self) -> io::Result<()> {
        let Self::Check(check) = self;
        let settings = check.settings().map_err(|problem| io::Error::other(escape(&problem)))?;
        let (mut entries, mut rows) = (Map::new(), Vec::new());
        for key in Key::all(check.server.name()) {
            // There is no value where the server decides at its start, or goes without.
            let (value, source) = match settings.given.get(key.name()) {
                Some(Setting { value, source }) => (Some(&**value), source),
                None => (key.default_value(), &Source::Default),
            };
            let value = value.map(OsStr::to_string_lossy);
            let mut entry = json!(source);
            entry["value"] = json!(value);
            entries.insert(key.name().into(), entry);
            rows.push(vec![
                key.name().into(),
                source.to_string(),
                value.unwrap_or("-".into()).into(),
            ]);
        }
        let Settings { ignored, notes, .. } = settings;
        if check.json {
            return print(&json_line(
                &json!({ "settings": entries, "ignored": ignored, "notes": notes }),
            ));
        }
        let mut parts = vec![listing(&["SETTING", "FROM", "VALUE"], rows)];
        if !ignored.is_empty() {
            let rows =
                ignored.into_iter().map(|it| vec![it.key, it.line.to_string(), it.reason.into()]);
            parts.push(listing(&["IGNORED", ">LINE", "WHY"], rows));
        }
        parts.extend(notes.iter().map(|note| format!("note: {note}\n")));
        print(&parts.join("\n"))
    }
}

impl Check {
    fn settings(&self) -> Result<Settings, String> {
        let name = self.server.name();
        let file = OsString::from_iter(["--config=".as_ref(), self.file.as_os_str()]);
        let arguments = [&["ringmq".into(), name.into(), file], &self.flags[..]].concat();
        let flags = skim(&arguments).map(|(_, flags)| flags).unwrap_or_default();
        let settings = Settings::gather(self.server, &flags)?;
        settings.refuse_objections()?;
        let all = Cli::command().get_matches_from(settings.complete(name, arguments));
        if let Some(flags) = all.subcommand_matches(name) {
            self.rehearse(flags).map_err(|error| format!("{}: {error}", self.file.display()))?;
        }
        Ok(settings)
    }

    /// Reads the other files that a start would, and looks at the data directory.
    fn rehearse(&self, flags: &ArgMatches) -> io::Result<()> {
        let guard = GuardFlags::from_arg_matches(flags).map_err(io::Error::other)?;
        let security = if self.server == Server::Namesrv {
            guard.load(None, false)?
        } else if self.server == Server::Controller {
            let own = ControllerFlags::from_arg_matches(flags).map_err(io::Error::other)?;
            own.addresses(own.listen)?;
            guard.load(Some(own.peers), false)?
        } else {
            let broker = BrokerFlags::from_arg_matches(flags).map_err(io::Error::other)?;
            broker.rehearse(guard, self.server == Server::Standalone)?.security
        };
        security.validity().map_or(Ok(()), |it| it.check())?;
        flags.get_one::<PathBuf>("data_dir").map_or(Ok(()), |dir| foreign::refuse(dir))
    }
}
