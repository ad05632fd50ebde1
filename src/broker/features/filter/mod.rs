//! Which messages a subscription wants.

pub mod recent;
pub mod sql;

use std::sync::Arc;

use self::sql::Program;
use crate::broker::api::Error;
use crate::message::{TagHash, tags_in};
use crate::runtime::memory::{Charge, Pool};

const MAX_EXPRESSION_BYTES: usize = 64 << 10;
/// What a selector is taken to use, beside its text and its program.
const SELECTOR_BYTES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Filter {
    #[default]
    All,
    /// Sorted hashes. As with Apache's broker, clients drop the rare message whose tag only
    /// shares a hash with one they asked for.
    Tags(Arc<[TagHash]>),
    Sql(Arc<Selector>),
}

impl Filter {
    pub const SQL: &str = "SQL92";

    /// An empty `kind` means `TAG`. An SQL92 filter counts against `pool` while it is in use.
    pub fn parse(kind: &str, expression: &str, pool: &'static Pool) -> Result<Self, Error> {
        match kind {
            "" | "TAG" => Self::of_tags(expression),
            Self::SQL => Selector::compile(expression, pool).map(Self::Sql),
            _ => Err(Error::Failed(format!("{kind} filters are not supported; use TAG or SQL92"))),
        }
    }

    /// Reads `expression`, such as `a || b`.
    pub fn of_tags(expression: &str) -> Result<Self, Error> {
        check_length(expression)?;
        if matches!(expression.trim(), "" | "*") {
            return Ok(Self::All);
        }
        let mut hashes: Vec<_> =
            tags_in(expression).map(|tag| TagHash::of(tag.as_bytes())).collect();
        if hashes.is_empty() {
            return Err(Error::BadFilter(format!("the subscription {expression:?} names no tag")));
        }
        hashes.sort_unstable();
        Ok(Self::Tags(hashes.into()))
    }

    /// Whether a message with this tag can match. For SQL92, only the record tells whether it does.
    #[inline]
    pub fn admits(&self, tag: TagHash) -> bool {
        match self {
            Self::Tags(hashes) => hashes.binary_search(&tag).is_ok(),
            Self::All | Self::Sql(_) => true,
        }
    }
}

/// A compiled SQL92 filter. Two are equal if their texts are.
#[derive(Debug)]
pub struct Selector {
    pub source: Arc<str>,
    pub program: Program,
    charge: Charge,
}

impl Selector {
    fn compile(expression: &str, pool: &'static Pool) -> Result<Arc<Self>, Error> {
        check_length(expression)?;
        let program = sql::compile(expression)
            .map_err(|error| Error::BadFilter(format!("bad SQL92 expression {error}")))?;
        let charge = pool.charge(SELECTOR_BYTES + expression.len() + program.bytes());
        Ok(Arc::new(Self { source: expression.into(), program, charge }))
    }
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for Selector {}

fn check_length(expression: &str) -> Result<(), Error> {
    let why = || format!("a subscription has a limit of {MAX_EXPRESSION_BYTES} bytes");
    if expression.len() <= MAX_EXPRESSION_BYTES { Ok(()) } else { Err(Error::BadFilter(why())) }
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
            let filter = Filter::of_tags(expression).unwrap();
            assert_eq!(filter.admits(TagHash::of(tag.as_bytes())), expected, "{expression} {tag}");
        }
        assert!(matches!(Filter::of_tags("||"), Err(Error::BadFilter(_))));
    }
}
