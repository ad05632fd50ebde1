//! Creates, changes and deletes topics.

use std::collections::BTreeSet;

use maud::{Markup, html};

use super::tabs;
use crate::client::admin::{ACCESSES, Cluster, NewTopic, TYPES, TopicChange, TopicShare};
use crate::console::address::{Address, Fields};
use crate::console::failure::Failure;
use crate::console::html::parts::{card, heading};
use crate::console::html::{Page, Section, forms};
use crate::console::visit::{Done, TopicName, Visit};
use crate::display::format::counted;
use crate::message::names;
use crate::store::catalog::{MAX_QUEUES, Retention};

const QUEUES_HINT: &str = "A group can keep as many members busy as there are queues.";

fn queues(form: &Fields) -> Result<Option<u32>, Failure> {
    let count = |text: &str| text.parse().ok().filter(|it| (1..=MAX_QUEUES).contains(it));
    form.read("queues", |it| count(it).ok_or(format!("write a number from 1 to {MAX_QUEUES}")))
}

const TYPE_LABEL: &str = "Messages that gRPC clients may send";

fn kind(form: &Fields) -> Result<Option<&'static str>, Failure> {
    form.read("type", |word| {
        TYPES.into_iter().find(|it| *it == word).ok_or("choose one of the list")
    })
}

/// Blank fields leave these as they are.
fn share_fields(retention: &str, send_limit: &str) -> Markup {
    let hint =
        "Write a time such as 90d, forever, or default. Longer than the log's needs an archive.";
    html! {
        (forms::input("Retention", "retention", "", &format!("It is {retention}. {hint}")))
        (forms::limit("Send limit on each broker", Some(send_limit)))
    }
}

fn share(form: &Fields) -> Result<TopicShare, Failure> {
    let retention = form.read("retention", Retention::parse_or_default)?;
    Ok(TopicShare { retention, send_limit: form.limit()? })
}

/// Nothing, unless the name servers know several clusters.
pub fn cluster_field(cluster: &Cluster) -> Markup {
    let names = BTreeSet::from_iter(
        cluster.brokers.iter().map(|it| (it.cluster.clone(), it.cluster.clone())),
    );
    html! { @if names.len() > 1 { (forms::select("Cluster", "cluster", "", names)) } }
}

pub async fn new(visit: Visit) -> Result<Page, Failure> {
    let fields = html! {
        (forms::input("Name", "name", "", "Letters, digits and the signs % | _ -"))
        (forms::input("Queues on each broker", "queues", "4", QUEUES_HINT))
        (forms::select(TYPE_LABEL, "type", "", forms::options("As elsewhere, or else any", TYPES)))
        (share_fields("default", "none"))
        (cluster_field(&visit.cluster().await?))
    };
    let body = html! {
        (heading("New topic", "It is created on every broker that lacks it.", html! {}))
        section.card { (forms::change(visit.here(), fields, "Create the topic")) }
    };
    Ok(Page::still(Section::Topics, "New topic", body))
}

pub async fn create(visit: Visit, form: Fields) -> Result<Done, Failure> {
    let name = names::topic(form.raw("name").trim().as_bytes())?;
    let new = NewTopic {
        attributes: &share(&form)?.edits(),
        queues: queues(&form)?,
        kind: kind(&form)?,
        cluster: form.get("cluster"),
        broker: None,
    };
    let created = visit.fresh_cluster().await?.create_topic(name, new).await?;
    if created.brokers.is_empty() {
        return Err(Failure::invalid(format!("the topic {name} exists already")));
    }
    let (queues, brokers) = (counted(created.queues.into(), "queue"), created.brokers.join(", "));
    Ok(Done(format!("Created {name} with {queues} on {brokers}."), Address::topic(name)))
}

pub async fn settings(visit: Visit, TopicName(name): TopicName) -> Result<Page, Failure> {
    let cluster = visit.fresh_cluster().await?;
    let topic = cluster.topic(&name).await?;
    cluster.masters_of(&topic.route)?;
    let counts = Vec::from_iter(
        topic.route.brokers.iter().map(|it| format!("{} on {}", it.read_queues, it.name)),
    );
    let hint = format!("It has {}. A change moves keys to other queues.", counts.join(", "));
    let unchanged = format!("Leave it {}", topic.access());
    let accesses = forms::options(&unchanged, ACCESSES.map(|(words, _)| words));
    let traits = cluster.topic_traits(&name, &topic.route).await?;
    let kind = format!("Leave it {}", traits.kind);
    let fields = html! {
        (forms::input("Queues on each broker", "queues", "", &hint))
        (forms::select(TYPE_LABEL, "type", "", forms::options(&kind, TYPES)))
        (forms::select("What clients may do", "access", "", accesses))
        (share_fields(&traits.retention, &traits.send_limit))
        (forms::input(&format!("To take queues away or shorten its retention, type {name}"), "confirm", "", "Other changes need no name."))
    };
    let loss = format!(
        "delete {name}, its {} and its groups' offsets",
        counted(topic.messages(), "message")
    );
    let delete = forms::destroy(
        Address::topic(&name).at("delete"),
        html! {},
        loss,
        &name,
        "Delete the topic",
    );
    let change = forms::change(visit.here(), fields, "Save");
    let body = html! { .columns { (card("Change", change)) (card("Delete", delete)) } };
    Ok(tabs::of_topic(&visit, &name, "Settings", body))
}

pub async fn update(
    visit: Visit,
    TopicName(name): TopicName,
    form: Fields,
) -> Result<Done, Failure> {
    let perm = |words: &str| {
        ACCESSES.iter().find(|it| it.0 == words).map(|it| it.1).ok_or("choose one of the list")
    };
    let share = share(&form)?;
    let change = TopicChange {
        attributes: &share.edits(),
        queues: queues(&form)?,
        perm: form.read("access", perm)?,
        kind: kind(&form)?,
    };
    if change == TopicChange::default() {
        return Err(Failure::invalid("fill in what is to change"));
    }
    let cluster = visit.fresh_cluster().await?;
    let topic = cluster.topic(&name).await?;
    let masters = cluster.masters_of(&topic.route)?;
    if let Some(loss) = cluster.loss_by(&topic, change.queues, share.retention).await? {
        form.confirm(&name)
            .map_err(|it| Failure::invalid(format!("this will {loss}, so {}", it.cause)))?;
    }
    cluster.update_topic(&name, &masters, change).await?;
    Ok(Done(
        format!("Updated {name} on {}.", counted(masters.len() as u64, "broker")),
        Address::topic(&name),
    ))
}

pub async fn delete(
    visit: Visit,
    TopicName(name): TopicName,
    form: Fields,
) -> Result<Done, Failure> {
    form.confirm(&name)?;
    let cluster = visit.fresh_cluster().await?;
    let topic = cluster.topic(&name).await?;
    cluster.delete_topic(&name, &cluster.masters_of(&topic.route)?).await?;
    Ok(Done(
        format!("Deleted {name} and its {}.", counted(topic.messages(), "message")),
        Address::of(&["topics"]),
    ))
}
