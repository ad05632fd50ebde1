//! What each request needs. A code that is not listed is for accounts with `admin = true` alone.
//!
//! Each name is read just as the request's handler reads it, so what is checked is what is served.

use std::net::SocketAddr;

use super::Right::{Admin, Any, Publish, Subscribe};
use super::{Account, Right};
use crate::message::names::TOOLS_GROUP;
use crate::message::names::attribute::{READ_LIMIT, SEND_LIMIT};
use crate::protocol::bodies::{AssignmentQuery, GroupConfig, Heartbeat, LockRequest, ModeSetting};
use crate::protocol::handle::AckBatch;
use crate::protocol::signature::ACCESS_KEY;
use crate::protocol::{Command, Refusal, RequestCode as Code, pull_flag};

const REPLY_TOPIC_SUFFIX: &[u8] = b"_REPLY_TOPIC";
/// The broker serves no longer JSON body.
const MAX_JSON_BYTES: usize = 2 << 20;

type Verdict = Result<(), Refusal>;

pub fn at_broker(account: &Account, request: &Command) -> Verdict {
    if account.is_admin {
        return Ok(());
    }
    let name = |field| request.field(field).unwrap_or_default();
    let topic = |right: Right| account.check_topic(right, name("topic"));
    let group = |right: Right, field| account.check_group(right, name(field));
    let is_tools = || name("consumerGroup") == TOOLS_GROUP.as_bytes();
    match request.code() {
        Code::SEND | Code::SEND_COMPACT | Code::SEND_BATCH => {
            account.check_topic(Publish, sent_to(request)?)
        }
        Code::SEND_REPLY | Code::SEND_REPLY_COMPACT => match sent_to(request)? {
            topic if topic.ends_with(REPLY_TOPIC_SUFFIX) => account.check_topic(Publish, topic),
            _ => Err(account.denial(format_args!("may send replies only to a reply topic"))),
        },
        // The tools' group has no members, so reading under its name disturbs nobody.
        Code::PULL if is_tools() && !may_commit(request) => topic(Subscribe),
        Code::QUERY_OFFSET if is_tools() => topic(Any),
        Code::PULL
        | Code::LITE_PULL
        | Code::QUERY_OFFSET
        | Code::COMMIT_OFFSET
        | Code::POP
        | Code::ACK
        | Code::CHANGE_INVISIBLE_TIME
        | Code::PEEK
        | Code::NOTIFICATION
        | Code::POLLING_INFO => topic(Subscribe).and_then(|()| group(Subscribe, "consumerGroup")),
        Code::QUERY_MESSAGE | Code::LIST_DEFERRED => topic(Subscribe),
        Code::SEARCH_OFFSET
        | Code::MAX_OFFSET
        | Code::MIN_OFFSET
        | Code::EARLIEST_STORE_TIME
        | Code::TOPIC_STATS
        | Code::TOPIC_CONFIG => topic(Any),
        Code::LIST_MEMBERS | Code::CONSUMER_CONNECTIONS => group(Subscribe, "consumerGroup"),
        Code::CONSUME_STATS => {
            let topics = ["topicList", "topic"].map(name);
            let topics = topics.iter().flat_map(|list| list.split(|&byte| byte == b';'));
            topics.filter(|it| !it.is_empty()).try_for_each(|it| account.check_topic(Any, it))?;
            group(Subscribe, "consumerGroup")
        }
        Code::GROUP_CONFIG | Code::TOPICS_OF_GROUP | Code::SUBSCRIPTION => {
            group(Subscribe, "group")
        }
        Code::TIME_SPANS => topic(Subscribe).and_then(|()| group(Subscribe, "group")),
        Code::HEARTBEAT
        | Code::LOCK_QUEUES
        | Code::UNLOCK_QUEUES
        | Code::PUT_GROUP
        | Code::ASSIGNMENT
        | Code::SET_MODE
        | Code::ACK_BATCH => by_body(account, request),
        // These requests touch only the connection's own memberships, or nothing.
        Code::UNREGISTER_CLIENT | Code::CHECK_SUBSCRIPTION => Ok(()),
        code if code.is_for_lite_topics() => Ok(()),

        // These requests name a message by its offset, so its topic is checked once it is found.
        Code::VIEW_MESSAGE | Code::END_TRANSACTION => Ok(()),
        Code::RECALL => topic(Publish),
        Code::SEND_BACK | Code::LOG_DEAD_LETTERS => group(Subscribe, "group"),
        Code::CONSUME_DIRECTLY => group(Admin, "consumerGroup"),

        Code::PUT_TOPIC
            if memchr::memmem::find(name("attributes"), SEND_LIMIT.as_bytes()).is_some() =>
        {
            Err(limit_is_for_admins(account))
        }
        Code::PUT_TOPIC | Code::DELETE_TOPIC | Code::GROUPS_OF_TOPIC | Code::CANCEL_DEFERRED => {
            topic(Admin)
        }
        Code::DELETE_GROUP => group(Admin, "groupName"),
        Code::RUNNING_INFO => group(Admin, "consumerGroup"),
        Code::MEMBER_OFFSETS => group(Admin, "group"),
        Code::RESET_OFFSETS => group(Admin, "group").and_then(|()| topic(Subscribe)),
        Code::CLONE_OFFSETS => {
            group(Admin, "destGroup").and_then(|()| group(Subscribe, "srcGroup"))
        }
        code => Err(only_for_admins(account, code)),
    }
}

