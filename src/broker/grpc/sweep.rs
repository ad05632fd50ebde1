//! What time does to a thread's connections: leases are renewed, and clients that have fallen silent
//! lose theirs.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use tokio::task::yield_now;
use tokio::time::sleep;

use super::connection::{Connection, Pulse};
use super::front::Front;
use super::{clients, leases};
use crate::broker::api::Extension;
use crate::broker::features::groups::members::HEARTBEAT_TIMEOUT;
use crate::broker::inboxes::Responder;

const SWEEP_EVERY: Duration = Duration::from_secs(1);
/// Between so many connections, the thread's calls get their turn.
const CONNECTIONS_PER_TURN: usize = 256;
// In sweeps.
const PING_EVERY: u32 = 2;
const PONG_WITHIN: u32 = 10;
const IDLE_AFTER: u32 = 120;
/// A client that lives opens another Telemetry stream a second after one has ended.
const REOPENED_WITHIN: Duration = Duration::from_secs(3);
/// How long a shutdown waits for clients to read their last replies, and how often it looks.
const LAST_REPLIES: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(5);

pub async fn forever(front: Rc<Front>) {
    loop {
        if front.connections.borrow().is_empty() {
            front.connected.notified().await;
        }
        sleep(SWEEP_EVERY).await;
        let connections = Vec::from_iter(front.connections.borrow().values().cloned());
        for some in connections.chunks(CONNECTIONS_PER_TURN) {
            let now = Instant::now();
            some.iter().for_each(|connection| sweep(&front, connection, now));
            yield_now().await;
        }
        front.cluster.forget_unused();
    }
}

fn sweep(front: &Front, connection: &Connection, now: Instant) {
    let (peer, mut clients) = (&connection.peer, connection.clients.borrow_mut());
    let gone = clients.extract_if(|_, client| {
        client.heard_at + HEARTBEAT_TIMEOUT <= now
            || client.cut_off_at.is_some_and(|at| at.max(client.heard_at) + REOPENED_WITHIN <= now)
    });
    gone.for_each(|(id, client)| clients::remove(front, connection, &id, &client));

    let mut leases = connection.leases.borrow_mut();
    let term = Extension { invisible: leases::TERM, is_uncounted: false };
    leases.renew(now).into_iter().for_each(|ack| front.engine.tell(peer, ack, Some(term)));

    let is_holding = leases.len() > 0 || peer.unsent.load(Relaxed) > 0;
    let pulse = &mut connection.pulse.borrow_mut();
    pulse.since_call += 1;
    if !answers_pings(pulse, is_holding) {
        connection.close_unread();
    } else if pulse.since_call > IDLE_AFTER {
        connection.close.notify_one();
    }
}

/// A client that is frozen or cut off closes nothing, so one that holds messages or memory is pinged.
fn answers_pings(pulse: &mut Pulse, is_holding: bool) -> bool {
    pulse.since_ping += 1;
    if pulse.awaits_pong {
        pulse.awaits_pong =
            pulse.pings.poll_pong(&mut Context::from_waker(Waker::noop())).is_pending();
    }
    if is_holding && !pulse.awaits_pong && pulse.since_ping >= PING_EVERY {
        (pulse.awaits_pong, pulse.since_ping) =
            (pulse.pings.send_ping(h2::Ping::opaque()).is_ok(), 0);
    }
    !pulse.awaits_pong || pulse.since_ping < PONG_WITHIN
}

pub async fn await_last_replies(front: Rc<Front>, responder: Responder<()>) {
    let give_up_at = Instant::now() + LAST_REPLIES;
    loop {
        // The tasks that have their answers write them meanwhile.
        sleep(LOOK_EVERY).await;
        let is_done =
            front.connections.borrow().values().all(|it| it.peer.unsent.load(Relaxed) == 0);
        if is_done || give_up_at <= Instant::now() {
            break;
        }
    }
    _ = responder.send(());
}
