//! ReceiveMessage: a POP of all this broker's queues of a topic.

use std::borrow::Cow;
use std::cell::Cell;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::call::{Delivering, Stage};
use super::cluster::Layout;
use super::connection::{Connection, USUAL_REQUEST_TIMEOUT};
use super::context::Context;
use super::engine::{Answered, GIVE_BACK, UnsentMessages};
use super::errors::{Outcome, ensure, group_name, topic_name};
use super::reply_writer::{self, ReplyWriter};
use super::{clients, leases, settings};
use crate::broker::api::*;
use crate::broker::features::queues::MAX_RECORDS;
use crate::message::record::Record;
use crate::message::tags_in;
use crate::protocol::grpc::*;
use crate::store::pop::AttemptId;

/// The other half of a connection's calls is left for acks.
const MAX_WAITING: usize = 1024;
const LEAST_WAIT: Duration = Duration::from_secs(5);
const LEAST_INVISIBLE: Duration = Duration::from_secs(10);
/// A wait ends this long before the call's deadline.
const MARGIN: Duration = Duration::from_millis(500);
/// How often a waiting receive looks for its topic, if that does not exist yet, and how often a
/// simple consumer's looks for messages on the topic's other masters.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// While unread replies fill the memory for them, a receive waits this long, so many times.
const PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSES: u32 = 50;

/// The whole reply to a receive. Messages that do not get as far as the socket become visible again.
pub struct ReceiveReply {
    pub code: Code,
    pub frames: Vec<u8>,
    pub stage: Stage,
}

/// Counts a receive among those that wait on its connection.
struct Waiting<'a>(&'a Cell<usize>);

impl<'a> Waiting<'a> {
    fn begin(Connection { waiting_receives: count, .. }: &'a Connection) -> Result<Self, Error> {
        if count.get() >= MAX_WAITING {
            return Err(Error::at_limit("waiting receives on one connection", MAX_WAITING));
        }
        count.set(count.get() + 1);
        Ok(Self(count))
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.set(self.0.get() - 1);
    }
}

pub async fn receive(
    context: &Context<'_>,
    request: ReceiveMessageRequest,
) -> Outcome<ReceiveReply> {
    let Context { front, connection, .. } = *context;
    let queue = request
        .message_queue
        .as_ref()
        .ok_or_else(|| Status::new(Code::IllegalTopic, "the receive names no queue"))?;
    let (topic, group) = (topic_name(&queue.topic)?, group_name(&request.group)?);
    context.check_consumes(group, topic)?;
    let (kind, expression) = settings::filter(&front.engine, &request.filter_expression)?;
    let (until, action) = (Instant::now() + wait(context, &request)?, action(&request)?);
    let _waiting = Waiting::begin(connection)?;
    if !front.engine.handles.destination.is_here()
        && let Some(master) = Box::pin(front.cluster.own_master()).await?
    {
        return Box::pin(receive_at(master, context, request.clone(), until)).await;
    }
    let is_ordered = front.engine.group_or_new(group).await?.notes.orderly;
    let client_id =
        clients::note_receive(context, group, topic, (kind, expression), request.auto_renew)
            .await?;

    let attempt = Some(request.attempt_id())
        .filter(|it| !it.is_empty())
        .map(|it| AttemptId::of(it.as_bytes()));
    let missed = attempt.map(|id| connection.leases.borrow_mut().end_attempt(id));
    // The queue's owner gives an ordered batch again by itself.
    for ack in missed.into_iter().flatten().filter(|_| !is_ordered) {
        front.engine.tell(&connection.peer, ack, Some(GIVE_BACK));
    }
    if request.auto_renew && !connection.leases.borrow().has_room() {
        return Err(Error::NoMemory("unacknowledged messages of this connection").into());
    }
    let filter = (Cow::from(kind), Cow::from(expression));
    let mut command = PopCommand {
        topic,
        group,
        queue: None,
        action,
        filter,
        max_wait: Duration::ZERO,
        is_ordered,
        attempt,
        drops_last_failure: false,
    };
    let Some((messages, mut unsent)) =
        wait_for_messages(context, &mut command, until, request.auto_renew).await?
    else {
        return Ok(ReceiveReply {
            code: Code::MessageNotFound,
            frames: reply_writer::no_message(),
            stage: Stage::Serving(None),
        });
    };
    let writer = ReplyWriter {
        config: front.engine.handles.config.clone(),
        handle: unsent.acks[0].handle,
        seal: Seal::of(topic, group),
        holder: request.auto_renew.then_some(connection.peer.id),
    };
    let (frames, count) = writer.write(messages, context).await;
    unsent.give_back_from(count);
    let lessee = request.auto_renew.then_some((client_id, attempt));
    Ok(ReceiveReply {
        code: Code::Ok,
        frames,
        stage: Stage::Delivering(Delivering { unsent, lessee }.into()),
    })
}

/// Passes a receive on to the master that has taken this node's place, and its replies back.
async fn receive_at(
    master: String,
    context: &Context<'_>,
    mut request: ReceiveMessageRequest,
    until: Instant,
) -> Outcome<ReceiveReply> {
    let (front, wait) = (context.front, until.saturating_duration_since(Instant::now()));
    request.long_polling_timeout = Some(wait.into());
    let call = (context.method, context.headers, wait.max(LEAST_WAIT) + MARGIN);
    let frames = front.cluster.call_master((&front.config().name, Some(&master)), call, &request);
    Ok(ReceiveReply { code: Code::Ok, frames: frames.await?, stage: Stage::Serving(None) })
}

