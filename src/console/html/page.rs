//! What a view puts inside the frame.

use std::time::Duration;

use axum::Extension;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use maud::{Markup, html};

use super::parts::{empty, sentence};
use crate::console::failure::Failure;

const USUAL_REFRESH: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    Overview,
    Latency,
    Topics,
    Groups,
    Failures,
    Accounts,
}

#[derive(Clone)]
pub struct Page {
    pub section: Option<Section>,
    pub title: String,
    pub body: Markup,
    /// How often the script fetches it again. A form stands still.
    pub refresh: Option<Duration>,
}

impl Page {
    pub fn live(section: Section, title: impl Into<String>, body: Markup) -> Self {
        Self { section: Some(section), title: title.into(), body, refresh: Some(USUAL_REFRESH) }
    }

    pub fn still(section: Section, title: impl Into<String>, body: Markup) -> Self {
        Self { refresh: None, ..Self::live(section, title, body) }
    }

    pub fn of_failure(failure: &Failure, is_change: bool) -> Self {
        let (title, may_pass) = match failure.status {
            _ if is_change => ("That has not worked", false),
            Failure::LOADING => ("Loading", true),
            StatusCode::BAD_REQUEST => ("That cannot be shown", false),
            StatusCode::FORBIDDEN => ("Not allowed", false),
            StatusCode::NOT_FOUND => ("Not found", true),
            StatusCode::NOT_IMPLEMENTED => ("The broker does not offer this", false),
            _ => ("The cluster cannot answer", true),
        };
        let body = html! {
            header.top { h1 { (title) } }
            section.card { (trouble(failure)) }
        };
        Self {
            section: None,
            title: title.into(),
            body,
            refresh: may_pass.then_some(USUAL_REFRESH),
        }
    }
}

/// A failure, with what to do about it. It can stand for one part of a page too.
pub fn trouble(failure: &Failure) -> Markup {
    let advice = match failure.status {
        Failure::LOADING => html! { "This fills in by itself." },
        StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => {
            html! { "Go back, and correct it." }
        }
        StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => html! {
            "Open a " a href="/topics" { "topic" } " or a " a href="/groups" { "group" } " by its name."
        },
        StatusCode::NOT_IMPLEMENTED => html! { "The other pages work without it." },
        _ => html! {
            "The page tries again by itself. Check that the servers run, and that the console's "
            code { "--namesrv" } " is right."
        },
    };
    empty(html! { span.cause { (sentence(&failure.cause)) } }, advice)
}

/// The door puts the frame around it.
impl IntoResponse for Page {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}
