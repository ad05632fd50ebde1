//! A JSON header.

use ringmq::protocol::{Command, Decoder, Encoding};
use serde_json::Value;

use super::parts::{Parts, json_frame};

const SEEDS: [&str; 8] = [
    // Java's send, pull and reply.
    r#"{"code":310,"extFields":{"a":"app","b":"T","c":"TBW102","d":"4","e":"3","f":"0","g":"1798174593207","h":"0","i":"UNIQ_KEY\u0001FD0000000000000000000000000000025E234E0E\u0002WAIT\u0001true\u0002TAGS\u0001a\u0002","j":"0","k":"false","m":"false","n":"broker-a"},"flag":0,"language":"JAVA","opaque":11,"serializeTypeCurrentRPC":"JSON","version":513}"#,
    r#"{"code":11,"extFields":{"queueId":"0","maxMsgBytes":"262144","maxMsgNums":"32","sysFlag":"2","suspendTimeoutMillis":"15000","commitOffset":"-1","bname":"a","topic":"T","queueOffset":"0","expressionType":"TAG","subVersion":"1798174596253","consumerGroup":"G"},"flag":0,"language":"JAVA","opaque":571,"serializeTypeCurrentRPC":"JSON","version":513}"#,
    r#"{"code":0,"extFields":{"nextBeginOffset":"1","maxOffset":"9223372036854775807"},"flag":1,"language":"JAVA","opaque":571,"remark":"FOUND","serializeTypeCurrentRPC":"JSON","version":513}"#,
    // Go writes empty text for what is absent.
    r#"{"code":15,"language":"GO","version":317,"opaque":2147483647,"flag":2,"remark":"","extFields":{"bname":"","topic":"%RETRY%G"}}"#,
    // C++ and Python write bare numbers, and end with a newline.
    "{\"code\":10,\"extFields\":{\"AccessKey\":\"\",\"batch\":\"0\",\"queueId\":3,\"topic\":\"T\"},\"flag\":0,\"language\":\"CPP\",\"opaque\":7,\"remark\":\"\",\"version\":63}\n",
    // What only the general parser knows.
    "{ \"code\" : \"105\",\r\n\t\"remark\": null, \"extFields\": { \"n\": null, \"m\": true } }",
    r#"{"new":[1.5e3,{"code":[false,"]}"]},[]],"code":-1,"extFields":null}"#,
    r#"{"code":1,"remark":"\"\\\/\b\f\n\r\t\' \u00e9 订单 \uD83D\ude00 \ud83d","extFields":{"t\u006fpic":"T"}}"#,
];

pub fn seeds() -> Vec<Vec<u8>> {
    SEEDS.map(Vec::from).into()
}

pub fn check(header: &[u8]) -> bool {
    let (frame, mut decoder) = (json_frame(header, b""), Decoder::default());
    // A header is first compared with the last send's.
    decoder.decode(&json_frame(SEEDS[0].as_bytes(), b"")).expect("a seed is valid");
    let command = decoder.decode(&frame).ok();
    // White space keeps a header off the fast path.
    let general = Parts::decode(&json_frame(&[b" ", header].concat(), b"")).ok();
    assert_eq!(command.map(Parts::from), general, "the two parsers disagree");
    let (Some(command), Some(parts)) = (command, general) else { return false };
    check_access(command);
    parts.assert_reads_back();

    let written = parts.clone().writable_as(Encoding::Json).encode();
    let json: Value = serde_json::from_slice(&written[8..]).expect("what is written is JSON");
    assert_eq!(json["remark"].as_str().unwrap_or_default(), parts.remark);
    true
}

fn check_access(command: Command) {
    for name in command.fields().filter_map(|(name, _)| str::from_utf8(name).ok()) {
        let first = command.fields().find(|(other, _)| *other == name.as_bytes());
        assert_eq!(command.field(name), first.map(|(_, value)| value));
        if let Ok(number) = command.int::<i64>(name) {
            assert_eq!(command.text(name).unwrap().parse(), Ok(number));
        }
    }
}
