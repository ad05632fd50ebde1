//! The decoder and the writer against literal frames, against each other and against serde_json.

use std::collections::BTreeMap;

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

/// A route request under a binary header, byte for byte as Apache's Java client writes it.
const BINARY_ROUTE_REQUEST: &[u8] = b"\0\0\0\x26\x01\0\0\x22\0\x69\0\x01\xDF\0\0\0\x07\0\0\0\0\
    \0\0\0\0\0\0\0\x0D\0\x05topic\0\0\0\x02T1";

/// A command that owns its parts.
#[derive(Clone, Debug, Default, PartialEq)]
struct Parts {
    head: Head,
    remark: String,
    fields: BTreeMap<String, String>,
    body: Vec<u8>,
}

impl Parts {
    fn decode(decoder: &mut Decoder, frame: &[u8]) -> Result<Self, FrameError> {
        let command = decoder.decode(frame)?;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ok(Self {
            head: command.head,
            remark: command.remark().into(),
            fields: command.fields().map(|(name, value)| (text(name), text(value))).collect(),
            body: command.body.into(),
        })
    }

    fn write(&self, out: &mut Vec<u8>) {
        let frame = FrameWriter::with_remark(out, self.head, &self.remark);
        let frame = self.fields.iter().fold(frame, |frame, (name, value)| frame.text(name, value));
        frame.finish(&self.body);
    }

    fn encode(&self) -> Vec<u8> {
        let mut frame = Vec::new();
        self.write(&mut frame);
        frame
    }
}

fn decode(frame: &[u8]) -> Result<Parts, FrameError> {
    Parts::decode(&mut Decoder::default(), frame)
}

fn frame(encoding: u8, header: &[u8]) -> Vec<u8> {
    let length = header.len() as u32;
    [&(length + 4).to_be_bytes(), &(length | u32::from(encoding) << 24).to_be_bytes(), header]
        .concat()
}

fn decode_json(header: &str) -> Result<Parts, FrameError> {
    decode(&frame(0, header.as_bytes()))
}

fn route_request(encoding: Encoding) -> Parts {
    Parts {
        head: Head { code: 105, flag: 0, opaque: 7, version: 479, encoding },
        fields: [("topic".into(), "T1".into())].into(),
        ..Parts::default()
    }
}

#[test]
fn a_binary_frame_is_read_and_written_as_java_does() {
    assert_eq!(decode(BINARY_ROUTE_REQUEST), Ok(route_request(Encoding::Binary)));
    assert_eq!(route_request(Encoding::Binary).encode(), BINARY_ROUTE_REQUEST);
}

#[test]
fn every_clients_way_of_writing_a_header_reads_the_same() {
    for header in [
        // Java.
        r#"{"code":105,"extFields":{"topic":"T1"},"flag":0,"language":"JAVA","opaque":7,"serializeTypeCurrentRPC":"JSON","version":479}"#,
        // Go writes empty text for what is absent.
        r#"{"code":105,"language":"GO","version":479,"opaque":7,"flag":0,"remark":"","extFields":{"bname":"","topic":"T1"}}"#,
        // Python ends with a newline.
        "{\"code\":105,\"extFields\":{\"AccessKey\":\"\",\"topic\":\"T1\"},\"opaque\":7,\"version\":479}\n",
        "{ \"code\" : \"105\",\r\n\t\"opaque\": 7, \"version\": 479, \"extFields\": { \"topic\": \"T1\" } }",
        r#"{"code":105,"opaque":7,"version":479,"remark":null,"extFields":{"n":null,"t\u006fpic":"T1"}}"#,
        r#"{"new":[1,{"code":[true,"]}"]},[]],"code":105,"opaque":7,"version":479,"extFields":{"topic":"T1"}}"#,
    ] {
        assert_eq!(decode_json(header), Ok(route_request(Encoding::Json)), "{header}");
    }
}

