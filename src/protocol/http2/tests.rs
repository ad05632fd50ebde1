use std::borrow::Cow;

use super::frame::{self, *};
use super::hpack::Decoder;
use super::{Event, MAX_STREAMS, Server, StreamId};

const WANTED: [&str; 3] = [":authority", "cache-control", "custom-key"];

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    frame::write(kind, flags, stream, payload, &mut out);
    out
}

/// Feeds `bytes` one at a time, and accepts each stream. Returns the events as text.
fn feed(server: &mut Server<(), 3>, bytes: &[u8]) -> Result<Vec<String>, Violation> {
    let (mut events, mut taken) = (Vec::new(), 0);
    for end in 1..=bytes.len() {
        let mut input = &bytes[taken..end];
        while let Some(event) = server.read(&mut input)? {
            if let Event::Opened(id, _, ends) = event {
                server.accept(id, ends, ());
            }
            events.push(format!("{event:?}"));
        }
        taken = end - input.len();
    }
    Ok(events)
}

/// A server with the open stream 1, and nothing to write.
fn opened() -> (Server<(), 3>, StreamId) {
    let mut server = Server::new(&WANTED);
    feed(&mut server, &[PREFACE, &frame(HEADERS, END_HEADERS, 1, &[0x83])].concat()).unwrap();
    server.out.clear();
    let id = server.users().next().unwrap().0;
    (server, id)
}

/// The type and the length of each frame that the server has written since the last call.
fn written(server: &mut Server<(), 3>) -> Vec<(u8, usize)> {
    let out = std::mem::take(&mut server.out);
    let mut rest = &out[..];
    std::iter::from_fn(|| Frame::take(&mut rest).unwrap().map(|it| (it.kind, it.payload.len())))
        .collect()
}

/// The requests of the RFC's appendices C.3 and C.4, plain and in Huffman's code.
#[test]
fn headers_decode_as_in_the_rfc() {
    let plain = [
        "828684410f7777772e6578616d706c652e636f6d",
        "828684be58086e6f2d6361636865",
        "828785bf400a637573746f6d2d6b65790c637573746f6d2d76616c7565",
    ];
    let coded = [
        "828684418cf1e3c2e5f23a6ba0ab90f4ff",
        "828684be5886a8eb10649cbf",
        "828785bf408825a849e95ba97d7f8925a849e95bb8e8b4bf",
    ];
    let host = Some("www.example.com");
    let expected =
        [[host, None, None], [host, Some("no-cache"), None], [host, None, Some("custom-value")]];
    for blocks in [plain, coded] {
        let mut decoder = Decoder::new(&WANTED);
        for (block, expected) in blocks.iter().zip(expected) {
            let values = decoder.decode(&hex::decode(block).unwrap()).unwrap();
            assert_eq!(values.each_ref().map(Option::as_deref), expected);
        }
        // A table of 60 bytes has room for the newest entry alone.
        assert!(decoder.decode(&[0x3F, 29, 0xBE]).unwrap()[2].is_some());
        assert!(decoder.decode(&[0xBF]).is_err());
    }
}

#[test]
fn any_text_comes_back_from_huffmans_code() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let text =
            String::from_iter((0..random.usize(..20)).map(|_| random.char('\0'..='\u{17f}')));
        let (mut coded, mut block) = (Vec::new(), vec![0x01]);
        httlib_huffman::encode(text.as_bytes(), &mut coded).unwrap();
        super::hpack::write_number(0x80, coded.len(), &mut block);
        assert_eq!(
            Decoder::new(&WANTED).decode(&[block, coded].concat()).unwrap()[0].as_deref(),
            Some(&*text)
        );
    }
}

#[test]
fn a_request_may_be_padded_continued_and_cut_anywhere() {
    let (mut server, _) = opened();
    let frames = [
        frame(HEADERS, 0x28, 3, &[2, 0, 0, 0, 0, 9, 0x01, 2, 0, 0]),
        frame(CONTINUATION, END_HEADERS, 3, b"hi"),
        frame(0xFF, 0, 3, b"unknown"),
        frame(DATA, 0x8, 3, &[1, 7, 0]),
        frame(HEADERS, END_HEADERS | END_STREAM, 3, &[]),
        frame(DATA, 0, 3, b"late"),
        frame(RST_STREAM, 0, 3, &CANCEL.to_be_bytes()),
    ];
    let expected = [
        r#"Opened(StreamId(3), [Some("hi"), None, None], false)"#,
        "Data(StreamId(3), [7], false)",
        "Data(StreamId(3), [], true)",
        "Reset(StreamId(3), 8)",
    ];
    assert_eq!(feed(&mut server, &frames.concat()).unwrap(), expected);
    assert!(matches!(server.closed[..], [(_, (), false)]));
}

