//! Refuses the flags that a command would take and then not use.
//!
//! Clap's own conflicts cannot say this: they see neither values nor the flags of a parent command,
//! and they would refuse a variable that is set for the sake of other commands.

use clap::ArgMatches;
use clap::error::ErrorKind;
use clap::parser::ValueSource;

const SECURITY: [&str; 4] = ["credentials", "tls_ca", "tls_cert", "tls_key"];
const CLIENT: [&str; 2] = ["namesrv", "json"];
const SENDING: [&str; 9] =
    ["rate", "size", "batch", "topics", "queues", "in_flight", "groups", "topic", "messages"];

pub fn refuse(all: &ArgMatches) -> Result<(), clap::Error> {
    match all.subcommand() {
        Some(("cluster", flags)) if flags.subcommand_name() == Some("local") => {
            let why = "`cluster local` starts open servers of its own, at --listen";
            refuse_any(flags, &[&CLIENT[..], &SECURITY].concat(), why)
        }
        Some(("bench", flags)) if !flags.contains_id("namesrv") => {
            refuse_any(flags, &SECURITY, "without --namesrv it drives an open broker of its own")
        }
        Some(("bench", flags)) if flags.get_one::<u16>("connections") == Some(&0) => {
            refuse_any(flags, &SENDING, "--connections 0 sends nothing")
        }
        _ => Ok(()),
    }
}

fn refuse_any(flags: &ArgMatches, ids: &[&str], why: &str) -> Result<(), clap::Error> {
    let given = ids.iter().find(|id| flags.value_source(id) == Some(ValueSource::CommandLine));
    given.map_or(Ok(()), |id| {
        let problem = format!("--{} would have no effect: {why}\n", id.replace('_', "-"));
        Err(clap::Error::raw(ErrorKind::ArgumentConflict, problem))
    })
}
