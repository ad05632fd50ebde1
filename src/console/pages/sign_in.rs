//! Signing in with an access key, and out.

use std::sync::Arc;

use axum::extract::{RawQuery, State};
use axum::http::HeaderMap;
use axum::http::header::{ORIGIN, SET_COOKIE};
use axum::response::{Html, IntoResponse, Redirect, Response};
use maud::html;

use crate::console::address::Fields;
use crate::console::failure::Failure;
use crate::console::html::layout::{brand, document};
use crate::console::html::parts::sentence;
use crate::console::visit::Console;

pub async fn form(RawQuery(query): RawQuery) -> Html<String> {
    page(&Fields::parse(query.unwrap_or_default().as_bytes()), None)
}

pub async fn sign_in(
    State(console): State<Arc<Console>>,
    headers: HeaderMap,
    form: Fields,
) -> Response {
    let is_https = headers.get(ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https:"));
    match console.accounts.sign_in(form.raw("key").trim(), form.raw("secret"), is_https).await {
        Ok(cookie) => ([(SET_COOKIE, cookie)], Redirect::to(destination(&form))).into_response(),
        Err(failure) => (failure.status, page(&form, Some(&failure))).into_response(),
    }
}

pub async fn sign_out(
    State(console): State<Arc<Console>>,
    headers: HeaderMap,
) -> impl IntoResponse {
    ([(SET_COOKIE, console.accounts.sign_out(&headers))], Redirect::to("/sign-in"))
}

/// A link can set it, so it must not lead to another site.
fn destination(fields: &Fields) -> &str {
    let is_plain = |it: u8| it.is_ascii_graphic() && it != b'\\';
    let is_here =
        |it: &&str| it.starts_with('/') && !it.starts_with("//") && it.bytes().all(is_plain);
    fields.get("next").filter(is_here).unwrap_or("/")
}

fn page(fields: &Fields, failure: Option<&Failure>) -> Html<String> {
    let body = html! {
        body { main.door {
            p.brand { (brand()) }
            form.card.stack method="post" action="/sign-in" {
                div {
                    h1 { "Sign in" }
                    p.muted { "You will see and change just what your access key may." }
                }
                input type="hidden" name="next" value=(destination(fields));
                label { span { "Access key" } input name="key" required autofocus autocomplete="username"; }
                label {
                    span { "Secret" }
                    input type="password" name="secret" required autocomplete="current-password";
                }
                @if let Some(failure) = failure { p.banner.bad role="alert" { (sentence(&failure.cause)) } }
                button.primary { "Sign in" }
            }
        } }
    };
    Html(document("Sign in", body).into_string())
}
