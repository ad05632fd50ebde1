//! Request-reply: the broker passes a responder's message on to the producer that asked.

use ringmq::protocol::{FrameWriter, Status};

use crate::support::request::*;
use crate::support::{Client, MIB, Reply, Server, payload};

const REPLIES: &str = "DefaultCluster_REPLY_TOPIC";

fn reply_to(client: &str, body: Vec<u8>) -> Request {
    let properties = [("MSG_TYPE", "reply"), ("REPLY_TO_CLIENT", client), ("CORRELATION_ID", "7")];
    send(REPLIES, 0, body).code(325).properties(&properties)
}

fn answer(requester: &mut Client, push: &Reply, code: i32) {
    let mut frame = Vec::new();
    FrameWriter::with_remark(&mut frame, push.head.reply(Status(code)), "no use").finish(&[]);
    requester.write(&frame).unwrap();
}

#[test]
fn a_reply_reaches_its_requester_and_is_stored() {
    let (server, mut responder) = Server::with_topic("", 1);
    let mut requester = server.broker();
    requester.ok(producer_heartbeat("me", "P"));
    for (offset, body) in [payload(0, 3 * MIB), Vec::new()].into_iter().enumerate() {
        let sending = responder.post(reply_to("me", body.clone()));
        let push = requester.notice();
        assert_eq!((push.head.code, &push.body), (326, &body));
        assert!(push.fields["properties"].contains("CORRELATION_ID\u{1}7"));
        assert_eq!(push.fields["bornHost"], responder.local_address().to_string());
        answer(&mut requester, &push, 0);
        assert_eq!(responder.reply_to(sending).expect(0).number("queueOffset"), offset as u64);
        assert_eq!(responder.read_queue(REPLIES, 0)[offset].body, body);
    }
}

#[test]
fn the_responder_hears_when_its_reply_does_not_arrive() {
    let (server, mut responder) = Server::with_topic("", 1);
    responder.refused(reply_to("nobody", vec![1]), 1, "no such producer");
    let mut requester = server.broker();
    requester.ok(producer_heartbeat("me", "P"));

    let sending = responder.post(reply_to("me", vec![1]));
    let push = requester.notice();
    // Only the connection that was asked can answer.
    answer(&mut responder, &push, 0);
    assert!(!responder.is_answered(sending));
    answer(&mut requester, &push, 1);
    assert!(responder.reply_to(sending).expect(1).remark.contains("no use"));

    let sending = responder.post(reply_to("me", vec![1]));
    requester.notice();
    drop(requester);
    assert!(responder.reply_to(sending).expect(1).remark.contains("has gone"));
    assert_eq!(responder.offset(max_offset(REPLIES, 0)), 0);
}
