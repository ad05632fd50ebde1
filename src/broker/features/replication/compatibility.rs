//! Keeps a master's log readable for its slaves, whichever builds they run.
//!
//! It is fed each slave's greeting, and each change before that is logged. It promises that the log
//! comes to need a name of format 2 only when every slave on the roster has said that it knows the
//! name, and that from then on a slave that does not know it is refused.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::handshake::Hello;
use super::roster::MAX_SLAVES;
use crate::store::catalog::{Catalog, Change};
use crate::store::format::KNOWN;

/// Beyond this many, the greetings of slaves that are not on the roster are forgotten.
const MAX_GREETINGS: usize = 4 * MAX_SLAVES;

#[derive(Default)]
pub struct Compatibility {
    /// By id and address, the names that each slave knew at its last greeting.
    slaves: BTreeMap<(u32, String), Vec<&'static str>>,
    /// Names that the admitted change needs. The catalog has them only once it is committed.
    admitted: BTreeSet<Arc<str>>,
}

impl Compatibility {
    pub fn greet(&mut self, catalog: &Catalog, hello: &Hello) -> Result<(), String> {
        let knows = |name: &str| hello.reads.iter().any(|it| it == name);
        if self.slaves.len() >= MAX_GREETINGS {
            self.slaves
                .retain(|(id, address), _| catalog.roster.addresses.get(id) == Some(address));
        }
        let known = KNOWN.iter().copied().filter(|name| knows(name));
        self.slaves.insert((hello.id, hello.address.clone()), known.collect());
        refuse_unless(knows, catalog.needed.union(&self.admitted))
    }

    /// One change is admitted at a time, until [`settle`](Self::settle).
    pub fn admit(&mut self, catalog: &Catalog, change: &Change) -> Result<(), String> {
        // A slave that greeted before a first use may reach the roster only after it.
        if let Change::Roster(roster) = change {
            let is_new = |(id, at): &(_, &String)| catalog.roster.addresses.get(*id) != Some(at);
            for (&id, address) in roster.addresses.range(1..).filter(is_new) {
                if let Some(known) = self.slaves.get(&(id, address.clone())) {
                    refuse_unless(|name| known.contains(&name), &catalog.needed)?;
                }
            }
        }
        for name in change.needs().filter(|name| !catalog.needed.contains(*name)) {
            for (&id, address) in catalog.roster.addresses.range(1..) {
                let problem = match self.slaves.get(&(id, address.clone())) {
                    Some(known) if known.contains(&name) => continue,
                    Some(_) => "runs a build that cannot read it; upgrade that slave",
                    None => "has not said whether it can read it; start that slave, or retire it",
                };
                return Err(format!("this needs {name}, and slave {id} at {address} {problem}"));
            }
        }
        self.admitted.extend(change.needs().map(Arc::from));
        Ok(())
    }

    /// The admitted change is in the catalog, or the log has refused it.
    pub fn settle(&mut self) {
        self.admitted.clear();
    }
}

fn refuse_unless<'a>(
    knows: impl Fn(&str) -> bool,
    needed: impl IntoIterator<Item = &'a Arc<str>>,
) -> Result<(), String> {
    needed.into_iter().find(|name| !knows(name)).map_or(Ok(()), |name| {
        Err(format!(
            "the master's log uses {name}, which the slave's build cannot read; upgrade the slave"
        ))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::store::catalog::Roster;
    use crate::store::format::Tagged;

    fn catalog() -> Catalog {
        let addresses = [(0, "m:1"), (1, "a:1"), (2, "b:1")].map(|(id, at)| (id, at.into())).into();
        let mut catalog = Catalog::default();
        catalog.apply(&Change::Roster(Roster { addresses, ..Roster::default() }));
        catalog
    }

    /// The first release's greeting has no `reads`.
    fn hello(id: u32, address: &str, is_new: bool) -> Hello {
        let old = json!({ "name": "broker-a", "id": id, "address": address, "term": 0 });
        let old = serde_json::from_value(old).unwrap();
        if is_new { Hello { reads: Hello::own_reads(), ..old } } else { old }
    }

    fn first_use() -> Change {
        Change::Tagged(Tagged::optional("hint", &1))
    }

    #[test]
    fn a_first_use_waits_for_every_slave_on_the_roster() {
        let (a, b) = ((1, "a:1", true), (2, "b:1", true));
        let table = [
            (vec![], Some("slave 1 at a:1 has not said")),
            (vec![a], Some("slave 2 at b:1 has not said")),
            (vec![a, (2, "c:1", true)], Some("slave 2 at b:1 has not said")),
            (vec![a, (2, "b:1", false)], Some("slave 2 at b:1 runs a build that cannot")),
            (vec![a, b, (1, "a:1", false)], Some("slave 1 at a:1 runs a build that cannot")),
            (vec![(1, "a:1", false), a, b], None),
            (vec![a, b, (3, "c:1", false)], None),
            ([a, b].into_iter().chain((3..200).map(|id| (id, "c:1", true))).collect(), None),
        ];
        for (greetings, refusal) in table {
            let (catalog, mut rules) = (catalog(), Compatibility::default());
            for &(id, address, is_new) in &greetings {
                rules.greet(&catalog, &hello(id, address, is_new)).unwrap();
            }
            assert!(rules.slaves.len() <= MAX_GREETINGS);
            assert_eq!(rules.admit(&catalog, &Change::Withhold(2)), Ok(()));
            match (rules.admit(&catalog, &first_use()), refusal) {
                (Err(why), Some(part)) => assert!(why.contains(part), "{why}"),
                (outcome, _) => assert_eq!((outcome, refusal), (Ok(()), None), "{greetings:?}"),
            }
        }
    }

    #[test]
    fn an_old_slave_is_refused_from_the_admission_on_and_after_a_restart() {
        let (mut catalog, mut rules) = (Catalog::default(), Compatibility::default());
        rules.admit(&catalog, &first_use()).unwrap();
        for _ in 0..2 {
            let why = rules.greet(&catalog, &hello(1, "a:1", false)).unwrap_err();
            assert!(why.contains("uses format-2"), "{why}");
            assert_eq!(rules.greet(&catalog, &hello(1, "a:1", true)), Ok(()));
            catalog.apply(&first_use());
            rules = Compatibility::default();
        }
    }

    #[test]
    fn a_first_use_that_the_log_refused_shuts_out_no_slave() {
        let (catalog, mut rules) = (Catalog::default(), Compatibility::default());
        rules.admit(&catalog, &first_use()).unwrap();
        rules.settle();
        assert_eq!(rules.greet(&catalog, &hello(1, "a:1", false)), Ok(()));
    }

    #[test]
    fn an_old_slave_that_greeted_just_before_a_first_use_does_not_reach_the_roster() {
        for is_new in [false, true] {
            let (mut own, mut rules) = (Catalog::default(), Compatibility::default());
            rules.greet(&own, &hello(1, "a:1", is_new)).unwrap();
            own.apply(&first_use());
            let enrolled = rules.admit(&own, &Change::Roster(catalog().roster));
            assert_eq!(enrolled.is_ok(), is_new, "{enrolled:?}");
        }
    }

    #[test]
    fn only_a_name_that_is_new_to_the_log_waits_for_the_slaves() {
        let (mut catalog, mut rules) = (catalog(), Compatibility::default());
        catalog.apply(&first_use());
        assert_eq!(rules.admit(&catalog, &first_use()), Ok(()));
        let why = rules.admit(&catalog, &Change::Tagged(Tagged::required("locks", &1)));
        assert!(why.unwrap_err().starts_with("this needs locks, and slave 1"));
    }
}
