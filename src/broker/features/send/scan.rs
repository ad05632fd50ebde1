//! The one pass over a send's properties, and the rewriting that a few sends need.

use std::ops::Range;

use crate::broker::features::deferred::Delivery;
use crate::message::decimal::decimal;
use crate::message::properties::{self, Pair};
use crate::message::{Labels, TagHash, ids};

/// What the broker needs to know of a message's properties.
#[derive(Default)]
pub struct Scanned {
    pub tag: TagHash,
    pub unique_key: Range<usize>,
    pub keys: Range<usize>,
    priority: Option<u32>,
    has_sharding_key: bool,
    /// What the message asks for that the broker cannot do.
    pub unsupported: Option<&'static str>,
    /// Some properties are the broker's to set, as when a consumed message is sent again.
    pub has_reserved: bool,
    /// Some properties may ask for a delay or a transaction.
    pub may_be_deferred: bool,
}

impl Scanned {
    /// `text` is what was scanned.
    #[inline]
    pub fn labels<'a>(&self, text: &'a [u8]) -> Labels<'a> {
        let (unique_key, keys) = (&text[self.unique_key.clone()], &text[self.keys.clone()]);
        Labels { tag: self.tag, unique_key, keys }
    }

    /// A priority chooses the queue only of a message that is not ordered, delayed or
    /// transactional, as on Apache's broker.
    #[inline]
    pub fn priority(&self, delivery: Delivery) -> Option<u32> {
        self.priority.filter(|_| !self.has_sharding_key && delivery == Delivery::AtOnce)
    }

    /// Takes a property that most messages lack.
    #[inline]
    fn note(&mut self, Pair { name, value }: Pair) {
        match name {
            b"_SYS_MSG_PRIORITY_" => {
                self.priority = decimal(value).and_then(|it| it.try_into().ok())
            }
            b"DELAY" | b"TIMER_DELAY_SEC" | b"TIMER_DELAY_MS" | b"TIMER_DELIVER_MS"
            | b"TRAN_MSG" => self.may_be_deferred = true,
            b"__SHARDINGKEY" => self.has_sharding_key = true,
            _ if value.is_empty() && !is_reserved(name) => {}
            b"__LITE_TOPIC" => self.unsupported = Some("lite topics (property __LITE_TOPIC)"),
            b"INNER_MULTI_DISPATCH" => {
                self.unsupported = Some("light message queues (property INNER_MULTI_DISPATCH)");
            }
            b"INNER_NUM" => {
                self.unsupported = Some("batches that consumers unpack (property INNER_NUM)");
            }
            name => self.has_reserved |= is_reserved(name),
        }
    }
}

fn is_reserved(name: &[u8]) -> bool {
    matches!(name, b"CLUSTER" | b"MSG_REGION" | b"TRACE_ON" | b"POP_CK")
}

#[inline]
pub fn scan(text: &[u8]) -> Scanned {
    let mut scanned = Scanned::default();
    for piece in properties::pieces(text) {
        let range = |value: &[u8]| piece.end - value.len()..piece.end;
        if let Some(tag) = piece.named("TAGS") {
            scanned.tag = TagHash::of(tag);
        } else if let Some(key) = piece.named("UNIQ_KEY") {
            scanned.unique_key = range(key);
        } else if let Some(keys) = piece.named("KEYS") {
            scanned.keys = range(keys);
        } else if piece.named("WAIT").is_none()
            && let Some(pair) = piece.pair()
        {
            scanned.note(pair);
        }
    }
    scanned
}

/// Copies `text` without the reserved properties, and with a unique key. Returns where the key
/// lies, if the key is the producer's own.
#[cold]
pub fn rewrite(text: &[u8], out: &mut Vec<u8>, random: &mut fastrand::Rng) -> Range<usize> {
    out.clear();
    out.shrink_to(properties::MAX_BYTES);
    let mut unique_key = 0..0;
    for pair in properties::pairs(text).filter(|pair| !is_reserved(pair.name)) {
        properties::push(out, pair.name, pair.value);
        if pair.name == b"UNIQ_KEY" {
            unique_key = out.len() - 1 - pair.value.len()..out.len() - 1;
        }
    }
    if unique_key.is_empty() {
        let key = [ids::hex(random.u64(..)), ids::hex(random.u64(..))];
        properties::push(out, b"UNIQ_KEY", key.as_flattened());
    }
    unique_key
}
