//! What each kind of record means to the tools. No other file here looks at a record's kind.
//!
//! A new kind needs an arm in [`Intact::read`], and one in `envelope::glance` so that a repair
//! finds it right behind damage.

use std::io;
use std::ops::Range;

use crate::message::LogOffset;
use crate::message::record::Record;
use crate::store::applied::Descriptor;
use crate::store::catalog::Change;
use crate::store::commit_log::envelope::{Content, Opened};
use crate::store::format::Unreadable;

pub enum Meaning<'a> {
    /// It has a place in a queue, and an entry in the index.
    Message(Descriptor, Record<'a>),
    /// It alters what a checkpoint holds.
    Change(Change),
    /// It is checked and kept, and otherwise passed over.
    Inert,
}

/// A record that has passed its checksum.
pub struct Intact<'a> {
    /// With its envelope.
    pub place: Range<LogOffset>,
    pub checksum: u32,
    pub meaning: Meaning<'a>,
}

impl<'a> Intact<'a> {
    /// Refuses what a later release wrote, since a repair would drop its effects.
    pub fn read(at: LogOffset, opened: Opened<'a>) -> io::Result<Self> {
        let refusal = |message| io::Error::new(io::ErrorKind::Unsupported, message);
        let too_new =
            || refusal(format!("only a later release can read the record at log offset {at}"));
        let meaning = match opened.content {
            Content::Message(topic, record) => {
                Meaning::Message(Descriptor::of(topic, &record), record)
            }
            Content::Change(bytes) => match Change::decode(bytes) {
                Ok(change) => Meaning::Change(change),
                Err(Unreadable::Malformed) => return Err(too_new()),
                Err(unknown) => {
                    return Err(refusal(format!("the record at log offset {at} {unknown}")));
                }
            },
            Content::Filler => Meaning::Inert,
            Content::Unknown(_) => return Err(too_new()),
        };
        Ok(Self { place: at..at + opened.length as u64, checksum: opened.checksum, meaning })
    }
}