#[test]
fn fields_may_be_bare_numbers_and_booleans_may_be_digits() {
    let header = br#"{"code":10,"extFields":{"n":-3,"a":"1","b":1,"c":true,"d":"TRUE","e":"0"}}"#;
    let (frame, mut decoder) = (frame(0, header), Decoder::default());
    let command = decoder.decode(&frame).unwrap();
    let flags = ["a", "b", "c", "d", "e", "absent"].map(|name| command.bool_or(name, false));
    assert_eq!(flags, [true, true, true, true, false, false]);
    assert_eq!((command.int("n"), command.int_or("absent", 9)), (Ok(-3), Ok(9)));
    let refusal = |name| command.int::<u32>(name).unwrap_err().status.0;
    assert_eq!(["n", "d", "absent"].map(refusal), [29, 29, 1]);
}

#[test]
fn escapes_are_undone() {
    for (written, read) in [
        (r"TAGS\u0001a\u0002", "TAGS\u{1}a\u{2}"),
        (r#"\"\\\/\b\f\n\r\t\'"#, "\"\\/\u{8}\u{c}\n\r\t'"),
        (r"\u00e9\u8BA2\u000a", "é订\n"),
        (r"\uD83D\ude00", "😀"),
        (r"\ud83d!", "?!"),
        (r"\ude00\ud83d", "??"),
        (r"\ud83d\u0041", "?A"),
        (r"\ud83d\ud83d\ude00", "?😀"),
        ("raw \u{1} 订单", "raw \u{1} 订单"),
    ] {
        let parts = decode_json(&format!(r#"{{"code":0,"remark":"{written}"}}"#)).unwrap();
        assert_eq!(parts.remark, read, "{written}");
    }
}

#[test]
fn malformed_json_is_an_error() {
    let deep = format!(r#"{{"code":1,"x":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    for header in [
        "",
        "[]",
        "{}",
        r#"{"code":1"#,
        r#"{"code":1,}"#,
        r#"{"code":1}x"#,
        r#"{"code" 1}"#,
        r#"{"code":"ten"}"#,
        r#"{"code":2147483648}"#,
        r#"{"code":1,"x":nothing}"#,
        r#"{"code":1,"x":[1 2]}"#,
        r#"{"code":1,"remark":"open}"#,
        r#"{"code":1,"remark":"\x"}"#,
        r#"{"code":1,"remark":"\u12"}"#,
        r#"{"code":1,"remark":"\ud83d\u"#,
        &deep,
    ] {
        assert!(matches!(decode_json(header), Err(FrameError::Json(_))), "{header:.60}");
    }
}

#[test]
fn malformed_frames_are_told_apart() {
    assert_eq!(decode(b"\0\0\0\x04\0\0\0\x01"), Err(FrameError::HeaderLength));
    assert_eq!(decode(&frame(2, b"{}")), Err(FrameError::Encoding(2)));
    let header = &BINARY_ROUTE_REQUEST[8..];
    for cut in 0..header.len() {
        assert_eq!(decode(&frame(1, &header[..cut])), Err(FrameError::Binary), "{cut}");
    }
    for encoding in [Encoding::Json, Encoding::Binary] {
        let fields = (0..257).map(|n| (format!("f{n}"), "v".into())).collect();
        let crowded = Parts { fields, ..route_request(encoding) };
        assert_eq!(decode(&crowded.encode()), Err(FrameError::TooManyFields));
    }
}

#[test]
fn the_frame_limit_counts_the_prefix() {
    assert_eq!(frame_len(&[0, 0, 0]), Ok(None));
    for (prefix, expected) in [
        (3, Err(FrameError::Length(7))),
        (4, Ok(Some(8))),
        (0x00FF_FFFC, Ok(Some(MAX_FRAME_BYTES))),
        (0x00FF_FFFD, Err(FrameError::Length((16 << 20) + 1))),
        (u32::MAX, Err(FrameError::Length((1 << 32) + 3))),
    ] {
        assert_eq!(frame_len(&prefix.to_be_bytes()), expected);
    }
}

#[test]
fn a_refusal_mirrors_its_request_unless_that_was_one_way() {
    let refusal = Refusal::invalid("订".repeat(1000));
    let mut out = Vec::new();
    refusal.write(Head::one_way(RequestCode::SEND), &mut out);
    assert!(out.is_empty());
    refusal.write(route_request(Encoding::Binary).head, &mut out);
    let reply = decode(&out).unwrap();
    let head = Head { code: 29, flag: 1, opaque: 7, version: 513, encoding: Encoding::Binary };
    assert_eq!((reply.head, reply.remark), (head, "订".repeat(341)));
}

/// Text that is not empty, and is rich in what needs escaping.
fn text() -> impl Strategy<Value = String> {
    r#"([a-z"\\/\x00-\x1f]|\PC){1,24}"#
}

prop_compose! {
    fn parts(encoding: Encoding)(
        (code, version, flag, opaque) in any::<(i16, i16, i32, i32)>(),
        remark in prop_oneof![Just(String::new()), text()],
        fields in btree_map("[a-zA-Z_]{1,12}", text(), 0..6),
        body in vec(any::<u8>(), 0..40),
    ) -> Parts {
        let head = Head { code: code.into(), flag, opaque, version: version.into(), encoding };
        Parts { head, remark, fields, body }
    }
}

fn any_parts() -> impl Strategy<Value = Parts> {
    prop_oneof![parts(Encoding::Json), parts(Encoding::Binary)]
}

/// Decodes whatever `bytes` hold. What is accepted must have its body where the prefix says.
fn check_survives(bytes: &[u8]) {
    if let Ok(parts) = decode(bytes) {
        let header_len = u32::from_be_bytes([0, bytes[5], bytes[6], bytes[7]]);
        assert_eq!(parts.body, bytes[8 + header_len as usize..]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 512,
        rng_seed: RngSeed::Fixed(10911),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_stream_of_frames_reads_back_through_one_decoder(commands in vec(any_parts(), 1..4)) {
        let mut stream = Vec::new();
        commands.iter().for_each(|command| command.write(&mut stream));
        let (mut rest, mut decoder) = (&stream[..], Decoder::default());
        for command in commands {
            let frame = rest.split_off(..frame_len(rest)?.unwrap()).unwrap();
            prop_assert_eq!(Parts::decode(&mut decoder, frame)?, command);
        }
        prop_assert!(rest.is_empty());
    }

    #[test]
    fn serde_json_reads_what_is_written(parts in parts(Encoding::Json)) {
        let frame = parts.encode();
        let header: Value = serde_json::from_slice(&frame[8..frame.len() - parts.body.len()])?;
        prop_assert_eq!(&header["extFields"], &json!(parts.fields));
        prop_assert_eq!(header["remark"].as_str().unwrap_or_default(), parts.remark);
        let Head { code, flag, opaque, version, .. } = parts.head;
        let numbers = ["code", "flag", "opaque", "version"].map(|name| &header[name]);
        prop_assert_eq!(json!(numbers), json!([code, flag, opaque, version]));
    }

    #[test]
    fn what_serde_json_writes_is_read(parts in parts(Encoding::Json)) {
        let Head { code, flag, opaque, version, .. } = parts.head;
        let header = json!({
            "code": code, "flag": flag, "opaque": opaque, "version": version,
            "remark": parts.remark, "extFields": parts.fields, "unknown": [parts.fields],
        });
        let expected = Parts { body: Vec::new(), ..parts };
        prop_assert_eq!(&decode_json(&format!("{header}"))?, &expected);
        prop_assert_eq!(&decode_json(&format!("{header:#}"))?, &expected);
    }

    #[test]
    fn text_written_wholly_as_utf16_escapes_is_read(text in vec(any::<char>(), 0..20)) {
        let text = String::from_iter(text);
        let escaped: String = text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect();
        let header = format!(r#"{{"code":0,"remark":"{escaped}"}}"#);
        prop_assert_eq!(decode_json(&header)?.remark, text);
    }

    #[test]
    fn arbitrary_bytes_cause_no_panic(bytes in vec(any::<u8>(), 0..80), encoding in 0..2u8) {
        check_survives(&bytes);
        check_survives(&frame(encoding, &bytes));
    }

    #[test]
    fn damaged_frames_cause_no_panic(
        parts in any_parts(),
        damage in vec(any::<(Index, u8)>(), 1..4),
        cut in any::<Index>(),
    ) {
        let mut bytes = parts.encode();
        let header = &bytes[8..bytes.len() - parts.body.len()];
        prop_assert!(decode(&frame(bytes[4], &header[..cut.index(header.len())])).is_err());
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
            check_survives(&bytes);
        }
    }
}
