//! A command that owns its parts, so that it can be compared and written again.

use ringmq::protocol::{Command, Decoder, Encoding, FrameError, FrameWriter, Head};

#[derive(Clone, Debug, PartialEq)]
pub struct Parts {
    pub head: Head,
    pub remark: String,
    pub fields: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl From<Command<'_>> for Parts {
    fn from(command: Command) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            head: command.head,
            remark: command.remark().into(),
            fields: command.fields().map(|(name, value)| (text(name), text(value))).collect(),
            body: command.body.into(),
        }
    }
}

impl Parts {
    pub fn decode(frame: &[u8]) -> Result<Self, FrameError> {
        Decoder::default().decode(frame).map(Self::from)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let frame = FrameWriter::with_remark(&mut out, self.head, &self.remark);
        let frame = self.fields.iter().fold(frame, |frame, (name, value)| frame.text(name, value));
        frame.finish(&self.body);
        out
    }

    /// As much of the command as the writer can express in `encoding`.
    pub fn writable_as(mut self, encoding: Encoding) -> Self {
        self.head.encoding = encoding;
        if encoding == Encoding::Binary {
            self.head.code = (self.head.code as i16).into();
            self.head.version = (self.head.version as i16).into();
        }
        // The writer's names are the program's own, so it escapes none.
        let is_plain = |name: &str| name.len() < 256 && name.chars().all(char::is_alphanumeric);
        self.fields.retain(|(name, _)| is_plain(name));
        self
    }

    pub fn assert_reads_back(&self) {
        for encoding in [Encoding::Json, Encoding::Binary] {
            let parts = self.clone().writable_as(encoding);
            assert_eq!(Self::decode(&parts.encode()), Ok(parts));
        }
    }
}

/// A frame around a JSON header, which need not be valid.
pub fn json_frame(header: &[u8], body: &[u8]) -> Vec<u8> {
    let lengths = [4 + header.len() + body.len(), header.len()];
    [lengths.map(|length| (length as u32).to_be_bytes()).as_flattened(), header, body].concat()
}
