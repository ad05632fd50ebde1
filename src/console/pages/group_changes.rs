//! Creates, changes and deletes groups.

use maud::{Markup, html};

use super::tabs;
use super::topic_changes::cluster_field;
use crate::client::admin::GroupSettings;
use crate::console::address::{Address, Fields};
use crate::console::failure::Failure;
use crate::console::html::parts::{Tone, banner, card, empty, heading, sentence};
use crate::console::html::{Page, Section, forms};
use crate::console::visit::{Done, GroupName, Visit};
use crate::message::names;
use crate::protocol::retry_policy::Backoff;

fn fields(settings: &GroupSettings) -> Markup {
    let hint =
        "After so many, a message is a dead letter. A client that has its own limit sends that.";
    let backoff = format!(
        "A gRPC push consumer now waits {}. For others, write times such as 1s 30s 5m.",
        settings.backoff.text()
    );
    html! {
        (forms::input("Retries", "retries", &settings.max_retries.to_string(), hint))
        (forms::input("Back-off", "backoff", "", &backoff))
        (forms::limit("Read limit on each broker", settings.read_limit.as_ref()))
        (forms::check("FIFO: gRPC consumers get each message group in order", "fifo", settings.is_fifo))
        (forms::check("Its members may consume", "consume", settings.may_consume))
        (forms::check("Its members may broadcast", "broadcast", settings.may_broadcast))
    }
}

/// What the form makes of a group's settings.
fn read(form: &Fields) -> Result<impl Fn(GroupSettings) -> GroupSettings, Failure> {
    let how = "write a whole number, from 0 up";
    let retries = form.read("retries", |it| it.parse().ok().filter(|it| *it >= 0).ok_or(how))?;
    let max_retries = retries.ok_or_else(|| Failure::invalid("give the number of retries"))?;
    let backoff = form.read("backoff", Backoff::parse)?;
    let limit = form.limit()?;
    Ok(move |old: GroupSettings| GroupSettings {
        read_limit: limit.map_or(old.read_limit, |it| it.map(String::from)),
        may_consume: form.get("consume").is_some(),
        may_broadcast: form.get("broadcast").is_some(),
        max_retries,
        is_fifo: form.get("fifo").is_some(),
        backoff: backoff.clone().unwrap_or(old.backoff),
    })
}

pub async fn new(visit: Visit) -> Result<Page, Failure> {
    let fields = html! {
        (forms::input("Name", "name", "", "Letters, digits and the signs % | _ -"))
        (fields(&GroupSettings::default()))
        (cluster_field(&visit.cluster().await?))
    };
    let body = html! {
        (heading("New group", "It is created on every broker that lacks it.", html! {}))
        section.card { (forms::change(visit.here(), fields, "Create the group")) }
    };
    Ok(Page::still(Section::Groups, "New group", body))
}

pub async fn create(visit: Visit, form: Fields) -> Result<Done, Failure> {
    let name = names::group(form.raw("name").trim().as_bytes())?;
    let settings = read(&form)?(GroupSettings::default());
    match &visit.fresh_cluster().await?.create_group(name, form.get("cluster"), settings).await?[..]
    {
        [] => Err(Failure::invalid(format!("the group {name} exists already"))),
        brokers => {
            Ok(Done(format!("Created {name} on {}.", brokers.join(", ")), Address::group(name)))
        }
    }
}

pub async fn settings(visit: Visit, GroupName(name): GroupName) -> Result<Page, Failure> {
    let cluster = visit.fresh_cluster().await?;
    let all = cluster.group_settings(&name).await?;
    let (first, settings) = &all[0];
    let fields = html! {
        @if all.iter().any(|it| it.1 != *settings) {
            (banner(Tone::Warning, html! {
                "Its brokers differ. These are the settings on " (first) ", and saving gives them to all."
            }))
        }
        (fields(settings))
    };
    let delete = match cluster.plan_group_deletion(&name).await {
        Ok(plan) => {
            let loss = format!("delete {name} {}", plan.along());
            forms::destroy(
                Address::group(&name).at("delete"),
                html! {},
                loss,
                &name,
                "Delete the group",
            )
        }
        Err(error) => empty("It cannot be deleted now.", sentence(&error.to_string())),
    };
    let change = forms::change(visit.here(), fields, "Save");
    let body = html! { .columns { (card("Change", change)) (card("Delete", delete)) } };
    Ok(tabs::of_group(&visit, &name, "Settings", body))
}

pub async fn update(
    visit: Visit,
    GroupName(name): GroupName,
    form: Fields,
) -> Result<Done, Failure> {
    visit.fresh_cluster().await?.update_group(&name, read(&form)?).await?;
    Ok(Done(format!("Updated {name}."), visit.here()))
}

pub async fn delete(
    visit: Visit,
    GroupName(name): GroupName,
    form: Fields,
) -> Result<Done, Failure> {
    form.confirm(&name)?;
    let cluster = visit.fresh_cluster().await?;
    let plan = cluster.plan_group_deletion(&name).await?;
    let done = format!("Deleted {name} {}.", plan.along());
    cluster.delete_group(plan).await?;
    Ok(Done(done, Address::of(&["groups"])))
}
