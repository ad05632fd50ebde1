//! Small pieces that many pages have.

use maud::{Markup, Render, html};

use crate::client::admin::{Brief, Gaps, Problem};
use crate::console::address::Address;
use crate::display::escape::{escape, escape_bytes};
use crate::display::format::{self, ABSENT};
use crate::display::times;
use crate::message::Timestamp;

/// A cell shows this many characters of what a client has chosen.
const CLIPPED: usize = 160;
/// A name of more bytes may be broken across lines.
const LONG: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Good,
    Warning,
    Bad,
    Plain,
}

impl Tone {
    fn class(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Warning => "warning",
            Self::Bad => "bad",
            Self::Plain => "plain",
        }
    }
}

pub fn badge(tone: Tone, words: &str) -> Markup {
    html! { span.badge.(tone.class()) { (words) } }
}

/// What a client or a peer has chosen, with its control characters spelled out.
pub fn text(text: &str) -> Markup {
    escape(text).render()
}

pub fn clipped(whole: &str) -> Markup {
    let end = whole.char_indices().nth(CLIPPED).map(|(at, _)| at);
    let start = text(&whole[..end.unwrap_or(whole.len())]);
    html! { span.long[whole.len() > LONG] { (start) @if end.is_some() { "…" } } }
}

/// Words that have commands in backticks.
pub fn prose(words: &str) -> Markup {
    html! {
        @for (at, part) in words.split('`').enumerate() {
            @if at % 2 == 1 { code { (text(part)) } } @else { (text(part)) }
        }
    }
}

/// Errors and causes begin in lower case, and often with a name, whose case must stay.
pub fn sentence(words: &str) -> Markup {
    const COMMON: [&str; 21] = [
        "a", "add", "an", "free", "give", "it", "its", "look", "no", "nothing", "only", "remove",
        "run", "see", "slave", "start", "the", "there", "they", "this", "too",
    ];
    // A broker may be called `a`.
    let is_common = words.split_once(' ').is_some_and(|(first, rest)| {
        COMMON.contains(&first)
            && !(first == "a" && (rest.starts_with("has ") || rest.starts_with("is ")))
    });
    let (first, rest) = words.split_at(usize::from(is_common));
    html! { (prose(&(first.to_ascii_uppercase() + rest))) @if !words.ends_with('.') { "." } }
}

pub fn absent() -> Markup {
    html! { span.muted { (ABSENT) } }
}

pub fn count(count: u64) -> Markup {
    html! { span.muted[count == 0] { (format::thousands(count)) } }
}

pub fn rate(rate: Option<f64>) -> Markup {
    let shown =
        |it: f64| if it < 9.95 && it > 0.0 { format!("{it:.1}") } else { format::grouped(it) };
    rate.map_or_else(absent, |it| html! { span.muted[it == 0.0] { (shown(it)) } })
}

pub fn span(seconds: Option<u64>) -> Markup {
    seconds.map_or_else(absent, |it| html! { span.muted[it == 0] { (times::span(it)) } })
}

pub fn nanos(nanos: f64) -> String {
    if nanos < 1000.0 { format!("{nanos:.0} ns") } else { format::micros(nanos / 1000.0) }
}

/// Today's times go without their date.
pub fn time(at: Timestamp) -> Markup {
    let (full, today) = (times::date(at), times::date(Timestamp::now()));
    let from = if full[..10] == today[..10] { 11 } else { 0 };
    html! { time datetime=(full) title=(full) { (full[from..full.len() - 1].replace('T', " ")) } }
}

/// As in `12:30:05`.
pub fn clock(at: Timestamp) -> String {
    times::date(at)[11..19].into()
}

pub fn link(address: Address, words: &str) -> Markup {
    html! { a.long[words.len() > LONG] href=(address) { (text(words)) } }
}

pub fn button(address: Address, words: &str) -> Markup {
    html! { a.button href=(address) { (words) } }
}

/// The first few names, as links.
pub fn some_of<'a>(
    names: impl ExactSizeIterator<Item = &'a str>,
    address: fn(&str) -> Address,
) -> Markup {
    const SHOWN: usize = 3;
    let more = names.len().saturating_sub(SHOWN);
    html! {
        @for (at, name) in names.take(SHOWN).enumerate() { @if at > 0 { ", " } (link(address(name), name)) }
        @if more > 0 { span.muted { " and " (more) " more" } }
    }
}

