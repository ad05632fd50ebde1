//! Forms, and their fields.

use std::fmt::Display;

use maud::{Markup, Render, html};

use crate::console::address::{Address, Fields};

/// A form that changes something. The script shows a failure in it, and keeps what was typed.
pub fn change(to: Address, fields: Markup, verb: &str) -> Markup {
    html! {
        form.stack method="post" action=(to) {
            (fields)
            p.banner.bad.failure role="alert" hidden {}
            div { button.primary { (verb) } }
        }
    }
}

/// As [`change`], for one that destroys something. `loss` goes on from "this will".
pub fn destroy(to: Address, fields: Markup, loss: impl Render, name: &str, verb: &str) -> Markup {
    html! {
        form.stack method="post" action=(to) {
            (fields)
            p.banner.warning { "This will " (loss) "." }
            label {
                span { "To go ahead, type " code { (name) } }
                input name="confirm" required autocomplete="off" spellcheck="false" autocapitalize="off";
            }
            p.banner.bad.failure role="alert" hidden {}
            div { button.danger { (verb) } }
        }
    }
}

pub fn input(label: &str, name: &str, value: &str, hint: &str) -> Markup {
    html! {
        label {
            span { (label) }
            input name=(name) value=(value) autocomplete="off" spellcheck="false" autocapitalize="off";
            @if !hint.is_empty() { small { (hint) } }
        }
    }
}

/// A field that [`Fields::limit`] reads.
pub fn limit(label: &str, current: Option<impl Display>) -> Markup {
    let current = current.map_or("none".into(), |it| it.to_string());
    input(label, "limit", "", &format!("It is {current}. Write 20000/s, 50MiB/s, or none."))
}

/// A field for a secret, which is never filled in.
pub fn secret(label: &str, hint: &str) -> Markup {
    html! {
        label {
            span { (label) }
            input type="password" name="secret" required autocomplete="new-password";
            small { (hint) }
        }
    }
}

/// For a row of fields that choose what a page shows.
pub fn filter(label: &str, name: &str, given: &Fields, example: &str) -> Markup {
    html! {
        label {
            span { (label) }
            input name=(name) value=(given.raw(name)) placeholder=(example) spellcheck="false" autocapitalize="off";
        }
    }
}

/// Each option is a value and its words.
pub fn select(
    label: &str,
    name: &str,
    chosen: &str,
    options: impl IntoIterator<Item = (String, String)>,
) -> Markup {
    html! {
        label {
            span { (label) }
            select name=(name) {
                @for (value, words) in options { option value=(value) selected[value == chosen] { (words) } }
            }
        }
    }
}

/// For a list of names. `none` are the words for choosing none of them, which comes first.
pub fn options(
    none: &str,
    names: impl IntoIterator<Item = impl ToString>,
) -> impl Iterator<Item = (String, String)> {
    let named = names.into_iter().map(|it| (it.to_string(), it.to_string()));
    [(String::new(), none.into())].into_iter().chain(named)
}

pub fn check(label: &str, name: &str, is_on: bool) -> Markup {
    html! { label.check { input type="checkbox" name=(name) checked[is_on]; span { (label) } } }
}

/// Passes these fields on unseen. What only a person may fill in is left out, since a link sets them.
pub fn hidden(fields: &Fields) -> Markup {
    let passed = fields.pairs().filter(|(name, _)| !["confirm", "force"].contains(name));
    html! { @for (name, value) in passed { input type="hidden" name=(name) value=(value); } }
}
