//! Lists, adds, changes and removes accounts. A secret is typed in, and never shown.

use maud::{Markup, html};

use crate::access::{Grant, Profile, Resource, Secret, UserEdit};
use crate::client::admin::UserState;
use crate::console::address::{Address, Fields};
use crate::console::failure::Failure;
use crate::console::html::listing::{Listing, matcher, search};
use crate::console::html::parts::*;
use crate::console::html::{Page, Section, forms};
use crate::console::visit::{Done, Visit};
use crate::display::times;
use crate::message::Timestamp;

const SECRET_HINT: &str = "A long random text. Keep a copy: it is not shown again.";
const ADMIN_LABEL: &str = "It is an administrator, and may do everything";
const RIGHTS: [&str; 5] = ["publish", "subscribe", "publish,subscribe", "admin", "none"];

/// A name may have any sign, so it is no part of the path.
fn address(name: &str) -> Address {
    Address::of(&["account"]).with("name", name)
}

fn rights(profile: &Profile) -> Markup {
    let all = profile.rights();
    html! { @for right in &all { div { (text(right)) } } @if all.is_empty() { span.muted { "None yet" } } }
}

fn notes(UserState { listed, differs_on }: &UserState) -> Markup {
    let overlap = listed.profile.old_secret_until.filter(|until| *until > Timestamp::now());
    html! {
        @if listed.is_in_file { (badge(Tone::Plain, "in the rules file")) " " }
        @if listed.profile.is_disabled { (badge(Tone::Warning, "disabled")) " " }
        @if !differs_on.is_empty() { (badge(Tone::Warning, &format!("differs on {}", differs_on.join(", ")))) " " }
        @if let Some(until) = overlap { "Old secret until " (time(until)) }
    }
}

pub async fn list(visit: Visit) -> Result<Page, Failure> {
    let ((users, missing), is_wanted) =
        (visit.cluster().await?.users().await?, matcher(&visit.address));
    let name = |it: &UserState| {
        let name = &it.listed.profile.name;
        if visit.may_change && !it.listed.is_in_file {
            link(address(name), name)
        } else {
            text(name)
        }
    };
    let advice = prose(
        "Servers check accounts once they have `--access`, with the first administrator in that file.",
    );
    let table = Listing::new(
        visit.here(),
        "",
        users.into_values().filter(|it| is_wanted(&it.listed.profile.name)),
    )
    .column("Account", name)
    .column("Rights", |it| rights(&it.listed.profile))
    .column("Send limit?", |it| {
        it.listed.profile.send_limit.map_or_else(absent, |it| text(&it.to_string()))
    })
    .column("Notes?", notes)
    .render(empty("No account is listed.", advice));
    let add =
        html! { @if visit.may_change { (button(Address::of(&["new-account"]), "New account")) } };
    let body = html! {
        (heading("Accounts", "Who may do what?", add))
        (gaps(&missing))
        section.card { (search(&visit.address, "Find an account")) (table) }
    };
    Ok(Page::live(Section::Accounts, "Accounts", body))
}

pub async fn new(visit: Visit) -> Page {
    let fields = html! {
        (forms::input("Access key", "name", "", "The name that its clients sign with"))
        (forms::secret("Secret", SECRET_HINT))
        (forms::limit("Send limit on each broker", None::<&str>))
        (forms::check(ADMIN_LABEL, "admin", false))
    };
    let body = html! {
        (heading("New account", "It is added to every broker, and has no rights at first.", html! {}))
        section.card { (forms::change(visit.here(), fields, "Add the account")) }
    };
    Page::still(Section::Accounts, "New account", body)
}

