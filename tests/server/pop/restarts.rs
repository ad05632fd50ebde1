//! What outlasts the broker's process.

use super::*;
use crate::support::ledger::PopLedger;

#[test]
fn through_kills_under_load_no_acknowledged_message_returns_and_every_other_does() {
    for flush in ["sync", "async"] {
        let flags = format!("--flush {flush} --segment-size 1MiB");
        let (mut server, mut ledger) = (Server::with_topic(&flags, 3).0, PopLedger::new(3));
        for _ in 0..3 {
            server = ledger.load_until(server, 2000, Server::kill).start();
        }
        ledger.audit(&server);
    }
}

#[test]
fn handles_counts_and_invisible_times_outlast_a_restart() {
    for stop in [Server::kill, Server::terminate] {
        let (server, mut client) = with_messages(&["acked", "kept", "failed", "late"]);
        let held = client.take(pop("G", "T"));
        client.call_all([held[0].ack(), held[2].extend(0)]);
        let server = stop(server).start();
        let mut client = server.broker();
        let again = client.take(pop("G", "T").parking());
        assert_eq!((texts(&again), again[0].record.reconsume_times), (vec!["failed"], 1));
        assert!(!is_stale(&mut client, held[3].ack()));
        assert_eq!(progress(&mut client), [1, 0, 2]);
    }
}

#[test]
fn a_broker_that_stops_answers_its_parked_pops() {
    let (server, mut client) = Server::with_topic("", 2);
    let waiting = client.post(pop("G", "T").parking());
    await_parked(&mut client, 1);
    server.terminate();
    assert_ne!(client.reply_to(waiting).head.code, 0);
}
