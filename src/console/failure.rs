//! Why a page cannot be shown, or a change was not made.

use std::fmt::Display;

use axum::Extension;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use crate::client::{Error, ErrorKind};
use crate::message::names::NameError;
use crate::protocol::Status;

#[derive(Clone, Debug)]
pub struct Failure {
    pub status: StatusCode,
    pub cause: String,
}

impl Failure {
    /// The cluster's first answers are still awaited.
    pub const LOADING: StatusCode = StatusCode::ACCEPTED;

    pub fn new(status: StatusCode, cause: impl Display) -> Self {
        Self { status, cause: cause.to_string() }
    }

    pub fn invalid(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub fn absent(cause: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, cause)
    }

    pub fn denied(cause: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, cause)
    }

    pub fn loading() -> Self {
        Self::new(Self::LOADING, "the cluster has not answered yet")
    }

    /// A server does not answer, which the next survey may explain.
    pub fn is_outage(&self) -> bool {
        self.status == StatusCode::SERVICE_UNAVAILABLE
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match (error.kind(), error.status()) {
            (_, Some(Status::NO_PERMISSION)) => StatusCode::FORBIDDEN,
            (ErrorKind::Invalid, _)
            | (_, Some(Status::BAD_SUBSCRIPTION | Status::INVALID_PARAMETER)) => {
                StatusCode::BAD_REQUEST
            }
            (_, Some(Status::NOT_SUPPORTED)) => StatusCode::NOT_IMPLEMENTED,
            (ErrorKind::NoRoute, _) => StatusCode::NOT_FOUND,
            (ErrorKind::Connection | ErrorKind::Timeout, _) => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::BAD_GATEWAY,
        };
        Self::new(status, error)
    }
}

impl From<NameError> for Failure {
    fn from(error: NameError) -> Self {
        Self::invalid(error)
    }
}

/// The door turns it into a page.
impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Extension(self)).into_response()
    }
}
