//! What a page is given: who asks, for which address, and of which cluster.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};

use super::accounts::Accounts;
use super::address::{Address, Fields};
use super::failure::Failure;
use super::notices::Notices;
use super::watcher::Watcher;
use crate::client::admin::Cluster;
use crate::message::names::{self, NameError};

const MAX_FORM_BYTES: usize = 1 << 20;

pub struct Console {
    pub accounts: Accounts,
    pub notices: Notices,
    pub is_read_only: bool,
    pub hosts: Vec<String>,
}

#[derive(Clone)]
pub struct Visit {
    pub address: Address,
    pub account: Option<String>,
    pub watcher: Arc<Watcher>,
    pub may_change: bool,
}

impl Visit {
    pub fn query(&self) -> &Fields {
        &self.address.query
    }

    /// For a link to this view with other fields.
    pub fn here(&self) -> Address {
        self.address.clone()
    }

    /// As of the latest survey, for a read.
    pub async fn cluster(&self) -> Result<Cluster, Failure> {
        Ok(self.watcher.survey().await?.cluster.clone())
    }

    /// As it is now, for a change.
    pub async fn fresh_cluster(&self) -> Result<Cluster, Failure> {
        Ok(Cluster::survey(&self.watcher.client).await?)
    }
}

impl<S: Sync> FromRequestParts<S> for Visit {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        Ok(parts.extensions.get::<Self>().expect("the door has let it in").clone())
    }
}

impl<S: Sync> FromRequest<S> for Fields {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        let body = axum::body::to_bytes(request.into_body(), MAX_FORM_BYTES).await;
        let cause = "the form has over 1 MiB once it is encoded, or was cut short";
        Ok(Self::parse(&body.map_err(|_| Failure::new(StatusCode::PAYLOAD_TOO_LARGE, cause))?))
    }
}

/// The valid name in a path such as `/topics/orders`.
pub struct TopicName(pub String);
pub struct GroupName(pub String);

async fn name_in(
    parts: &mut Parts,
    check: for<'a> fn(&'a [u8]) -> Result<&'a str, NameError>,
) -> Result<String, Failure> {
    let Path(name) =
        Path::<String>::from_request_parts(parts, &()).await.map_err(Failure::invalid)?;
    Ok(check(name.as_bytes())?.into())
}

impl<S: Sync> FromRequestParts<S> for TopicName {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        name_in(parts, names::topic).await.map(Self)
    }
}

impl<S: Sync> FromRequestParts<S> for GroupName {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        name_in(parts, names::group).await.map(Self)
    }
}

/// A change that has been made: what it has done, and the page to show next.
#[derive(Clone)]
pub struct Done(pub String, pub Address);

/// The door logs it, and sends the browser on.
impl IntoResponse for Done {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}
