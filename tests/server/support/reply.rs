//! A frame from a server.

use std::collections::BTreeMap;

use ringmq::protocol::{Command, Head};
use serde_json::Value;

use super::Record;

#[derive(Debug)]
pub struct Reply {
    pub head: Head,
    pub remark: String,
    pub fields: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl From<Command<'_>> for Reply {
    fn from(command: Command) -> Self {
        let text = |bytes| str::from_utf8(bytes).unwrap().to_owned();
        Self {
            head: command.head,
            remark: command.remark().into(),
            fields: command.fields().map(|(name, value)| (text(name), text(value))).collect(),
            body: command.body.into(),
        }
    }
}

impl Reply {
    #[track_caller]
    pub fn expect(self, code: i32) -> Self {
        assert_eq!(self.head.code, code, "remark {:?}, fields {:?}", self.remark, self.fields);
        self
    }

    #[track_caller]
    pub fn number(&self, field: &str) -> u64 {
        let number = self.fields.get(field).and_then(|value| value.parse().ok());
        number.unwrap_or_else(|| panic!("no number {field} in {:?}", self.fields))
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// The list of strings under `key` in the body, sorted.
    pub fn list(&self, key: &str) -> Vec<String> {
        let mut list: Vec<String> = serde_json::from_value(self.json()[key].take()).unwrap();
        list.sort();
        list
    }

    pub fn records(&self) -> Vec<Record> {
        let mut rest = &self.body[..];
        std::iter::from_fn(|| (!rest.is_empty()).then(|| Record::take(&mut rest))).collect()
    }

    /// The bodies of a pull's records.
    pub fn texts(&self) -> Vec<String> {
        self.records().iter().map(|record| record.text().into()).collect()
    }

    /// The log offsets in a send's message ids.
    pub fn log_offsets(&self) -> Vec<u64> {
        let offset = |id: &str| u64::from_str_radix(&id[id.len() - 16..], 16).unwrap();
        self.fields["msgId"].split(',').map(offset).collect()
    }
}
