//! Sends dead letters again, or discards them, after saying how many.

use maud::html;

use super::dead_letters::selection;
use super::tabs;
use crate::client::admin::Disposal;
use crate::console::address::{Address, Fields};
use crate::console::failure::Failure;
use crate::console::html::parts::{Tone, banner, card};
use crate::console::html::{Page, forms};
use crate::console::visit::{Done, GroupName, Visit};
use crate::display::format::counted;
use crate::message::Timestamp;

fn how(given: &Fields) -> Result<Disposal, Failure> {
    match given.get("how") {
        Some("resend") => Ok(Disposal::Resend),
        Some("discard") => Ok(Disposal::Discard),
        _ => Err(Failure::invalid("dead letters can be sent again or discarded")),
    }
}

pub async fn preview(visit: Visit, GroupName(name): GroupName) -> Result<Page, Failure> {
    let (how, selection) = (how(visit.query())?, selection(visit.query())?);
    let cluster = visit.fresh_cluster().await?;
    let mut letters = cluster.dead_letters_to_change(&name, selection).await?;
    let (count, until) = (letters.count_selection().await?, letters.last_died_at + 1);
    if count == 0 {
        return Err(Failure::invalid(
            "there are no such dead letters; somebody may have dealt with them",
        ));
    }
    let (letters, to) = (counted(count, "dead letter"), Address::group(&name).at("dispose"));
    let fields = forms::hidden(&visit.here().with("until", until).query);
    let body = match how {
        Disposal::Resend => {
            let words = format!(
                "This will send {letters} to {name} alone, with a fresh count of attempts."
            );
            card(
                "Send again",
                forms::change(to, html! { (fields) (banner(Tone::Plain, words)) }, "Send again"),
            )
        }
        Disposal::Discard => {
            let loss = format!("discard {letters} of {name}, never to be consumed");
            card("Discard", forms::destroy(to, fields, loss, &name, "Discard"))
        }
    };
    Ok(Page { refresh: None, ..tabs::of_group(&visit, &name, "Dead letters", body) })
}

pub async fn carry_out(
    visit: Visit,
    GroupName(name): GroupName,
    form: Fields,
) -> Result<Done, Failure> {
    let (how, mut selection, until) = (how(&form)?, selection(&form)?, form.number("until")?);
    if how == Disposal::Discard {
        form.confirm(&name)?;
    }
    let cluster = visit.fresh_cluster().await?;
    let mut letters = cluster.dead_letters_to_change(&name, selection.clone()).await?;
    // Letters that have died since the preview are left.
    if let Some(until) = until.map(Timestamp).filter(|it| *it <= letters.last_died_at) {
        selection.until = Some(selection.until.unwrap_or(until).min(until));
        letters = cluster.dead_letters_to_change(&name, selection).await?;
    }
    letters.count_selection().await?;
    let mut done = 0;
    let outcome = letters.dispose(how, &mut done, || false).await;
    let text = match (how, counted(done, "dead letter")) {
        (Disposal::Resend, letters) => format!("Sent {letters} to {name} again"),
        (Disposal::Discard, letters) => format!("Discarded {letters} of {name}"),
    };
    outcome.map_err(|error| error.reworded(format_args!("{error}. {text} before that")))?;
    Ok(Done(text + ".", Address::group(&name).at("dead-letters")))
}
