//! A connection's byte stream, cut into frames with either encoding of the header.

use ringmq::message::record::be_u32;
use ringmq::protocol::{Decoder, Encoding, MAX_FRAME_BYTES, Refusal, frame_len};

use super::headers;
use super::parts::{Parts, json_frame};

pub fn seeds() -> Vec<Vec<u8>> {
    let streams = headers::seeds().into_iter().map(|header| {
        let json = json_frame(&header, b"body");
        let binary = Parts::decode(&json).unwrap().writable_as(Encoding::Binary).encode();
        [binary.clone(), [json, binary].concat()]
    });
    streams.flatten().collect()
}

pub fn check(mut stream: &[u8]) -> bool {
    let mut decoder = Decoder::default();
    while let Ok(Some(length)) = frame_len(stream) {
        assert!((8..=MAX_FRAME_BYTES).contains(&length), "a frame of {length} bytes");
        // However the bytes arrive, the frame ends in the same place.
        assert_eq!(
            (frame_len(&stream[..3]), frame_len(&stream[..4])),
            (Ok(None), Ok(Some(length)))
        );
        let Some(frame) = stream.split_off(..length) else { return false };
        let decoded = decoder.decode(frame).map(Parts::from);
        assert_eq!(decoded, Parts::decode(frame), "an earlier frame has left a trace");
        let Ok(parts) = decoded else { return false };
        let header_len = be_u32(frame, 4) as usize & 0xFF_FFFF;
        assert_eq!(parts.body, frame[8 + header_len..]);
        parts.assert_reads_back();
        check_refusal(&parts);
    }
    stream.is_empty()
}

/// A refusal may quote the peer, and must still be one frame that answers the request.
fn check_refusal(request: &Parts) {
    let (refusal, mut frame) = (Refusal::invalid(&request.remark), Vec::new());
    refusal.write(request.head, &mut frame);
    if request.head.is_one_way() {
        assert_eq!(frame, b"");
    } else {
        assert_eq!(frame_len(&frame), Ok(Some(frame.len())));
        let Parts { head, remark, .. } = Parts::decode(&frame).unwrap();
        assert_eq!((head, remark), (request.head.reply(refusal.status), refusal.remark));
    }
}
