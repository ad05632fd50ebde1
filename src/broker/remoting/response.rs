//! The reply to a request that the control thread serves.

use serde::Serialize;
use serde_json::json;

use crate::protocol::{FrameWriter, Head, Refusal, Status};

pub type Served = Result<Response, Refusal>;

/// The default is a success with no fields and no body.
#[derive(Default)]
pub struct Response {
    pub status: Status,
    pub fields: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Response {
    pub fn body(body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..Self::default() }
    }

    pub fn json(body: impl Serialize) -> Self {
        Self::body(json!(body).to_string())
    }

    pub fn field(mut self, name: &'static str, value: impl ToString) -> Self {
        self.fields.push((name, value.to_string()));
        self
    }
}

/// The reply's frame, which is empty if the request was one-way.
pub fn encode(request: Head, served: Served) -> Vec<u8> {
    let mut out = Vec::new();
    match served {
        Err(refusal) => refusal.write(request, &mut out),
        Ok(_) if request.is_one_way() => {}
        Ok(Response { status, fields, body }) => {
            let frame = FrameWriter::new(&mut out, request.reply(status));
            fields.iter().fold(frame, |frame, (name, value)| frame.text(name, value)).finish(&body)
        }
    }
    out
}
