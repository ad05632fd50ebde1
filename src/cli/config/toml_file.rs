//! RingMQ's own file: one TOML key for each flag.

use toml::de::{DeTable, DeValue};

use super::{Key, Server, Setting, Settings, Source, spelled};

const APACHE_HINT: &str = "Apache's format is read from a file named *.conf or *.properties";

pub fn parse(text: &str, server: Server, keys: &[Key]) -> Result<Settings, String> {
    let line_at = |offset| text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
    let table = DeTable::parse(text).map_err(|error| {
        let line = line_at(error.span().map_or(0, |span| span.start));
        let content = text.lines().nth(line - 1).unwrap_or_default();
        format!("line {line}: {}", explain(content, error.message()))
    })?;
    let mut settings = Settings::default();
    for (name, value) in table.get_ref() {
        let (line, name) = (line_at(name.span().start), name.get_ref().to_string());
        let source = Source::File { key: name.clone(), line };
        let value = match keys.iter().find(|key| key.name() == name) {
            _ if value.get_ref().is_table() => Err("the file has no tables or sections".into()),
            Some(key) => value_of(key, value.get_ref()),
            None => Err(unknown(&name, server, keys)),
        };
        let value = value.map_err(|problem| format!("{source}: {problem}"))?;
        settings.given.insert(name, Setting { value: value.into(), source });
    }
    Ok(settings)
}

/// The explanation names the line's key but not its value, which in a file of Apache's may be a
/// secret.
fn explain(line: &str, message: &str) -> String {
    let key = line.split_once('=').map_or("", |(key, _)| key.trim());
    let is_typeset = |it: &char| !it.is_ascii() && !it.is_alphanumeric();
    let hint = match line.split('#').next().unwrap_or_default().chars().find(is_typeset) {
        Some(sign) => format!("; the line has {}, which is not ASCII", spelled(sign)),
        None if looks_like_apaches(key) => format!("; {APACHE_HINT}"),
        None if line.starts_with("```") => "; remove this fence of Markdown".into(),
        None => String::new(),
    };
    format!("{key}{}not valid TOML: {message}{hint}", if key.is_empty() { "" } else { ": " })
}

fn looks_like_apaches(key: &str) -> bool {
    key.starts_with(char::is_lowercase) && key.contains(char::is_uppercase)
}

fn value_of(key: &Key, value: &DeValue) -> Result<String, String> {
    let DeValue::Array(items) = value else { return word(value) };
    let words = items.iter().map(|item| word(item.get_ref())).collect::<Result<Vec<_>, _>>()?;
    if key.takes_list() {
        Ok(words.join(","))
    } else {
        Err("it takes one value, not a list".into())
    }
}

fn word(value: &DeValue) -> Result<String, String> {
    match value {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Boolean(truth) => Ok(truth.to_string()),
        DeValue::Float(number) => Ok(number.to_string()),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map(|number| number.to_string())
            .map_err(|error| error.to_string()),
        other => {
            Err(format!("write a string, a number or a boolean, not this {}", other.type_str()))
        }
    }
}

fn unknown(name: &str, server: Server, keys: &[Key]) -> String {
    if Key::all(Server::Standalone.name()).iter().any(|key| key.name() == name) {
        return format!("it is a setting of another server, not of `ringmq {}`", server.name());
    }
    let likeness = |key: &&Key| strsim::jaro_winkler(&name.to_lowercase(), key.name());
    let nearest = keys.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let hint = if looks_like_apaches(name) { format!("; {APACHE_HINT}") } else { String::new() };
    format!("no such setting; the nearest is `{}`{hint}", nearest.map_or("", Key::name))
}
