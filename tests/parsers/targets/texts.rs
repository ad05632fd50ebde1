//! Short texts that users type, or that clients bring back. An input's first byte picks the parser.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use ringmq::access::{User, UserEdit};
use ringmq::broker::api::RecallHandle;
use ringmq::broker::grpc::handle::{ReceiptHandle, parse_transaction_id, transaction_id};
use ringmq::bucket::Location;
use ringmq::limit::Rate;
use ringmq::message::Timestamp;
use ringmq::protocol::grpc::framing::timeout;
use ringmq::store::catalog::Retention;

type Parser = fn(&str) -> bool;

const TEXTS: [(Parser, &str); 10] = [
    (reads_back::<Rate>, "20k/s"),
    (reads_back::<Rate>, "1.5 MiB/s"),
    (reads_back::<Retention>, "90d 12h"),
    (reads_back::<Retention>, "forever"),
    (|text| text.parse::<Location>().is_ok(), "s3://bucket/a/b"),
    (|text| timeout(text).is_some(), "2999m"),
    (receipt, "3 40 4096 1798174596253 77 0 12 broker-a"),
    (transaction, "1798174596253:4096:broker-a"),
    (recall, "djEgVCBhIDE3OTgxNzQ1OTYyNTQgMDFGRCA0MDk2"),
    (
        account_edits,
        r#"[{"add":"old"},{"rotate":["new",9000]},{"send_limit":"3/s"},{"grant":["topic","a*",{"allowed":2,"denied":5}]},{"revoke":["group","*"]},"revoke_all",{"admin":true}]"#,
    ),
];

pub fn seeds() -> Vec<Vec<u8>> {
    (0..).zip(TEXTS).map(|(at, (_, text))| [&[at], text.as_bytes()].concat()).collect()
}

pub fn check(input: &[u8]) -> bool {
    let Some((&choice, bytes)) = input.split_first() else { return false };
    str::from_utf8(bytes).is_ok_and(TEXTS[usize::from(choice) % TEXTS.len()].0)
}

/// The broker shows such a setting as text, and tools send that text to other brokers.
fn reads_back<T: FromStr<Err = String> + Display + Debug>(text: &str) -> bool {
    let Ok(shown) = text.parse::<T>().map(|it| it.to_string()) else { return false };
    assert_eq!(shown.parse::<T>().map(|it| it.to_string()), Ok(shown));
    true
}

fn receipt(text: &str) -> bool {
    let Some(handle) = ReceiptHandle::parse(text) else { return false };
    assert_eq!(ReceiptHandle::parse(&handle.text()), Some(handle));
    true
}

fn transaction(text: &str) -> bool {
    let Some((broker, half)) = parse_transaction_id(text) else { return false };
    assert_eq!(parse_transaction_id(&transaction_id(broker, half)), Some((broker, half)));
    true
}

fn recall(text: &str) -> bool {
    let Some(handle) = RecallHandle::parse(text.as_bytes()) else { return false };
    let text = RecallHandle::text(&handle.topic, &handle.broker, handle.timer, &handle.unique_key);
    assert_eq!(RecallHandle::parse(text.as_bytes()).map(|it| it.timer), Some(handle.timer));
    true
}

/// The log stores the resulting account as JSON.
fn account_edits(text: &str) -> bool {
    let Ok(edits) = serde_json::from_str::<Vec<UserEdit>>(text) else { return false };
    UserEdit::describe(&edits);
    let apply = |user, edit: &UserEdit| edit.apply("shop", user, Timestamp(1));
    let Ok(Some(user)) = edits.iter().try_fold(None, apply) else { return false };
    assert_eq!(serde_json::from_value::<User>(serde_json::json!(user)).unwrap(), user);
    true
}
