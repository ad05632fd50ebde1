//! Requests and replies that own their bytes, for everything but the sending of messages.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value};

use super::Error;
use crate::protocol::bodies::from_fastjson;
use crate::protocol::{Command, FrameWriter, Head, RequestCode, Status};

#[derive(Clone, Debug)]
pub(crate) struct Request {
    pub(super) code: RequestCode,
    fields: Vec<(&'static str, String)>,
    body: Vec<u8>,
    /// How long the server may park the request. The timeout starts after that time.
    pub(super) long_poll: Duration,
}

impl Request {
    pub(crate) fn new(code: RequestCode) -> Self {
        Self { code, fields: Vec::new(), body: Vec::new(), long_poll: Duration::ZERO }
    }

    pub(crate) fn field(mut self, name: &'static str, value: impl Display) -> Self {
        self.fields.push((name, value.to_string()));
        self
    }

    pub(crate) fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub(crate) fn json(self, body: &Value) -> Self {
        self.body(body.to_string())
    }

    pub(super) fn write(&self, head: Head, out: &mut Vec<u8>) {
        let frame = FrameWriter::new(out, head);
        let frame = self.fields.iter().fold(frame, |frame, (name, value)| frame.text(name, value));
        frame.finish(&self.body);
    }
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub status: Status,
    pub body: Bytes,
    server: Arc<str>,
    remark: String,
    fields: Vec<(String, String)>,
}

impl Reply {
    pub(super) fn of(server: Arc<str>, command: &Command) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: command.status(),
            body: Bytes::copy_from_slice(command.body),
            server,
            remark: command.remark().into_owned(),
            fields: command.fields().map(|(name, value)| (text(name), text(value))).collect(),
        }
    }

    /// Turns any status but success into an error.
    pub(crate) fn ok(self) -> Result<Self, Error> {
        match self.status {
            Status::SUCCESS => Ok(self),
            status => Err(Error::refused(&self.server, status, &self.remark)),
        }
    }

    /// A field that the reply must have.
    pub(crate) fn field<T: FromStr>(&self, name: &str) -> Result<T, Error> {
        let found = self.fields.iter().find(|field| field.0 == name);
        found.and_then(|field| field.1.parse().ok()).ok_or_else(|| {
            Error::malformed(format_args!("the reply of {} has no valid {name}", self.server))
        })
    }

    /// The body, whose integer keys may be bare.
    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        from_fastjson(&self.body).map_err(|error| self.malformed(error))
    }

    /// One member of the body. An absent member reads as null.
    pub(crate) fn member<T: DeserializeOwned>(&self, name: &str) -> Result<T, Error> {
        let member = self.json::<Map<_, _>>()?.remove(name).unwrap_or_default();
        T::deserialize(member).map_err(|error| self.malformed(format_args!("{name}: {error}")))
    }

    /// For the reply to a request that takes a lock.
    pub(super) fn grants_lock(&self) -> Result<bool, Error> {
        let granted: Option<Vec<IgnoredAny>> = self.member("lockOKMQSet")?;
        Ok(granted.is_some_and(|queues| !queues.is_empty()))
    }

    fn malformed(&self, cause: impl Display) -> Error {
        Error::malformed(format_args!("cannot read the reply of {}: {cause}", self.server))
    }
}

pub(super) fn about_queue(code: RequestCode, group: &str, topic: &str, queue: u32) -> Request {
    Request::new(code).field("consumerGroup", group).field("topic", topic).field("queueId", queue)
}
