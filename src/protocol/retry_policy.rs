//! How long a gRPC push consumer waits after each failed attempt, as a group's settings have it.

use serde::{Deserialize, Serialize};

/// A group's `groupRetryPolicy`. Times are in milliseconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupRetryPolicy {
    /// `CUSTOMIZED` or `EXPONENTIAL`.
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub customized_retry_policy: Option<RetrySteps>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exponential_retry_policy: Option<ExponentialRetry>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RetrySteps {
    /// The last one is repeated.
    pub next: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ExponentialRetry {
    pub initial: u64,
    pub max: u64,
    pub multiplier: u32,
}

impl Default for ExponentialRetry {
    fn default() -> Self {
        Self { initial: 5000, max: 7_200_000, multiplier: 2 }
    }
}

/// What a [`GroupRetryPolicy`] amounts to, with Apache's defaults.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backoff {
    Steps(Vec<u64>),
    Exponential(ExponentialRetry),
}

impl From<GroupRetryPolicy> for Backoff {
    fn from(policy: GroupRetryPolicy) -> Self {
        const USUAL_SECONDS: [u64; 18] =
            [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];
        if policy.kind == "EXPONENTIAL" {
            return Self::Exponential(policy.exponential_retry_policy.unwrap_or_default());
        }
        let own = policy.customized_retry_policy.map(|it| it.next).filter(|it| !it.is_empty());
        Self::Steps(own.unwrap_or_else(|| USUAL_SECONDS.map(|it| it * 1000).into()))
    }
}

impl From<Backoff> for GroupRetryPolicy {
    fn from(backoff: Backoff) -> Self {
        let (kind, customized_retry_policy, exponential_retry_policy) = match backoff {
            Backoff::Steps(next) => ("CUSTOMIZED", Some(RetrySteps { next }), None),
            Backoff::Exponential(growth) => ("EXPONENTIAL", None, Some(growth)),
        };
        Self { kind: kind.into(), customized_retry_policy, exponential_retry_policy }
    }
}