pub fn preview(message: &Brief) -> Markup {
    let Some(start) = &message.preview else { return html! { span.muted { "Compressed" } } };
    // The preview may end within a character.
    let is_text = str::from_utf8(start).err().is_none_or(|it| it.error_len().is_none());
    let words = String::from_utf8_lossy(start);
    let words = Vec::from_iter(words.split_whitespace()).join(" ");
    html! { code.preview { @if is_text { (text(&words)) } @else { (escape_bytes(&start[..start.len().min(48)])) } } }
}

pub fn heading(title: &str, question: &str, actions: Markup) -> Markup {
    html! { header.top { div { h1 { (title) } p { (question) } } .actions { (actions) } } }
}

/// The heading of a topic's or a group's pages, with a tab for each.
pub fn tabbed(list: (&str, &str), name: &str, tabs: &[(&str, Address)], current: &str) -> Markup {
    html! {
        header.top { div { a.parent href=(list.0) { (list.1) } h1 { (name) } } }
        nav.tabs aria-label=(name) {
            @for (words, address) in tabs {
                a href=(address) aria-current=[(*words == current).then_some("page")] { (words) }
            }
        }
    }
}

/// Links of which one is chosen.
pub fn choices<'a>(label: &str, all: impl IntoIterator<Item = (&'a str, Address, bool)>) -> Markup {
    html! {
        nav.choices aria-label=(label) {
            @for (words, address, is_chosen) in all {
                a href=(address) aria-current=[is_chosen.then_some("true")] { (words) }
            }
        }
    }
}

pub fn card(title: &str, body: Markup) -> Markup {
    card_with(title, html! {}, body)
}

/// `aside` stands at the other end of the title's line.
pub fn card_with(title: &str, aside: Markup, body: Markup) -> Markup {
    html! { section.card aria-label=(title) { header { h2 { (title) } (aside) } (body) } }
}

pub fn tile(name: &str, figure: impl Render, note: impl Render) -> Markup {
    html! { .tile { dt { (name) } dd.figure { (figure) } dd.muted { (note) } } }
}

/// What there is none of, and what to do about that.
pub fn empty(what: impl Render, advice: impl Render) -> Markup {
    html! { .empty { p { (what) } p.muted { (advice) } } }
}

pub fn banner(tone: Tone, words: impl Render) -> Markup {
    html! { p.banner.(tone.class()) { (words) } }
}

/// What is wrong in the form above it.
pub fn mistake(cause: &str) -> Markup {
    html! { p.banner.bad.cause { (sentence(cause)) } }
}

/// Says what an answer lacks. The element is there even when empty, so nothing else moves in the tree.
pub fn gaps(Gaps { missing, from_slaves }: &Gaps) -> Markup {
    let names = |all: &std::collections::BTreeSet<String>| {
        text(&Vec::from_iter(all.iter().cloned()).join(", "))
    };
    html! {
        #gaps {
            @if !missing.is_empty() {
                (banner(Tone::Bad, html! {
                    b { "This is partial. " } "No node of " (names(missing)) " answers, so what it holds is \
                    left out. The " a href="/" { "overview" } " says what to do."
                }))
            }
            @if !from_slaves.is_empty() {
                (banner(Tone::Warning, html! {
                    "The master of " (names(from_slaves)) " does not answer, so a slave stands in. Its \
                    figures may be a little old."
                }))
            }
        }
    }
}

pub fn problem(Problem { kind, subject, cause, cure }: &Problem, action: Markup) -> Markup {
    let is_grave = ["broker_down", "no_master", "no_slave", "not_ready", "stuck"].contains(kind);
    html! {
        li.problem data-kind=(kind) {
            (badge(if is_grave { Tone::Bad } else { Tone::Warning }, &kind.replace('_', " ")))
            div {
                p { b { (text(subject)) ": " } (prose(cause)) "." }
                p.muted { (sentence(cure)) }
            }
            (action)
        }
    }
}
