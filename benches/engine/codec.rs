//! Decoding a send's header, and encoding its reply, in both encodings.

use std::hint::black_box;

use criterion::{Criterion, Throughput};
use ringmq::message::ids;
use ringmq::protocol::{Decoder, Encoding, FrameWriter, Head, RequestCode, Status, VERSION};

use crate::sample::{self, BORN_AT, TOPIC, UNIQUE_KEY};

const OPAQUE: i32 = 1_234_567;
const BODY: [u8; 128] = [b'x'; 128];

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("codec");
    group.throughput(Throughput::Elements(1));
    for (name, frame) in [("json", json_send()), ("binary", binary_send())] {
        let mut decoder = Decoder::default();
        let send = decoder.decode(&frame).unwrap();
        assert_eq!(send.field("i"), Some(sample::properties().as_bytes()));
        let request = send.head;

        group.bench_function(format!("decode_send/{name}"), |bencher| {
            bencher.iter(|| {
                let send = decoder.decode(black_box(&frame)).unwrap();
                send.fields().map(|(_, value)| value.len()).sum::<usize>()
            });
        });
        let mut out = Vec::new();
        group.bench_function(format!("encode_reply/{name}"), |bencher| {
            bencher.iter(|| {
                out.clear();
                write_reply(black_box(request), black_box(&mut out));
            });
        });
    }
    group.finish();
}

fn fields() -> [(&'static str, String); 13] {
    [
        ("a", "benchmark_producer".into()),
        ("b", TOPIC.into()),
        ("c", "TBW102".into()),
        ("d", "4".into()),
        ("e", "3".into()),
        ("f", "0".into()),
        ("g", BORN_AT.to_string()),
        ("h", "0".into()),
        ("i", sample::properties()),
        ("j", "0".into()),
        ("k", "false".into()),
        ("m", "false".into()),
        ("n", "broker-a".into()),
    ]
}

/// Not made by `FrameWriter`, because Java writes more keys, and in alphabetical order.
fn json_send() -> Vec<u8> {
    let fields: serde_json::Value = fields().into_iter().collect();
    let header = serde_json::json!({
        "code": RequestCode::SEND_COMPACT.0,
        "extFields": fields,
        "flag": 0,
        "language": "JAVA",
        "opaque": OPAQUE,
        "serializeTypeCurrentRPC": "JSON",
        "version": VERSION,
    })
    .to_string();
    let lengths = [4 + header.len() + BODY.len(), header.len()];
    let prefix = lengths.map(|length| (length as u32).to_be_bytes());
    [prefix.as_flattened(), header.as_bytes(), &BODY].concat()
}

fn binary_send() -> Vec<u8> {
    let head =
        Head { encoding: Encoding::Binary, ..Head::request(RequestCode::SEND_COMPACT, OPAQUE) };
    let mut frame = Vec::new();
    let writer = FrameWriter::new(&mut frame, head);
    fields().iter().fold(writer, |writer, (name, value)| writer.text(name, value)).finish(&BODY);
    frame
}

/// The fields with which the broker acknowledges a send.
fn write_reply(request: Head, out: &mut Vec<u8>) {
    FrameWriter::new(out, request.reply(Status::SUCCESS))
        .plain_with("msgId", |out| {
            out.extend_from_slice(black_box(&b"7F00000100002A9F"[..]));
            out.extend_from_slice(&ids::hex(black_box(0x1_2345_6789)));
        })
        .int("queueId", black_box(3u32))
        .int("queueOffset", black_box(7_654_321u64))
        .plain("MSG_REGION", b"DefaultRegion")
        .plain("TRACE_ON", b"true")
        .plain("transactionId", black_box(UNIQUE_KEY.as_bytes()))
        .finish(&[]);
}