#[test]
fn a_response_keeps_within_both_windows_and_ends_after_its_last_byte() {
    let (mut server, id) = opened();
    let grant = |server: &mut Server<(), 3>, bytes: Vec<u8>| {
        feed(server, &bytes).unwrap();
        server.refill();
        written(server)
    };
    let stream_window =
        |size: u32| frame(SETTINGS, 0, 0, &[&[0, 4][..], &size.to_be_bytes()].concat());
    assert_eq!(grant(&mut server, stream_window(10)), [(SETTINGS, 0)]);
    server.write(id, vec![0; 60_000], None);
    server.write(id, vec![0; 10_000], Some(Cow::Borrowed(b"end")));
    assert_eq!(written(&mut server), [(DATA, 10)]);
    assert_eq!((server.stalled(1), server.stalled(1)), (vec![], vec![id]));
    // The stream's window is now below 0.
    grant(&mut server, stream_window(0));
    assert_eq!(grant(&mut server, frame(WINDOW_UPDATE, 0, 1, &15u32.to_be_bytes())), [(DATA, 5)]);
    let rest = grant(&mut server, stream_window(1 << 20));
    assert_eq!(rest[1..], [(DATA, 16_384), (DATA, 16_384), (DATA, 16_384), (DATA, 16_368)]);
    assert!(server.closed.is_empty() && server.stalled(1).is_empty());
    let last = grant(&mut server, frame(WINDOW_UPDATE, 0, 0, &9999u32.to_be_bytes()));
    assert_eq!(last, [(DATA, 4465), (HEADERS, 3), (RST_STREAM, 4)]);
    assert!(matches!(server.closed[..], [(_, (), true)]) && server.unsent_bytes() == 0);
}

#[test]
fn a_stream_beyond_the_limit_is_refused_and_a_violation_ends_the_connection() {
    let (mut server, _) = opened();
    let more = (1..=MAX_STREAMS as u32).flat_map(|it| frame(HEADERS, END_HEADERS, 2 * it + 1, &[]));
    assert_eq!(feed(&mut server, &Vec::from_iter(more)).unwrap().len(), MAX_STREAMS - 1);
    assert_eq!(written(&mut server), [(RST_STREAM, 4)]);
    let endless =
        [frame(HEADERS, 0, 3, &[]), frame(CONTINUATION, 0, 3, &[0x83; 5000]).repeat(2)].concat();
    let table = [
        (frame(DATA, 0, 3, &[]), PROTOCOL_ERROR),
        (frame(HEADERS, END_HEADERS, 2, &[]), PROTOCOL_ERROR),
        (frame(DATA, 0x8, 1, &[1]), PROTOCOL_ERROR),
        (frame(CONTINUATION, END_HEADERS, 1, &[]), PROTOCOL_ERROR),
        ([frame(HEADERS, 0, 3, &[]), frame(PING, 0, 0, &[0; 8])].concat(), PROTOCOL_ERROR),
        (endless, PROTOCOL_ERROR),
        (frame(DATA, 0, 1, &[0; 16_385]), FRAME_SIZE_ERROR),
        (frame(WINDOW_UPDATE, 0, 0, &[0x7F, 0xFF, 0xFF, 0xFF]), FLOW_CONTROL_ERROR),
        (frame(HEADERS, END_HEADERS, 3, &[0x80]), COMPRESSION_ERROR),
        (frame(HEADERS, END_HEADERS, 3, &[0x3F, 0xFF, 0x7F]), COMPRESSION_ERROR),
    ];
    for (at, (bytes, code)) in table.into_iter().enumerate() {
        assert_eq!(feed(&mut opened().0, &bytes).map_err(|it| it.0), Err(code), "row {at}");
    }
}

#[test]
fn random_frames_and_responses_leave_whole_frames_and_no_memory() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..2000 {
        let (mut server, id) = opened();
        for _ in 0..12 {
            let payload = Vec::from_iter(
                (0..random.choice([0, 4, 4, 6, 8, 11]).unwrap())
                    .map(|_| random.u8(..) >> random.u8(..8)),
            );
            let bytes = frame(random.u8(..11), random.u8(..), random.u32(..4), &payload);
            _ = feed(&mut server, &bytes);
            server.write(
                id,
                vec![0; random.usize(..40_000)],
                (random.u8(..8) == 0).then_some(Cow::Borrowed(b"end")),
            );
            server.refill();
            assert!(written(&mut server).iter().all(|(_, length)| *length <= MAX_PAYLOAD_BYTES));
        }
        server.reset(id, CANCEL);
        assert_eq!(server.unsent_bytes(), server.out.len());
    }
}
