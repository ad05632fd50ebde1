//! Namespaces, as Java's client has them: a prefix of names, which brokers know nothing of.

use std::sync::Arc;

use crate::message::names::{self, DEAD_LETTER_PREFIX, RETRY_PREFIX};

/// The prefix with its `%`, or none.
#[derive(Clone, Debug, Default)]
pub(super) struct Namespace(Option<Arc<str>>);

/// A group's own topics have the namespace after their prefix, where the group's name begins.
fn split(name: &str) -> (&str, &str) {
    let prefix = [RETRY_PREFIX, DEAD_LETTER_PREFIX].into_iter().find(|it| name.starts_with(it));
    name.split_at(prefix.map_or(0, str::len))
}

impl Namespace {
    pub(super) fn new(name: &str) -> Self {
        Self(Some(format!("{name}%").into()))
    }

    pub(super) fn is_valid(&self) -> bool {
        let is_valid = |name: &str| names::group(name.as_bytes()).is_ok() && !name.contains('%');
        self.0.as_ref().is_none_or(|prefix| is_valid(&prefix[..prefix.len() - 1]))
    }

    /// The name that brokers know. System topics, and names that have the prefix, stay as they are.
    #[inline]
    pub(super) fn add(&self, name: impl Into<String>) -> String {
        let name = name.into();
        let Some(prefix) = &self.0 else { return name };
        match split(&name) {
            (_, rest) if rest.is_empty() || rest.starts_with(&**prefix) => name,
            _ if names::is_system(&name) => name,
            (kind, rest) => format!("{kind}{prefix}{rest}"),
        }
    }

    /// The name that the application knows, if that is another.
    pub(super) fn remove(&self, name: &str) -> Option<String> {
        let (prefix, (kind, rest)) = (self.0.as_ref()?, split(name));
        Some(format!("{kind}{}", rest.strip_prefix(&**prefix)?))
    }

    pub(super) fn is_set(&self) -> bool {
        self.0.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_those_that_java_makes() {
        let table = [("T", "ns%T"), ("%RETRY%G", "%RETRY%ns%G"), ("%DLQ%G", "%DLQ%ns%G")];
        let namespace = Namespace::new("ns");
        for (own, full) in table {
            assert_eq!([namespace.add(own), namespace.add(full)], [full; 2]);
            assert_eq!(namespace.remove(full).as_deref(), Some(own));
            assert_eq!((namespace.remove(own), Namespace::default().add(own)), (None, own.into()));
        }
        assert_eq!([namespace.add("TBW102"), namespace.add("")], ["TBW102", ""]);
        assert!(["", "a%b", "a b"].iter().all(|name| !Namespace::new(name).is_valid()));
    }
}
