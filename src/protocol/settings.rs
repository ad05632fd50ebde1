//! A server's configuration as tools exchange it: `key=value` lines.

use std::fmt::Display;

use super::{Refusal, Status};

pub fn write(settings: &[(&str, &dyn Display)]) -> String {
    settings.iter().map(|(key, value)| format!("{key}={value}\n")).collect()
}

/// The new value of `changeable`. An update that names any other key is refused whole.
pub fn sole_update<'a>(body: &'a [u8], changeable: &str) -> Result<&'a str, Refusal> {
    let text = str::from_utf8(body).map_err(|_| Refusal::invalid("the update is not UTF-8"))?;
    let mut found = None;
    for line in text.lines().map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#')) {
        let (key, value) = line.split_once('=').unwrap_or((line, ""));
        if key.trim() != changeable {
            let remark = format_args!("only {changeable} can be set remotely, and not {key:?}");
            return Err(Refusal::new(Status::NO_PERMISSION, remark));
        }
        found = Some(value.trim());
    }
    found.ok_or_else(|| Refusal::invalid("the update has no key=value line"))
}
