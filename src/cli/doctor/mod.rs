//! `ringmq doctor`: how well this host suits a broker with these settings. Nothing is changed.

mod cores;
mod disk;
mod kernel;
mod network;
mod tuning;

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use clap::Args;
use serde::Serialize;
use serde_json::json;

use super::broker_flags::BrokerFlags;
use super::serve::ServerFlags;
use super::table::{counted, print, unless_reader_left};
use crate::access::Validity;
use crate::broker::Config;
use crate::client::admin::CERTIFICATE_NOTICE;
use crate::display::escape::{escape, json_line};
use crate::display::times;
use crate::runtime::backend::Backend;
use crate::runtime::host;
use crate::runtime::topology::Topology;

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  ringmq doctor --config /etc/ringmq/broker.toml
  ringmq doctor --data-dir /data/ringmq --cores 2-7 --json")]
pub struct DoctorCommand {
    /// Print JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    broker: BrokerFlags,

    #[command(flatten)]
    server: ServerFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    /// The broker would not start, or its clients could not connect.
    Error,
}

#[derive(Debug, Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    found: String,
    cure: Option<String>,
}

impl Finding {
    fn new(check: &'static str, found: impl Display) -> Self {
        Self { check, level: Level::Ok, found: found.to_string(), cure: None }
    }

    fn warn(self, cure: impl Display) -> Self {
        Self { level: Level::Warning, cure: Some(cure.to_string()), ..self }
    }

    fn warn_if(self, is_amiss: bool, cure: impl Display) -> Self {
        if is_amiss { self.warn(cure) } else { self }
    }

    fn fail(self, cure: impl Display) -> Self {
        Self { level: Level::Error, ..self.warn(cure) }
    }

    /// From an error of the broker's start, which gives its cure after a semicolon.
    fn refusal(check: &'static str, error: &io::Error) -> Self {
        let text = error.to_string();
        let (found, cure) = text.split_once("; ").unwrap_or((&text, "remove that cause"));
        Self::new(check, found).fail(cure)
    }

    fn text(&self) -> String {
        let level = format!("{:?}", self.level).to_lowercase();
        let cure = self.cure.as_ref().map(|cure| format!("{:25}cure: {}\n", "", escape(cure)));
        format!("{level:9}{:16}{}\n{}", self.check, escape(&self.found), cure.unwrap_or_default())
    }
}

impl DoctorCommand {
    pub fn run(self, warnings: &[String]) -> io::Result<()> {
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        host::raise_file_limit();
        let findings = match self.broker.rehearse(self.server.guard, false) {
            Ok(config) => examine(&config, self.server.io.backend(), self.server.watch.http),
            Err(error) => vec![Finding::refusal("settings", &error)],
        };
        unless_reader_left(print(&if self.json {
            json_line(&json!({ "findings": findings }))
        } else {
            findings.iter().map(Finding::text).collect()
        }))?;
        let errors = findings.iter().filter(|it| it.level == Level::Error).count() as u64;
        if errors == 0 {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "{} would stop the broker or its clients",
            counted(errors, "finding")
        )))
    }
}

fn examine(config: &Config, backend: Option<Backend>, http: Option<SocketAddr>) -> Vec<Finding> {
    let is_running = disk::is_in_use(&config.data_dir);
    let mut findings = kernel::examine(config, backend, is_running);
    findings.extend(disk::examine(config, is_running));
    findings.extend(cores::examine(config, &Topology::under("/")));
    findings.extend(network::examine(config, http, is_running));
    findings.extend(config.security.validity().as_deref().map(certificate));
    findings
}

fn certificate(validity: &Validity) -> Finding {
    if let Err(error) = validity.check() {
        return Finding::refusal("certificate", &error);
    }
    let left = Duration::from_secs(validity.seconds_left() as u64);
    Finding::new("certificate", format!("valid for {} more", times::span(left.as_secs())))
        .warn_if(left < CERTIFICATE_NOTICE, "renew it, and send the broker SIGHUP")
}
