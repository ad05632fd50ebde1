//! Sends a test message.

use maud::html;

use super::tabs;
use crate::client::Message;
use crate::console::address::{Address, Fields};
use crate::console::failure::Failure;
use crate::console::html::parts::card;
use crate::console::html::{Page, forms};
use crate::console::visit::{Done, TopicName, Visit};
use crate::display::times;
use crate::message::properties;

pub async fn form(visit: Visit, TopicName(name): TopicName) -> Result<Page, Failure> {
    let route = visit.cluster().await?.existing_route(&name).await?;
    let queues = forms::options("Any", route.writable());
    let fields = html! {
        label { span { "Body" } textarea name="body" rows="7" required spellcheck="false" {} }
        (forms::input("Tag", "tag", "", ""))
        (forms::input("Keys", "keys", "", "With spaces between them."))
        label {
            span { "Properties" }
            textarea name="properties" rows="2" spellcheck="false" {}
            small { "One to a line, as in region=eu." }
        }
        (forms::select("Queue", "queue", "", queues))
        (forms::input("Delay", "delay", "", "Such as 30s or 2h."))
    };
    let form = forms::change(visit.here(), fields, "Send");
    Ok(tabs::of_topic(&visit, &name, "Send", card("Send a message", form)))
}

pub async fn send(visit: Visit, TopicName(name): TopicName, form: Fields) -> Result<Done, Failure> {
    if form.raw("keys").len() + form.raw("properties").len() > properties::MAX_BYTES {
        return Err(Failure::invalid("the keys and properties have over 32 KiB together"));
    }
    // A browser sends each line end of a text area as CR LF, whatever was typed.
    let mut message = Message::new(&name, form.raw("body").replace("\r\n", "\n"));
    message = form.get("tag").into_iter().fold(message, Message::tag);
    message = form.raw("keys").split_whitespace().fold(message, Message::key);
    message = form.queue()?.into_iter().fold(message, Message::queue);
    for line in form.raw("properties").lines().filter(|it| !it.trim().is_empty()) {
        let lacks_sign =
            || Failure::invalid(format!("the property {line:?} has no = before its value"));
        let (name, value) = line.split_once('=').ok_or_else(lacks_sign)?;
        message = message.property(name.trim(), value.trim());
    }
    let delay = form.read("delay", times::duration)?.filter(|it| !it.is_zero());
    // A send would create a topic that has been deleted meanwhile.
    visit.fresh_cluster().await?.existing_route(&name).await?;
    let producer = visit.watcher.client.producer().retries(0).build();
    let receipt =
        producer.send(delay.into_iter().fold(message, Message::delay)).await.map_err(|error| {
            let doubt = if error.may_be_stored() { "; it may be stored all the same" } else { "" };
            error.reworded(format_args!("{error}{doubt}"))
        })?;
    let next = match delay {
        Some(_) => Address::topic(&name).at("timers"),
        None => Address::message(&name, receipt.queue(), receipt.offset()),
    };
    Ok(Done(format!("Sent the message {} to {name}.", receipt.id()), next))
}
