//! What every request passes: the checks that keep other sites out, the sign-in, and the frame
//! around each page.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{self, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Redirect, Response};

use super::accounts::Viewer;
use super::address::{Address, Fields};
use super::failure::Failure;
use super::html::{Page, layout};
use super::visit::{Console, Done, Visit};

/// Scripts and styles come from the console's own files alone, and no other site may frame it.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const HEADERS: [(&str, &str); 5] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
];

/// For all requests, signed in or not.
pub async fn guard(State(console): State<Arc<Console>>, request: Request, next: Next) -> Response {
    let mut response = match check_site(&console.hosts, request.method(), request.headers()) {
        Ok(()) => next.run(request).await,
        Err(why) => (StatusCode::FORBIDDEN, why).into_response(),
    };
    let headers = response.headers_mut();
    for (name, value) in HEADERS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

fn check_site(hosts: &[String], method: &Method, headers: &HeaderMap) -> Result<(), &'static str> {
    let text = |name: &str| headers.get(name).map(|it| it.to_str().unwrap_or_default());
    let is_listed = |it: &Authority| hosts.iter().any(|name| name.eq_ignore_ascii_case(it.host()));
    // Another site can point a name of its own at this address, and then counts as the same origin.
    let is_own = |it: &Authority| {
        let is_ip = it.host().trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        is_ip || it.host().eq_ignore_ascii_case("localhost") || is_listed(it)
    };
    let host = text(HOST.as_str()).and_then(|it| it.parse().ok()).filter(is_own).ok_or(
        "The console does not answer to this host name. Use its IP address, or give the name to \
         `ringmq console --host`.\n",
    )?;
    let is_read = [Method::GET, Method::HEAD].contains(method);
    let is_from_here = match text(ORIGIN.as_str()) {
        Some(origin) => origin.split_once("://").is_some_and(|(_, it)| host == it),
        None => is_read,
    };
    // Other sites may link to a page, and nothing else.
    let is_link = is_read && text("sec-fetch-dest") == Some("document");
    let is_foreign = matches!(text("sec-fetch-site"), Some("cross-site" | "same-site"));
    match is_from_here && (is_link || !is_foreign) {
        true => Ok(()),
        false => Err("Only the console's own pages may ask this: Origin must match Host.\n"),
    }
}

/// For all but the sign-in and the static files.
pub async fn admit(
    State(console): State<Arc<Console>>,
    mut request: Request,
    next: Next,
) -> Response {
    let (uri, is_change) = (request.uri(), request.method() == Method::POST);
    let send_to = redirector(request.headers());
    let query = Fields::parse(uri.query().unwrap_or_default().as_bytes());
    let notice = query.get("done").and_then(|token| console.notices.take(token));
    let address = Address { path: uri.path().into(), query }.without(&["done"]);
    let Some(Viewer { account, watcher }) = console.accounts.viewer(request.headers()).await else {
        let back = if is_change { Address::of(&[]) } else { address };
        return send_to(Address::of(&["sign-in"]).with("next", back));
    };
    let visit = Visit { address, account, watcher, may_change: !console.is_read_only };
    request.extensions_mut().insert(visit.clone());
    let mut response = match is_change {
        // A change goes on to its end, even if the browser leaves.
        true => {
            tokio::spawn(change(visit.clone(), request, next)).await.expect("it does not panic")
        }
        false => next.run(request).await,
    };
    let extensions = response.extensions_mut();
    if let Some(Done(text, to)) = extensions.remove() {
        return send_to(to.with("done", console.notices.put(text)));
    }
    let failed = extensions.remove::<Failure>().map(|it| Page::of_failure(&it, is_change));
    match failed.or(extensions.remove()) {
        Some(page) => {
            let html = layout::frame(&visit, &page, notice.as_deref());
            (response.status(), Html(html.into_string())).into_response()
        }
        None => response,
    }
}

/// The script submits forms itself, and would follow a redirection out of the person's sight.
fn redirector(headers: &HeaderMap) -> impl Fn(Address) -> Response + use<> {
    let is_in_place = headers.contains_key("x-in-place");
    move |to| match is_in_place {
        true => [("x-location", to.to_string())].into_response(),
        false => Redirect::to(&to.to_string()).into_response(),
    }
}

async fn change(visit: Visit, request: Request, next: Next) -> Response {
    let response = next.run(request).await;
    if let Some(Done(text, _)) = response.extensions().get() {
        let who = visit.account.as_deref().unwrap_or("somebody");
        tracing::info!("{who} at the console: {text}");
        visit.watcher.catch_up().await;
    }
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_consoles_own_pages_and_links_to_them_pass() {
        let table = [
            ("GET host=127.0.0.1:9880", true),
            ("GET host=[::1]:9880", true),
            ("GET host=LOCALHOST:1", true),
            ("GET host=mq.example", true),
            ("GET host=other.example:9880", false),
            ("GET host=127.0.0.1.other.example", false),
            ("GET", false),
            ("GET host=localhost origin=http://other.example", false),
            ("GET host=localhost sec-fetch-site=cross-site sec-fetch-dest=document", true),
            ("GET host=localhost sec-fetch-site=cross-site sec-fetch-dest=image", false),
            ("GET host=localhost sec-fetch-site=same-site sec-fetch-dest=iframe", false),
            ("POST host=localhost:1 origin=http://localhost:1", true),
            ("POST host=mq.example origin=https://mq.example", true),
            ("POST host=localhost:1 origin=http://localhost:2", false),
            ("POST host=localhost:1 origin=null", false),
            ("POST host=localhost:1", false),
        ];
        for (request, passes) in table {
            let mut words = request.split(' ');
            let method = words.next().unwrap().parse().unwrap();
            let pairs = words.map(|it| it.split_once('=').unwrap());
            let headers = pairs.map(|it| (it.0.parse().unwrap(), it.1.parse().unwrap())).collect();
            let verdict = check_site(&["mq.example".into()], &method, &headers);
            assert_eq!(verdict.is_ok(), passes, "{request}");
        }
    }
}
