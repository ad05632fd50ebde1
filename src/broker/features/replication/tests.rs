//! What the simulation seldom or never reaches.

use std::collections::VecDeque;
use std::time::Instant;

use serde_json::json;

use super::identity::{Own, demote};
use super::session::Session;
use super::*;
use crate::broker::Now;
use crate::message::{LogOffset, QueueKey, QueueOffset, Timestamp, TopicId};
use crate::store::FlushMode;
use crate::store::catalog::Roster;
use crate::store::commit_log::{Position, Shipment};
use crate::store::replica::{Cursor, Outline, ReplicaState};

const START: LogOffset = LogOffset(4096);

/// A log that one run has written, with messages up to `messages_end`.
fn outline(end: u64, messages_end: u64) -> Outline {
    let history = json!({ "runs": [{ "id": 1, "start": START }], "messages_end": messages_end });
    let end = Position { offset: LogOffset(end), ..Position::default() };
    Outline {
        log_id: 7,
        start: LogOffset(0),
        end,
        history: serde_json::from_value(history).unwrap(),
    }
}

fn roster() -> Roster {
    let addresses = [(0, "a"), (1, "b"), (2, "c")].map(|(id, at)| (id, at.into())).into();
    Roster { addresses, ..Roster::default() }
}

fn state([id, term, led]: [u32; 3]) -> ReplicaState {
    ReplicaState { id, term, led, ..ReplicaState::default() }
}

fn report(address: &str, id_term_led: [u32; 3]) -> Report {
    let (name, aliases, slaves, upstream, replication) = Default::default();
    let (address, state, outline) = (address.into(), state(id_term_led), outline(START.0, 0));
    Report {
        name,
        address,
        aliases,
        state,
        outline,
        roster: roster(),
        slaves,
        upstream,
        replication,
        failover: None,
    }
}

#[test]
fn a_master_yields_to_what_it_finds() {
    // Its id, term and last term led; the same of the nodes `b` and `c`; and its own afterwards.
    let table = [
        ([0, 0, 0], [1, 0, 0], [2, 0, 0], [0, 0, 0]),
        ([0, 0, 0], [1, 1, 0], [2, 0, 0], [0, 1, 0]),
        // A fenced master leaves a promotion under way the term to fence it for.
        ([0, 1, 0], [1, 2, 0], [2, 2, 0], [0, 1, 0]),
        // The successor's roster may still list the successor as the slave that it was.
        ([0, 1, 0], [0, 1, 1], [2, 1, 0], [1, 1, 0]),
        ([0, 0, 0], [1, 1, 0], [0, 1, 1], [2, 1, 0]),
        ([0, 1, 1], [0, 1, 1], [2, 1, 0], [0, 2, 1]),
    ];
    for (before, b, c, after) in table {
        let (mut own, others) = (state(before), [report("b", b), report("c", c)]);
        demote(&mut own, Own { address: "a", log_id: 7, roster: &roster() }, &others);
        assert_eq!(own, state(after), "{before:?} beside {b:?} and {c:?}");
    }
}

#[test]
fn a_tail_of_the_masters_own_term_is_cut_only_if_it_has_no_messages() {
    for (messages_end, is_cut) in [(5000, true), (5001, false)] {
        let hello = json!({
            "name": "", "id": 1, "address": "b", "term": 0, "outline": outline(6000, messages_end),
        });
        let hello = serde_json::from_value(hello).unwrap();
        match handshake::judge(0, &outline(5000, 5000), &hello) {
            Verdict::Cut(cut) => assert!(is_cut && (cut.from.0, cut.to.0) == (5000, 6000)),
            verdict => assert!(!is_cut && matches!(verdict, Verdict::Refuse(_)), "{verdict:?}"),
        }
    }
}

/// The effects of feeding a new session these inputs.
fn follow(inputs: impl IntoIterator<Item = Input>) -> Result<VecDeque<Effect>, String> {
    let (name, address, name_servers) = Default::default();
    let (mode, flush) = (Mode::Sync, FlushMode::Sync);
    let config = &NodeConfig {
        name,
        address,
        name_servers,
        id: 1,
        mode,
        flush,
        grpc_address: None,
        failover: None,
    };
    let (mut effects, now) = (VecDeque::new(), Now { instant: Instant::now(), wall: Timestamp(0) });
    let (state, roster) = (&state([1, 0, 0]), &roster());
    let cx = &mut Context { config, state, roster, assignment: None, now, effects: &mut effects };
    let mut session = Session::new(0, START, START, cx);
    cx.effects.clear();
    for input in inputs {
        session.handle(input, &mut Upstream::default(), cx)?;
    }
    Ok(effects)
}

fn fetched(frames: &'static str, frame: u64, skip: usize) -> Input {
    let shipment = Shipment { frames: frames.into(), next_segment_bytes: 0 };
    Input::Reply(Reply::Fetched(shipment, Cursor { frame: START + frame, skip }))
}

#[test]
fn a_frame_in_pieces_reaches_the_log_whole() {
    let replies = [fetched("ab", 0, 2), fetched("c", 0, 3), fetched("d", 4, 0), fetched("e", 5, 0)];
    let copies = follow(replies).unwrap().into_iter().filter_map(|effect| match effect {
        Effect::Log(Command::Copy(_, shipment)) => Some(shipment.frames),
        _ => None,
    });
    assert_eq!(Vec::from_iter(copies), ["abcd", "e"]);
    let why = follow([fetched("ab", 0, 2), fetched("c", 0, 4)]).err().unwrap();
    assert!(why.contains("do not add up"), "{why}");
}

#[test]
fn a_slave_fetches_no_further_ahead_of_its_disk_than_its_window() {
    let fetches = |inputs: Vec<Input>| {
        let is_fetch = |it: &&Effect| matches!(it, Effect::Network(Network::Call(Call::Fetch(_))));
        follow(inputs).unwrap().iter().filter(is_fetch).count()
    };
    let written = Input::Progress(Progress { written: START + 1, ..Progress::default() });
    assert_eq!(fetches(vec![fetched("a", 4 << 20, 0)]), 1);
    assert_eq!(fetches(vec![fetched("a", (4 << 20) + 1, 0)]), 0);
    assert_eq!(fetches(vec![fetched("a", (4 << 20) + 1, 0), written]), 1);
}

#[test]
fn offsets_are_handed_over_in_lots_and_an_empty_one_follows_once() {
    let (queue, offset) = (QueueKey { topic: TopicId(1), queue: 0 }, QueueOffset(1));
    let offsets = vec![SlaveOffset { group: "G".into(), id: None, resets: 0, queue, offset }; 5000];
    let answers = [(); 3].map(|()| Input::Reply(Reply::OffsetsTaken(Vec::new())));
    let inputs = [Input::Offsets(offsets)].into_iter().chain(answers);
    let effects = follow(inputs.chain([Input::Offsets(Vec::new())])).unwrap();
    let lots = effects.iter().filter_map(|effect| match effect {
        Effect::Network(Network::Call(Call::SendOffsets(lot))) => Some(lot.len()),
        _ => None,
    });
    assert_eq!(Vec::from_iter(lots), [4096, 904, 0]);
}