fn action(request: &ReceiveMessageRequest) -> Outcome<PopAction> {
    ensure(
        request.batch_size > 0,
        Code::BadRequest,
        "a receive must ask for at least one message",
    )?;
    let asked = request.invisible_duration.as_ref().and_then(Time::duration);
    let invisible =
        match asked.filter(|time| (LEAST_INVISIBLE..=settings::MAX_INVISIBLE).contains(time)) {
            _ if request.auto_renew => leases::LEASE_TIME,
            Some(time) => time,
            None => {
                return Err(Status::new(
                    Code::IllegalInvisibleTime,
                    "the invisible time must be from 10 s to 12 h",
                ));
            }
        };
    Ok(PopAction::Take {
        max_records: MAX_RECORDS.min(request.batch_size as usize),
        invisible,
        from_first: false,
    })
}

/// Older clients name no wait, and give the call their wait and their request timeout.
fn wait(context: &Context, request: &ReceiveMessageRequest) -> Outcome<Duration> {
    let deadline = framing::timeout(&context.headers[Header::Timeout]).unwrap_or(Duration::MAX);
    ensure(
        deadline >= LEAST_WAIT,
        Code::IllegalPollingTime,
        "a receive needs a deadline of at least 5 s; raise the await duration",
    )?;
    let asked =
        request.long_polling_timeout.as_ref().map(|time| time.duration().unwrap_or_default());
    let asked = asked.unwrap_or_else(|| {
        let clients = context.connection.clients.borrow();
        deadline.saturating_sub(
            clients.get(context.client_id).map_or(USUAL_REQUEST_TIMEOUT, |it| it.request_timeout)
                / 2,
        )
    });
    Ok(asked.clamp(LEAST_WAIT, settings::LONGEST_WAIT).min(deadline - MARGIN))
}

/// A simple consumer asks one master at a time, so its wait ends as soon as another has messages.
async fn wait_for_messages(
    context: &Context<'_>,
    command: &mut PopCommand<'_>,
    until: Instant,
    is_push: bool,
) -> Outcome<Option<(Vec<PoppedMessage>, UnsentMessages)>> {
    let (front, peer) = (context.front, &context.connection.peer);
    let left = || until.saturating_duration_since(Instant::now());
    if front.engine.topic(command.topic).is_none()
        && !Box::pin(await_topic(context, command.topic, until)).await?
    {
        return Ok(None);
    }
    let others = if is_push { Vec::new() } else { other_masters(context, command.topic).await };
    let mut pauses_left = MAX_PAUSES;
    let mut slice = if others.is_empty() { Duration::MAX } else { Duration::ZERO };
    loop {
        command.max_wait = left().min(slice);
        match front.engine.pop(peer, command).await? {
            Answered(Answer::Popped(popped), Some(mut unsent)) => {
                let messages = with_wanted_tags(context, command, popped.messages, &mut unsent);
                if !messages.is_empty() {
                    return Ok(Some((messages, unsent)));
                }
            }
            Answered(Answer::Popped(popped), None) if popped.is_full => {
                return Err(Error::NoMemory("waiting receives").into());
            }
            Answered(Answer::Failed(Error::TooManyUnreadReplies), _) if pauses_left > 0 => {
                pauses_left -= 1;
                sleep(PAUSE).await;
            }
            // The client asks again at once, and that is passed on to the next master.
            _ if !front.engine.handles.destination.is_here() => return Ok(None),
            Answered(Answer::Failed(error), _) => return Err(error.into()),
            _ => {}
        }
        if left().is_zero()
            || (!others.is_empty()
                && Box::pin(front.cluster.routes.has_messages(&others, command)).await)
        {
            return Ok(None);
        }
        slice = slice.max(LOOK_EVERY);
    }
}

/// Waits for a topic that the first send is to create here. False if the time runs out.
async fn await_topic(context: &Context<'_>, topic: &str, until: Instant) -> Result<bool, Error> {
    let front = context.front;
    if !front.config().auto_create.topics {
        return Err(Error::NoTopic(topic.into(), ""));
    }
    while front.engine.topic(topic).is_none() && Instant::now() < until {
        sleep(LOOK_EVERY).await;
    }
    Ok(front.engine.topic(topic).is_some())
}

async fn other_masters(context: &Context<'_>, topic: &str) -> Vec<String> {
    let Ok(layout) = context.front.cluster.layout(topic).await else { return Vec::new() };
    let (Layout(shares), own) = (&*layout, &context.front.config().name);
    let others = shares
        .iter()
        .filter(|it| *it.name != **own && it.read_queues > 0 && it.endpoints.contains_key(&0));
    others.filter_map(|it| it.master.clone()).collect()
}

/// The index has only the hashes of tags, and unlike Remoting clients these do not look again.
fn with_wanted_tags(
    context: &Context,
    command: &PopCommand,
    messages: Vec<PoppedMessage>,
    unsent: &mut UnsentMessages,
) -> Vec<PoppedMessage> {
    let (kind, expression) = &command.filter;
    if kind != settings::TAG || matches!(expression.trim(), "" | "*") {
        return messages;
    }
    let is_wanted = |message: &PoppedMessage| {
        let tag = Record::stored(&message.record).property("TAGS").unwrap_or_default();
        tags_in(expression).any(|wanted| wanted.as_bytes() == tag)
    };
    let pairs = messages.into_iter().zip(std::mem::take(&mut unsent.acks));
    let (wanted, others): (Vec<_>, Vec<_>) = pairs.partition(|(message, _)| is_wanted(message));
    others
        .into_iter()
        .for_each(|(_, ack)| context.front.engine.tell(&context.connection.peer, ack, None));
    let messages;
    (messages, unsent.acks) = wanted.into_iter().unzip();
    messages
}