pub async fn create(visit: Visit, form: Fields) -> Result<Done, Failure> {
    let name = form.get("name").ok_or_else(|| Failure::invalid("give an access key"))?;
    let mut edits = vec![UserEdit::Add(Secret(form.raw("secret").into()))];
    edits.extend(form.get("admin").map(|_| UserEdit::Admin(true)));
    edits.extend(form.limit()?.map(UserEdit::SendLimit));
    let brokers = visit.fresh_cluster().await?.edit_user(name, &edits).await?;
    Ok(Done(format!("Added {name} on {}.", brokers.join(", ")), address(name)))
}

pub async fn settings(visit: Visit) -> Result<Page, Failure> {
    let name = visit.query().raw("name");
    let state = visit.fresh_cluster().await?.user(name).await?;
    let (profile, to) = (&state.listed.profile, |action: &str| address(name).with("do", action));
    let choices = RIGHTS.map(|it| (it.into(), it.replace(',', " and ")));
    let revoke = ("revoke".into(), "take the grant back".into());
    let kinds = [Resource::Topic, Resource::Group].map(|it| (it.name().into(), it.name().into()));
    let grant = html! {
        div { (rights(profile)) }
        (forms::select("On the", "on", "", kinds))
        (forms::input("Name", "pattern", "", "A name, a prefix with *, or * for all"))
        (forms::select("Rights", "rights", "", choices.into_iter().chain([revoke])))
    };
    let update = html! {
        (forms::limit("Send limit on each broker", profile.send_limit))
        (forms::check(ADMIN_LABEL, "admin", profile.is_admin))
        (forms::check("It is disabled: its requests are denied", "disabled", profile.is_disabled))
    };
    let rotate = html! {
        (forms::secret("New secret", SECRET_HINT))
        (forms::input("Overlap", "overlap", "24h", "The old secret works for this long, so that clients can move."))
    };
    let loss = format!("remove {name}, and shut its clients out");
    let body = html! {
        (heading(name, "What may this account do?", notes(&state)))
        .columns {
            (card("Rights", forms::change(to("grant"), grant, "Set the rights")))
            (card("Settings", forms::change(to("update"), update, "Save")))
            (card("Secret", forms::change(to("rotate"), rotate, "Rotate the secret")))
            (card("Remove", forms::destroy(to("remove"), html! {}, loss, name, "Remove the account")))
        }
    };
    Ok(Page::still(Section::Accounts, name, body))
}

fn grant(form: &Fields) -> Result<UserEdit, Failure> {
    let on =
        if form.raw("on") == Resource::Group.name() { Resource::Group } else { Resource::Topic };
    let pattern = form.raw("pattern").trim().into();
    Ok(match form.raw("rights") {
        "revoke" => UserEdit::Revoke(on, pattern),
        rights => UserEdit::Grant(
            on,
            pattern,
            Grant::parse(on, &Vec::from_iter(rights.split(','))).map_err(Failure::invalid)?,
        ),
    })
}

pub async fn change(visit: Visit, form: Fields) -> Result<Done, Failure> {
    let (name, is_on) = (visit.query().raw("name"), |field| form.get(field).is_some());
    let mut next = address(name);
    let edits = match visit.query().raw("do") {
        "grant" => vec![grant(&form)?],
        "update" => {
            let switches = [UserEdit::Admin(is_on("admin")), UserEdit::Disable(is_on("disabled"))];
            switches.into_iter().chain(form.limit()?.map(UserEdit::SendLimit)).collect()
        }
        "rotate" => {
            let overlap = form
                .read("overlap", times::duration)?
                .ok_or_else(|| Failure::invalid("give the overlap, or 0s"))?;
            vec![UserEdit::Rotate(Secret(form.raw("secret").into()), overlap.as_millis() as u64)]
        }
        "remove" => {
            next = Address::of(&["accounts"]);
            form.confirm(name).map(|()| vec![UserEdit::Remove])?
        }
        _ => return Err(Failure::absent("the console has no such page")),
    };
    visit.fresh_cluster().await?.edit_user(name, &edits).await?;
    Ok(Done(format!("Changed {name}: {}.", UserEdit::describe(&edits)), next))
}
