//! The SQL92 filters that pulls have lately brought along, so that each is compiled once.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Filter, Selector};
use crate::broker::api::Error;
use crate::runtime::memory::Pool;

/// One shard's cache. A filter that goes unused while the young generation fills is dropped.
pub struct RecentFilters {
    pool: &'static Pool,
    young: HashMap<Arc<str>, Arc<Selector>>,
    old: HashMap<Arc<str>, Arc<Selector>>,
    young_bytes: usize,
    generation_bytes: usize,
}

impl RecentFilters {
    pub fn new(pool: &'static Pool, bytes: usize) -> Self {
        let (young, old) = Default::default();
        Self { pool, young, old, young_bytes: 0, generation_bytes: bytes / 2 }
    }

    #[inline]
    pub fn get(&mut self, kind: &str, expression: &str) -> Result<Filter, Error> {
        if kind != Filter::SQL {
            return Filter::parse(kind, expression, self.pool);
        }
        self.selector(expression).map(Filter::Sql)
    }

    fn selector(&mut self, expression: &str) -> Result<Arc<Selector>, Error> {
        if let Some(selector) = self.young.get(expression) {
            return Ok(selector.clone());
        }
        if let Some(selector) = self.old.remove(expression) {
            return Ok(self.keep(selector));
        }
        let selector = Selector::compile(expression, self.pool)?;
        if self.pool.is_ample() {
            return Ok(self.keep(selector));
        }
        *self = Self::new(self.pool, self.generation_bytes * 2);
        if self.pool.is_short() { Err(Error::NoMemory("SQL92 filters")) } else { Ok(selector) }
    }

    fn keep(&mut self, selector: Arc<Selector>) -> Arc<Selector> {
        if self.young_bytes + selector.charge.bytes() > self.generation_bytes {
            (self.old, self.young_bytes) = (std::mem::take(&mut self.young), 0);
        }
        self.young_bytes += selector.charge.bytes();
        self.young.insert(selector.source.clone(), selector.clone());
        selector
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_in_use_is_compiled_once_while_others_come_and_go_within_the_limit() {
        static POOL: Pool = Pool::new(1 << 20);
        let mut recent = RecentFilters::new(&POOL, 16 << 10);
        let first = recent.selector("a = 'steady'").unwrap();
        for n in 0..1000 {
            recent.selector(&format!("a = {n}")).unwrap();
            assert!(Arc::ptr_eq(&first, &recent.selector("a = 'steady'").unwrap()));
            assert!((1..=16 << 10).contains(&((1 << 20) - POOL.free())));
        }

        let others = POOL.charge(800 << 10);
        assert_eq!(recent.selector("a = 'new'").unwrap_err(), Error::NoMemory("SQL92 filters"));
        drop((first, others));
        assert_eq!(POOL.free(), 1 << 20);
    }
}
