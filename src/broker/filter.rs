//! Which messages a subscription wants.

use std::sync::Arc;

use crate::message::TagHash;
use crate::protocol::{Refusal, Status};

const MAX_EXPRESSION_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Filter {
    All,
    /// Sorted hashes. As with Apache's broker, clients drop the rare message whose tag only
    /// shares a hash with one they asked for.
    Tags(Arc<[TagHash]>),
}

impl Filter {
    /// Reads `expression`, such as `a || b`. An empty `kind` means `TAG`.
    pub fn parse(kind: &str, expression: &str) -> Result<Self, Refusal> {
        if !matches!(kind, "" | "TAG") {
            let remark = format_args!("{kind} filters are not supported; filter by TAG");
            return Err(Refusal::new(Status::SYSTEM_ERROR, remark));
        }
        if expression.len() > MAX_EXPRESSION_BYTES {
            let remark = format_args!("a subscription has a limit of {MAX_EXPRESSION_BYTES} bytes");
            return Err(Refusal::new(Status::BAD_SUBSCRIPTION, remark));
        }
        if matches!(expression.trim(), "" | "*") {
            return Ok(Self::All);
        }
        let tags = expression.split("||").map(str::trim).filter(|tag| !tag.is_empty());
        let mut hashes: Vec<_> = tags.map(|tag| TagHash::of(tag.as_bytes())).collect();
        if hashes.is_empty() {
            let remark = format_args!("the subscription {expression:?} names no tag");
            return Err(Refusal::new(Status::BAD_SUBSCRIPTION, remark));
        }
        hashes.sort_unstable();
        Ok(Self::Tags(hashes.into()))
    }

    #[inline]
    pub fn matches(&self, tag: TagHash) -> bool {
        match self {
            Self::All => true,
            Self::Tags(hashes) => hashes.binary_search(&tag).is_ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expressions_select_their_tags() {
        let table = [
            ("", "", true),
            ("*", "a", true),
            ("a || b", "b", true),
            (" a|| ||订单 ", "订单", true),
            ("a || b", "c", false),
            ("a", "", false),
        ];
        for (expression, tag, expected) in table {
            let filter = Filter::parse("TAG", expression).unwrap();
            assert_eq!(filter.matches(TagHash::of(tag.as_bytes())), expected, "{expression} {tag}");
        }
        assert_eq!(Filter::parse("TAG", "||").unwrap_err().status, Status::BAD_SUBSCRIPTION);
        assert!(Filter::parse("SQL92", "a > 1").is_err());
    }
}
