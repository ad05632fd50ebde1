//! The pages of one topic, and of one group.

use maud::{Markup, html};

use crate::console::address::Address;
use crate::console::html::parts::tabbed;
use crate::console::html::{Page, Section};
use crate::console::visit::Visit;

/// A tab's words, its page below the topic or the group, and whether it is for a change.
type Tab = (&'static str, &'static str, bool);

const OF_TOPIC: [Tab; 7] = [
    ("Queues", "", false),
    ("Messages", "messages", false),
    ("Producers", "producers", false),
    ("Timers", "timers", false),
    ("Transactions", "transactions", false),
    ("Send", "send", true),
    ("Settings", "settings", true),
];
const OF_GROUP: [Tab; 4] = [
    ("Lag", "", false),
    ("Dead letters", "dead-letters", false),
    ("Reset", "reset", true),
    ("Settings", "settings", true),
];

pub fn of_topic(visit: &Visit, name: &str, tab: &str, body: Markup) -> Page {
    let head =
        tabbed(("/topics", "Topics"), name, &links(visit, &OF_TOPIC, Address::topic(name)), tab);
    page(Section::Topics, &OF_TOPIC, (name, tab), html! { (head) (body) })
}

pub fn of_group(visit: &Visit, name: &str, tab: &str, body: Markup) -> Page {
    let head =
        tabbed(("/groups", "Groups"), name, &links(visit, &OF_GROUP, Address::group(name)), tab);
    page(Section::Groups, &OF_GROUP, (name, tab), html! { (head) (body) })
}

fn links(visit: &Visit, tabs: &[Tab], base: Address) -> Vec<(&'static str, Address)> {
    let offered = tabs.iter().filter(|(.., is_change)| visit.may_change || !is_change);
    let address = |page: &str| if page.is_empty() { base.clone() } else { base.clone().at(page) };
    offered.map(|(words, page, _)| (*words, address(page))).collect()
}

fn page(section: Section, tabs: &[Tab], (name, tab): (&str, &str), body: Markup) -> Page {
    let is_change = tabs.iter().any(|it| it.0 == tab && it.2);
    (if is_change { Page::still } else { Page::live })(section, format!("{name} · {tab}"), body)
}