pub fn at_name_server(account: &Account, request: &Command) -> Verdict {
    match request.code() {
        _ if account.is_admin => Ok(()),
        // Clients ask for routes that they never use, such as the template's.
        Code::ROUTE | Code::CLUSTER_INFO => Ok(()),
        Code::DELETE_ROUTE => {
            account.check_topic(Admin, request.field("topic").unwrap_or_default())
        }
        code => Err(only_for_admins(account, code)),
    }
}

pub fn at_controller(account: &Account, request: &Command) -> Verdict {
    account.is_admin.then_some(()).ok_or_else(|| only_for_admins(account, request.code()))
}

fn may_commit(pull: &Command) -> bool {
    !pull.int::<i32>("sysFlag").is_ok_and(|flags| flags & pull_flag::COMMIT == 0)
}

fn sent_to<'a>(request: &Command<'a>) -> Result<&'a [u8], Refusal> {
    match (request.field("b"), request.field("topic")) {
        (Some(compact), Some(long)) if compact != long => {
            Err(Refusal::invalid("the send names two topics"))
        }
        (compact, long) => compact.or(long).ok_or_else(|| Refusal::missing("topic")),
    }
}

fn by_body(account: &Account, request: &Command) -> Verdict {
    if request.body.len() > MAX_JSON_BYTES {
        return Err(Refusal::invalid("a request that is not a send has a limit of 2 MiB"));
    }
    match request.code() {
        Code::HEARTBEAT => {
            let heartbeat: Heartbeat = request.json_body("a heartbeat")?;
            heartbeat.consumer_data_set.iter().try_for_each(|it| {
                consumes(
                    account,
                    &it.group_name,
                    it.subscription_data_set.iter().map(|it| &it.topic),
                )
            })
        }
        Code::PUT_GROUP => {
            let config: GroupConfig = request.json_body("a group's settings")?;
            if config.attributes.keys().any(|key| key.ends_with(READ_LIMIT)) {
                return Err(limit_is_for_admins(account));
            }
            account.check_group(Admin, config.group_name.as_bytes())
        }
        Code::ASSIGNMENT => {
            let query: AssignmentQuery = request.json_body("a query for an assignment")?;
            consumes(account, &query.consumer_group, [&query.topic].into_iter())
        }
        Code::SET_MODE => {
            let ModeSetting { consumer_group, topic, .. } = request.json_body("a consume mode")?;
            account.check_group(Admin, consumer_group.as_bytes())?;
            account.check_topic(Subscribe, topic.as_bytes())
        }
        Code::ACK_BATCH => {
            let batch: AckBatch = request.json_body("a batch of acks")?;
            batch
                .acks
                .iter()
                .try_for_each(|it| consumes(account, &it.group, [&it.topic].into_iter()))
        }
        _ => {
            let locks: LockRequest = request.json_body("a lock request")?;
            consumes(account, &locks.consumer_group, locks.mq_set.iter().map(|it| &it.topic))
        }
    }
}

fn consumes<'a>(
    account: &Account,
    group: &str,
    mut topics: impl Iterator<Item = &'a String>,
) -> Verdict {
    account.check_group(Subscribe, group.as_bytes())?;
    topics.try_for_each(|topic| account.check_topic(Subscribe, topic.as_bytes()))
}

/// Otherwise a team could lift the limits that it is under.
fn limit_is_for_admins(account: &Account) -> Refusal {
    account.denial(format_args!("needs admin = true to change a limit"))
}

fn only_for_admins(account: &Account, code: Code) -> Refusal {
    account.denial(format_args!("needs admin = true for request {}", code.0))
}

/// Names the sender of a request that has passed the gate, for the log. Unless its key `is_checked`,
/// only its address counts.
pub fn asker(request: &Command, from: SocketAddr, is_checked: bool) -> String {
    match request.text(ACCESS_KEY).ok().filter(|_| is_checked) {
        Some(account) => format!("the account {account} at {from}"),
        None => from.to_string(),
    }
}
