//! What failed, and what still waits?

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::dead_letters::WHAT_THEY_ARE;
use crate::console::address::Address;
use crate::console::failure::Failure;
use crate::console::html::listing::Listing;
use crate::console::html::parts::*;
use crate::console::html::{Page, Section, trouble};
use crate::console::visit::Visit;

pub async fn show(visit: Visit) -> Result<Page, Failure> {
    visit.watcher.survey().await?.check_is_admin()?;
    let (census, deferred) = tokio::join!(visit.watcher.census(), visit.watcher.deferred());
    let census = census?;
    let groups = census.groups.all.iter().map(|it| &it.summary).filter(|it| it.dead_letters > 0);
    let letters = Listing::new(visit.here(), "", groups)
        .column("Group", |it| link(Address::group(&it.name).at("dead-letters"), &it.name))
        .column("Topics?", |it| some_of(it.topics.iter().map(String::as_str), Address::topic))
        .counts(">Dead letters", |it| Some(it.dead_letters))
        .render(empty("No group has dead letters.", WHAT_THEY_ARE));
    let mut lacking = census.groups.gaps.clone();
    deferred.iter().for_each(|it| lacking.add(&it.gaps));
    let body = html! {
        (heading("Failures", "What groups have given up on, and what waits outside any queue", html! {}))
        (gaps(&lacking))
        (card_with("Dead letters", html! { small { "As of " (clock(census.at)) } }, letters))
        @match &deferred {
            Ok(counts) => .columns {
                @let as_of = html! { small { "As of " (clock(counts.at)) } };
                @let timers = by_topic(&visit, "timers", &counts.timers, NO_TIMERS);
                @let halves = by_topic(&visit, "transactions", &counts.transactions, NO_TRANSACTIONS);
                (card_with("Pending timers", as_of.clone(), timers))
                (card_with("Undecided transactions", as_of, halves))
            },
            Err(failure) => (card("Pending timers and undecided transactions", trouble(failure))),
        }
    };
    Ok(Page::live(Section::Failures, "Failures", body))
}

pub const NO_TIMERS: [&str; 2] =
    ["No timer is pending.", "Delayed messages and retries wait here until they are due."];
pub const NO_TRANSACTIONS: [&str; 2] = [
    "No transaction is undecided.",
    "A half message waits here until its producer commits or rolls back.",
];

fn by_topic(visit: &Visit, page: &str, counts: &BTreeMap<String, u64>, none: [&str; 2]) -> Markup {
    Listing::new(visit.here(), &format!("{page}_"), counts)
        .column("Topic", |(topic, _)| link(Address::topic(topic).at(page), topic))
        .counts(">Messages", |(_, count)| Some(**count))
        .render(empty(none[0], none[1]))
}
