//! Writes the replies to POPs, in which clients find the parts of each message's handle.

use std::io::Write;

use crate::broker::api::{Error, Handle, Popped, PoppedMessage};
use crate::message::properties;
use crate::message::record::Record;
use crate::protocol::handle::{ORDERED, source_of};
use crate::protocol::{FrameWriter, Head, Status};

pub fn write_handle(
    frame: FrameWriter,
    Handle { pop_time, invisible, seal }: Handle,
) -> FrameWriter {
    frame
        .int("popTime", pop_time.0)
        .int("invisibleTime", invisible.as_millis() as u64)
        .int("reviveQid", seal.map_or(ORDERED, |seal| seal.0.into()))
}

pub fn write_popped(request: Head, popped: &Popped, out: &mut Vec<u8>) {
    let Popped { handle, messages, rest, is_full } = popped;
    let frame = match (messages.is_empty(), is_full) {
        (false, _) => FrameWriter::new(out, request.reply(Status::SUCCESS)),
        (true, false) => FrameWriter::new(out, request.reply(Status::POLLING_TIMEOUT)),
        (true, true) => {
            let why = Error::TooManyParkedPulls.to_string();
            FrameWriter::with_remark(out, request.reply(Status::POLLING_FULL), &why)
        }
    };
    let mut frame = write_handle(frame, *handle).int("restNum", *rest);
    if let Some(first) = messages.first() {
        let lists = Lists { messages, source: source_of(record(first).topic()) };
        frame = frame
            .plain_with("startOffsetInfo", |out| lists.write(out, |all| &all[..1]))
            .plain_with("msgOffsetInfo", |out| lists.write(out, |all| all));
        if handle.is_ordered() {
            frame = frame.plain("orderCountInfo", lists.counts().as_bytes());
        }
    }
    frame.finish_with(|out| {
        for message in messages {
            // Java's client cannot give a handle to a record that has no properties.
            let (record, mut added) = (record(message), Vec::new());
            if record.properties().is_empty() {
                properties::push(
                    &mut added,
                    b"1ST_POP_TIME",
                    handle.pop_time.to_string().as_bytes(),
                );
            }
            record.write_delivered(message.earlier_deliveries.into(), &added, out);
        }
    });
}

fn record(message: &PoppedMessage) -> Record<'_> {
    Record::stored(&message.record)
}

struct Lists<'a> {
    messages: &'a [PoppedMessage],
    source: u8,
}

impl Lists<'_> {
    fn queues(&self) -> impl Iterator<Item = &[PoppedMessage]> {
        self.messages.chunk_by(|a, b| a.queue == b.queue)
    }

    /// An entry for each queue, with the offsets of the messages that are `listed`.
    fn write(&self, out: &mut Vec<u8>, listed: fn(&[PoppedMessage]) -> &[PoppedMessage]) {
        for messages in self.queues() {
            _ = write!(out, "{} {} ", self.source, messages[0].queue);
            for message in listed(messages) {
                out.extend_from_slice(itoa::Buffer::new().format(message.offset.0).as_bytes());
                out.push(b',');
            }
            out.pop();
            out.push(b';');
        }
        out.pop();
    }

    /// The count of each message that comes again, and then its queue's lowest.
    fn counts(&self) -> String {
        let (source, mut entries) = (self.source, Vec::new());
        for messages in self.queues() {
            let (queue, counts) =
                (messages[0].queue, messages.iter().map(|it| (it.offset, it.earlier_deliveries)));
            let again = counts.clone().filter(|(_, count)| *count > 0);
            entries.extend(
                again.map(|(offset, count)| format!("{source} qo{queue}%{offset} {count}")),
            );
            entries.push(format!("{source} {queue} {}", counts.map(|it| it.1).min().unwrap_or(0)));
        }
        entries.join(";")
    }
}
