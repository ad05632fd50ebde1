//! What a gRPC client writes after HTTP/2's preface. Each request is echoed.

use std::borrow::Cow;

use ringmq::protocol::grpc::{HEADER_NAMES, RESPONSE_HEADERS};
use ringmq::protocol::http2::frame::{self, *};
use ringmq::protocol::http2::{Event, Server};

/// A path and an authority that enter the table, the second in Huffman's code.
const FIRST_HEADERS: &[u8] =
    b"\x83\x86\x44\x05/Send\x41\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff";
/// A smaller table, both of its entries, and a header that stays out of it.
const LATER_HEADERS: &[u8] = b"\x3F\x61\xBE\xBF\x10\x0Ex-mq-client-id\x01c";

pub fn seeds() -> Vec<Vec<u8>> {
    /// The kind, the flags, the stream and the payload.
    type Parts<'a> = (u8, u8, u32, &'a [u8]);
    let calls: [&[Parts]; 3] = [
        &[(DATA, END_STREAM, 1, b"\0\0\0\0\x02hi"), (PING, 0, 0, &[7; 8])],
        &[
            (HEADERS, 0, 3, &LATER_HEADERS[..9]),
            (CONTINUATION, END_HEADERS, 3, &LATER_HEADERS[9..]),
            (RST_STREAM, 0, 1, &[0, 0, 0, 8]),
        ],
        &[
            (SETTINGS, 0, 0, &[0, 4, 0, 0, 0, 2]),
            (DATA, 0, 1, b"more than the window"),
            (WINDOW_UPDATE, 0, 1, &[0, 0, 0, 9]),
            (HEADERS, END_HEADERS | END_STREAM, 1, &[]),
        ],
    ];
    Vec::from_iter(calls.map(|frames| {
        let mut out = Vec::new();
        frame::write(HEADERS, END_HEADERS, 1, FIRST_HEADERS, &mut out);
        frames.iter().for_each(|it| frame::write(it.0, it.1, it.2, it.3, &mut out));
        out
    }))
}

pub fn check(input: &[u8]) -> bool {
    let input = [PREFACE, input].concat();
    let (out, outcome) = serve(&input, input.len());
    assert!(serve(&input, 7) == (out.clone(), outcome));
    let mut rest = &out[..];
    while Frame::take(&mut rest).unwrap().is_some() {}
    assert!(rest.is_empty());
    outcome.is_ok()
}

/// What the server writes, if the input arrives in pieces of this length.
fn serve(input: &[u8], piece: usize) -> (Vec<u8>, Result<(), Violation>) {
    let (mut server, mut taken) = (Server::new(&HEADER_NAMES), 0);
    let outcome = (piece..input.len() + piece).step_by(piece).try_for_each(|end| {
        let mut rest = &input[taken..end.min(input.len())];
        let length = rest.len();
        while let Some(event) = server.read(&mut rest)? {
            match event {
                Event::Opened(id, headers, ends) => {
                    server.accept(id, ends, ());
                    server.begin(id, RESPONSE_HEADERS);
                    server.write(id, format!("{headers:?}").into(), None);
                }
                Event::Data(id, data, ends) => {
                    server.write(id, data.into(), ends.then_some(Cow::Borrowed(&[][..])))
                }
                Event::Reset(..) => {}
            }
            server.refill();
        }
        taken += length - rest.len();
        Ok(())
    });
    (server.out, outcome)
}
