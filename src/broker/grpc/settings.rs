//! Reads a client's Settings, and answers with those that it is to follow.

use std::time::Duration;

use super::clients;
use super::context::Context;
use super::engine::Engine;
use super::errors::{Outcome, ensure, group_name, no_lite_topics, topic_name};
use crate::access::Right;
use crate::broker::api::ClientRole;
use crate::broker::features::filter::Filter;
use crate::broker::features::queues::MAX_RECORDS;
use crate::protocol::grpc::*;
use crate::protocol::retry_policy::{Backoff, ExponentialRetry, GroupRetryPolicy};
use crate::store::catalog::Group;

pub const TAG: &str = "TAG";
pub const LONGEST_WAIT: Duration = Duration::from_secs(20);
pub const MAX_INVISIBLE: Duration = Duration::from_secs(12 * 3600);
const MAX_TOPICS: usize = 1024;
/// Java's producer takes no other kind of back-off.
const SEND_BACKOFF: Backoff =
    Backoff::Exponential(ExponentialRetry { initial: 10, max: 1000, multiplier: 2 });
const SEND_ATTEMPTS: u32 = 3;

/// The kind and the expression of a filter that is sound.
pub fn filter<'a>(
    engine: &Engine,
    sent: &'a Option<FilterExpression>,
) -> Outcome<(&'static str, &'a str)> {
    let (kind, expression) = match sent {
        Some(sent) if sent.kind() == FilterType::Sql => (Filter::SQL, &*sent.expression),
        Some(sent) => (TAG, &*sent.expression),
        None => (TAG, "*"),
    };
    engine.check_filter(kind, expression)?;
    Ok((kind, expression))
}

pub async fn answer(context: &Context<'_>, mut settings: Settings) -> Outcome<Settings> {
    let check_count = |count| {
        ensure(
            count <= MAX_TOPICS,
            Code::BadRequest,
            format_args!("a client has a limit of {MAX_TOPICS} topics"),
        )
    };
    let (engine, kind) = (&context.front.engine, settings.client_type());
    let (role, policy) = match (&mut settings.publishing, &mut settings.subscription) {
        _ if matches!(kind, ClientType::LitePushConsumer | ClientType::LiteSimpleConsumer) => {
            return Err(no_lite_topics());
        }
        (Some(publishing), None) => {
            check_count(publishing.topics.len())?;
            let topics =
                publishing.topics.iter().map(|it| topic_name(&Some(it.clone())).map(String::from));
            let role = ClientRole::Producer(topics.collect::<Outcome<_>>()?);
            publishing.max_body_size = context.front.config().max_body_bytes as i32;
            publishing.validate_message_type = true;
            (role, retry_policy(SEND_ATTEMPTS, SEND_BACKOFF))
        }
        (None, Some(subscription)) => {
            let name = group_name(&subscription.group)?;
            context.check_group(name)?;
            check_count(subscription.subscriptions.len())?;
            let subscriptions = subscription.subscriptions.iter().map(|entry| {
                let topic = topic_name(&entry.topic)?;
                context.check_topic(Right::Subscribe, topic)?;
                Ok(clients::subscription(topic, filter(engine, &entry.expression)?))
            });
            let role = clients::consumer(
                name,
                kind == ClientType::PushConsumer,
                subscriptions.collect::<Outcome<_>>()?,
            );
            let group = engine.group_or_new(name).await?;
            subscription.fifo = Some(group.notes.orderly);
            subscription.receive_batch_size = Some(MAX_RECORDS as i32);
            subscription.long_polling_timeout = Some(LONGEST_WAIT.into());
            (role, retry_policy(group.attempts(), backoff(&group)))
        }
        _ => {
            return Err(Status::new(
                Code::BadRequest,
                "the Settings must be a producer's or a consumer's",
            ));
        }
    };
    clients::join(context, role).await?;
    if let Some(time) = settings.request_timeout.as_ref().and_then(Time::duration) {
        context.connection.hear(context.client_id, |_, client| client.request_timeout = time)?;
    }
    Ok(Settings { backoff_policy: Some(policy), metric: Some(Metric { on: false }), ..settings })
}

fn backoff(group: &Group) -> Backoff {
    let stored = group.notes.retry_policy.as_ref().and_then(|text| serde_json::from_str(text).ok());
    GroupRetryPolicy::into(stored.unwrap_or_default())
}

fn retry_policy(attempts: u32, backoff: Backoff) -> RetryPolicy {
    // A consumer whose delay is refused as too long would ask again for ever.
    let time = |millis| Time::from(Duration::from_millis(millis).min(MAX_INVISIBLE));
    let mut policy =
        RetryPolicy { max_attempts: attempts.try_into().unwrap_or(i32::MAX), ..Default::default() };
    match backoff {
        Backoff::Steps(steps) => {
            policy.customized_backoff =
                Some(CustomizedBackoff { next: steps.into_iter().map(time).collect() })
        }
        Backoff::Exponential(ExponentialRetry { initial, max, multiplier }) => {
            let (initial, max) = (Some(time(initial)), Some(time(max)));
            policy.exponential_backoff =
                Some(ExponentialBackoff { initial, max, multiplier: multiplier as f32 });
        }
    }
    policy
}
