//! The frame around every page.

use maud::{DOCTYPE, Markup, html};

use super::parts::prose;
use super::{Page, Section, assets};
use crate::console::visit::Visit;

/// Each with its address, its name, and the path of its icon.
const SECTIONS: [(Section, &str, &str, &str); 6] = [
    (Section::Overview, "/", "Overview", "M3 3h6v8H3zM13 3h6v4h-6zM13 11h6v8h-6zM3 15h6v4H3z"),
    (Section::Latency, "/latency", "Latency", "M2 12h4l3-8 4 14 3-6h4"),
    (Section::Topics, "/topics", "Topics", "M3 5h16M3 11h16M3 17h10"),
    (
        Section::Groups,
        "/groups",
        "Groups",
        "M8 4a3 3 0 110 6 3 3 0 010-6zM2 18c0-6 12-6 12 0M15 4c3 1 3 5 0 6M17 13c2 1 3 2 3 5",
    ),
    (Section::Failures, "/failures", "Failures", "M11 3l9 16H2zM11 9v4M11 16v.5"),
    (Section::Accounts, "/accounts", "Accounts", "M5 10h12v9H5zM8 10V6a3 3 0 016 0v4"),
];

pub fn frame(visit: &Visit, page: &Page, notice: Option<&str>) -> Markup {
    let millis = page.refresh.map(|it| it.as_millis());
    let body = html! {
        a.skip href="#main" { "Skip to the content" }
        .side { (sidebar(visit, page)) }
        .content {
            p #offline .banner.bad role="alert" hidden {
                "The console does not answer, so this page is out of date. It tries again by itself."
            }
            @if let Some(text) = notice { p #notice .banner.good role="status" { (prose(text)) } }
            main #main tabindex="-1" data-refresh=[millis] { (page.body) }
        }
    };
    document(&page.title, html! { body.framed { (body) } })
}

fn sidebar(visit: &Visit, page: &Page) -> Markup {
    html! {
        aside {
            a.brand href="/" { (brand()) }
            nav aria-label="Sections" {
                @for (section, address, name, icon) in SECTIONS {
                    a href=(address) aria-current=[(page.section == Some(section)).then_some("page")] {
                        svg viewBox="0 0 22 22" aria-hidden="true" { path d=(icon) {} }
                        (name)
                    }
                }
            }
            footer {
                @if page.refresh.is_some() {
                    button #pause type="button" aria-pressed="false" title="Pause or resume" { "Live" }
                }
                button #theme type="button" { "Light or dark" }
                @if let Some(account) = &visit.account {
                    form method="post" action="/sign-out" { button { "Sign out " b { (account) } } }
                }
                small {
                    "RingMQ " (env!("CARGO_PKG_VERSION")) br;
                    @if !visit.may_change { "Read-only" br; }
                    "Times are in UTC"
                }
            }
        }
    }
}

pub fn brand() -> Markup {
    html! { img src=(assets::address("icon.svg")) alt="" width="26" height="26"; "RingMQ" }
}

pub fn document(title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · RingMQ" }
                link rel="icon" href=(assets::address("icon.svg"));
                link rel="stylesheet" href=(assets::address("console.css"));
                link rel="stylesheet" href=(assets::address("charts.css"));
                script src=(assets::address("console.js")) {}
            }
            (body)
        }
    }
}
