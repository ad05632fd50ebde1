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
use crate::protocol::bodies::GroupConfig;

fn fields(settings: GroupSettings) -> Markup {
    let hint =
        "After so many, a message is a dead letter. A client that has its own limit sends that.";
    html! {
        (forms::input("Retries", "retries", &settings.max_retries.to_string(), hint))
        (forms::check("Its members may consume", "consume", settings.may_consume))
        (forms::check("Its members may broadcast", "broadcast", settings.may_broadcast))
    }
}

fn read(form: &Fields) -> Result<GroupSettings, Failure> {
    let how = "write a whole number, from 0 up";
    let retries = form.read("retries", |it| it.parse().ok().filter(|it| *it >= 0).ok_or(how))?;
    Ok(GroupSettings {
        may_consume: form.get("consume").is_some(),
        may_broadcast: form.get("broadcast").is_some(),
        max_retries: retries.ok_or_else(|| Failure::invalid("give the number of retries"))?,
    })
}

pub async fn new(visit: Visit) -> Result<Page, Failure> {
    let fields = html! {
        (forms::input("Name", "name", "", "Letters, digits and the signs % | _ -"))
        (fields((&GroupConfig::default()).into()))
        (cluster_field(&visit.cluster().await?))
    };
    let body = html! {
        (heading("New group", "It is created on every broker that lacks it.", html! {}))
        section.card { (forms::change(visit.here(), fields, "Create the group")) }
    };
    Ok(Page::still(Section::Groups, "New group", body))
}

pub async fn create(visit: Visit, form: Fields) -> Result<Done, Failure> {
    let (name, settings) = (names::group(form.raw("name").trim().as_bytes())?, read(&form)?);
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
        (fields(*settings))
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
