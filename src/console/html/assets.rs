//! The style sheet, the script and the icon, which are in the binary.

use std::sync::LazyLock;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use xxhash_rust::xxh3::xxh3_64;

const FILES: [(&str, &str, &str); 4] = [
    ("console.css", "text/css; charset=utf-8", include_str!("../assets/console.css")),
    ("charts.css", "text/css; charset=utf-8", include_str!("../assets/charts.css")),
    ("console.js", "text/javascript; charset=utf-8", include_str!("../assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("../assets/icon.svg")),
];

/// The address changes with the files, so a browser may keep them.
pub fn address(file: &str) -> String {
    static VERSION: LazyLock<u64> =
        LazyLock::new(|| xxh3_64(FILES.map(|it| it.2).concat().as_bytes()));
    format!("/assets/{file}?v={:x}", *VERSION)
}

pub async fn serve(Path(file): Path<String>) -> Response {
    match FILES.iter().find(|it| it.0 == file) {
        Some((_, kind, text)) => {
            ([(CONTENT_TYPE, *kind), (CACHE_CONTROL, "max-age=604800, immutable")], *text)
                .into_response()
        }
        None => StatusCode::NOT_FOUND.into_response(),
    }
}
