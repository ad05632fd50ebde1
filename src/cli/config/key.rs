//! A server's flag, seen as the key of a setting.

use std::error::Error;
use std::ffi::{OsStr, OsString};

use clap::{Arg, Command, CommandFactory};

use super::FILE_FLAG;
use crate::cli::Cli;

pub struct Key(Arg);

impl Key {
    /// In the order of the help.
    pub fn all(subcommand: &str) -> Vec<Self> {
        let mut command = Cli::command();
        command.build();
        let flags =
            command.find_subcommand(subcommand).into_iter().flat_map(Command::get_arguments);
        let is_key =
            |flag: &&Arg| flag.get_long().is_some_and(|it| it != "help" && it != FILE_FLAG);
        flags.filter(is_key).cloned().map(Self).collect()
    }

    pub fn id(&self) -> &str {
        self.0.get_id().as_str()
    }

    pub fn name(&self) -> &str {
        self.0.get_long().unwrap_or_default()
    }

    pub fn variable(&self) -> String {
        format!("RINGMQ_{}", self.name().to_uppercase().replace('-', "_"))
    }

    pub fn default_value(&self) -> Option<&OsStr> {
        self.0.get_default_values().first().map(AsRef::as_ref)
    }

    /// What the help calls the flag's value, such as `DIR`.
    pub fn value_name(&self) -> &str {
        self.0.get_value_names().and_then(<[_]>::first).map_or("", |name| name.as_str())
    }

    /// Whether the flag's one value is a list with commas.
    pub fn takes_list(&self) -> bool {
        ["LIST", "ADDRS", "TIMES"].contains(&self.value_name())
    }

    /// The command-line argument that gives this value. Each of a server's flags takes one value.
    pub fn argument(&self, value: &OsStr) -> OsString {
        OsString::from_iter([format!("--{}=", self.name()).as_ref(), value])
    }

    /// As [`check`](Self::check), for a value that no shell has seen.
    pub fn check_in_file(&self, value: &OsStr) -> Result<(), String> {
        check_is_legible(&value.to_string_lossy())?;
        self.check(value)
    }

    pub fn check(&self, value: &OsStr) -> Result<(), String> {
        let parser = self.0.get_value_parser();
        let alone = Arg::new("value").long("value").value_parser(parser.clone());
        let command = Command::new("check").no_binary_name(true).arg(alone);
        let argument = OsString::from_iter([OsStr::new("--value="), value]);
        let Err(error) = command.try_get_matches_from([argument]) else { return Ok(()) };
        let cause = match (error.source(), parser.possible_values()) {
            _ if value.is_empty() => "give a value, or leave the key out".into(),
            (Some(cause), _) => cause.to_string(),
            (None, Some(choices)) => {
                let choices = Vec::from_iter(choices.map(|it| it.get_name().to_owned()));
                format!("write one of {}", choices.join(", "))
            }
            (None, None) => error.kind().to_string(),
        };
        Err(format!("{value:?} is not valid for --{}: {cause}", self.name()))
    }
}

/// Refuses what is surely a slip. A path takes any text, and would name a directory nobody meant.
fn check_is_legible(value: &str) -> Result<(), String> {
    let problem = if value.contains(char::REPLACEMENT_CHARACTER) {
        "its value is in another encoding; save the file as UTF-8"
    } else if value.contains(|it: char| it.is_control() && !it.is_ascii_whitespace()) {
        "its value has a control character; write a backslash twice"
    } else if value.contains(['\u{200b}', '\u{2060}']) {
        "its value has a space of no width; type it anew"
    } else if value.contains("${") || value.starts_with('~') {
        "neither variables nor ~ are expanded here; write the value out"
    } else if value.trim() != value {
        "its value starts or ends with a space"
    } else {
        return Ok(());
    };
    Err(problem.into())
}

#[cfg(test)]
mod tests {
    use clap::ArgAction;

    use super::*;

    #[test]
    fn each_flag_of_a_server_takes_one_value() {
        for key in ["broker", "namesrv", "standalone"].into_iter().flat_map(Key::all) {
            assert!(matches!(key.0.get_action(), ArgAction::Set), "--{}", key.name());
        }
    }
}
