//! What time does to a thread's connections: leases are renewed, and clients that have fallen silent
//! or do not read lose what they hold.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::task::yield_now;
use tokio::time::sleep;

use super::call::Stage;
use super::connection::Connection;
use super::front::{Dispatcher, Front};
use super::{clients, leases};
use crate::broker::api::Extension;
use crate::broker::features::groups::members::HEARTBEAT_TIMEOUT;
use crate::broker::inboxes::Responder;
use crate::protocol::grpc::{Code, Method, Status};
use crate::protocol::http2::frame::{CANCEL, NO_ERROR, Violation};

/// Unread replies are looked at this often. Every fourth look is a sweep of everything else too.
const LOOK_EVERY: Duration = Duration::from_millis(250);
const LOOKS_PER_SWEEP: u32 = 4;
/// Between so many connections, the thread's calls get their turn.
const CONNECTIONS_PER_TURN: usize = 256;
// In sweeps, and so in seconds.
const PING_EVERY: u32 = 2;
const PATIENCE: u32 = 10;
const PATIENCE_WHILE_SHORT: u32 = 2;
const RESTS_AFTER: u32 = 3;
const IDLE_AFTER: u32 = 120;
/// A client that lives opens another Telemetry stream a second after one has ended.
const REOPENED_WITHIN: Duration = Duration::from_secs(3);
/// How long a shutdown waits for clients to read their last replies, and how often it looks.
const LAST_REPLIES: Duration = Duration::from_secs(2);
const LAST_LOOK_EVERY: Duration = Duration::from_millis(5);

const UNREAD: Violation = Violation(CANCEL, "it does not read what it is sent");

pub async fn forever(front: Rc<Front>) {
    for is_sweep in (0..LOOKS_PER_SWEEP).map(|look| look == 0).cycle() {
        if front.connections.borrow().is_empty() {
            front.connected.notified().await;
        }
        sleep(LOOK_EVERY).await;
        let connections = Vec::from_iter(front.connections.borrow().values().cloned());
        for some in connections.chunks(CONNECTIONS_PER_TURN) {
            let now = Instant::now();
            for connection in some.iter().filter(|it| !it.peer.is_closed()) {
                drop_unread(connection);
                if is_sweep {
                    renew(&front, connection, now);
                    end_half_sent(&front, connection);
                    take_pulse(connection);
                }
            }
            yield_now().await;
        }
        if is_sweep {
            front.cluster.forget_unused();
        }
    }
}

/// While memory is short, replies of which nothing has been read since the last look have to go.
fn drop_unread(Connection { peer, wire, pulse, .. }: &Connection) {
    if peer.unsent.load(Relaxed) == 0 {
        return;
    }
    let looks = if peer.budget.output.is_short() { 1 } else { PATIENCE * LOOKS_PER_SWEEP };
    let mut http2 = wire.http2();
    pulse.since_write.update(|count| count + u32::from(!http2.out.is_empty()));
    if pulse.since_write.get() > looks {
        return wire.close(UNREAD);
    }
    http2.stalled(looks).into_iter().for_each(|stream| http2.reset(stream, CANCEL));
    wire.wake();
}

fn renew(front: &Front, connection: &Connection, now: Instant) {
    let mut clients = connection.clients.borrow_mut();
    let gone = clients.extract_if(|_, client| {
        client.heard_at + HEARTBEAT_TIMEOUT <= now
            || client.cut_off_at.is_some_and(|at| at.max(client.heard_at) + REOPENED_WITHIN <= now)
    });
    gone.for_each(|(id, client)| clients::remove(front, connection, &id, &client));
    let term = Extension { invisible: leases::LEASE_TIME, is_uncounted: false };
    for ack in connection.leases.borrow_mut().renew(now) {
        front.engine.tell(&connection.peer, ack, Some(term));
    }
}

/// What has come of a request must keep doubling, so a trickle cannot hold memory for long.
fn end_half_sent(front: &Rc<Front>, connection: &Rc<Connection>) {
    let is_short = connection.peer.budget.input.is_short();
    let (patience, mut late) = (if is_short { PATIENCE_WHILE_SHORT } else { PATIENCE }, Vec::new());
    for (stream, stage) in connection.wire.http2().users() {
        if let Stage::Reading(reading) = stage
            && (reading.call.method != Method::Telemetry || !reading.bytes.is_empty())
        {
            reading.sweeps += 1;
            late.extend((reading.sweeps > patience).then_some((stream, reading.call.method)));
        }
    }
    for (stream, method) in late {
        let (dispatcher, why) = (
            Dispatcher { front: front.clone(), connection: connection.clone() },
            "the rest of the request has not come",
        );
        let status = Status::new(Code::RequestTimeout, why);
        match method {
            Method::Telemetry => super::telemetry::end(front, connection, stream, Err(status)),
            _ => dispatcher.refuse(stream, method, status),
        }
    }
}

/// A client that is frozen or cut off closes nothing, so one that holds messages is pinged.
fn take_pulse(connection @ Connection { wire, pulse, leases, .. }: &Connection) {
    let [since_call, since_ping] =
        [&pulse.since_call, &pulse.since_ping].map(|it| it.replace(it.get().saturating_add(1)));
    let awaits_pong = wire.http2().awaits_pong;
    if awaits_pong && since_ping >= PATIENCE {
        wire.close(UNREAD);
    } else if since_call >= IDLE_AFTER {
        wire.close(Violation(NO_ERROR, "it has been idle"));
    } else if !awaits_pong && since_ping >= PING_EVERY && leases.borrow().len() > 0 {
        pulse.since_ping.set(1);
        wire.http2().ping();
        wire.wake();
    } else if since_call >= RESTS_AFTER {
        connection.rest();
    }
}

/// Lets the last replies leave, and then says goodbye on every connection.
pub async fn finish(front: Rc<Front>, responder: Responder<()>) {
    let give_up_at = Instant::now() + LAST_REPLIES;
    loop {
        // The tasks that have their answers write them meanwhile.
        sleep(LAST_LOOK_EVERY).await;
        let is_done = front.connections.borrow().values().all(|it| it.peer.reply_bytes() == 0);
        if is_done || give_up_at <= Instant::now() {
            break;
        }
    }
    let farewell = Violation(NO_ERROR, "the broker is stopping");
    front.connections.borrow().values().for_each(|it| it.wire.close(farewell));
    while !front.connections.borrow().is_empty() && Instant::now() < give_up_at {
        sleep(LAST_LOOK_EVERY).await;
    }
    _ = responder.send(());
}
