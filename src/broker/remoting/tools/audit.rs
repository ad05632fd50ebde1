//! Says in the log who has changed a topic, a group or the broker's settings.

use crate::protocol::{Command, RequestCode as Code};
use crate::watch::logs::audit;

/// Settings that a tool sends are of any length.
const MAX_BODY_CHARS: usize = 1000;

/// For a request that has succeeded. Handlers that know more than the request tells log it themselves.
pub fn note(request: &Command, asker: impl FnOnce() -> String) {
    let field = |name| request.text(name).unwrap_or_default();
    let body = || {
        String::from_iter(String::from_utf8_lossy(request.body).trim().chars().take(MAX_BODY_CHARS))
    };
    let what = match request.code() {
        Code::PUT_TOPIC => {
            let names = ["readQueueNums", "writeQueueNums", "perm", "attributes"];
            let given = names.into_iter().filter(|it| !field(it).is_empty());
            let settings = Vec::from_iter(given.map(|name| format!("{name} {}", field(name))));
            format!("set the topic {} ({})", field("topic"), settings.join(", "))
        }
        Code::DELETE_TOPIC => format!("deleted the topic {}", field("topic")),
        Code::PUT_GROUP => format!("set a group to {}", body()),
        Code::DELETE_GROUP => format!("deleted the group {}", field("groupName")),
        Code::SET_BROKER_CONFIG => format!("set {}", body()),
        _ => return,
    };
    audit(format_args!("{what}"), &asker());
}
