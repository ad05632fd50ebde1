//! Positions and identities, each a type of its own so that they cannot be mixed up.

use std::fmt;
use std::ops::{Add, AddAssign, RangeInclusive, Sub};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

macro_rules! position {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(
            Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        pub struct $name(pub u64);

        impl Add<u64> for $name {
            type Output = Self;
            fn add(self, distance: u64) -> Self {
                Self(self.0 + distance)
            }
        }

        impl AddAssign<u64> for $name {
            fn add_assign(&mut self, distance: u64) {
                self.0 += distance;
            }
        }

        /// The distance from an earlier position, or 0 from a later one.
        impl Sub for $name {
            type Output = u64;
            fn sub(self, earlier: Self) -> u64 {
                self.0.saturating_sub(earlier.0)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

position! {
    /// A byte position in the CommitLog.
    LogOffset
}
position! {
    /// A message's position in its queue, counted from 0.
    QueueOffset
}
position! {
    /// Wall-clock time in milliseconds since the Unix epoch.
    Timestamp
}

impl Timestamp {
    pub fn now() -> Self {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO);
        Self(since_epoch.as_secs() * 1000 + u64::from(since_epoch.subsec_millis()))
    }

    pub fn before(self, time: Duration) -> Self {
        Self(self.0.saturating_sub(time.as_millis().try_into().unwrap_or(u64::MAX)))
    }

    pub fn after(self, time: Duration) -> Self {
        Self(self.0.saturating_add(time.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

/// A time before the epoch becomes 0.
impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self(0).after(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
    }
}

/// A time that the platform cannot represent becomes the epoch.
impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        Self::UNIX_EPOCH.checked_add(Duration::from_millis(time.0)).unwrap_or(Self::UNIX_EPOCH)
    }
}

/// One generation of a topic. A topic that is deleted and created again gets a new id.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct TopicId(pub u32);

/// One generation of a consumer group.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct GroupId(pub u32);

/// One queue of one topic.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct QueueKey {
    pub topic: TopicId,
    pub queue: u32,
}

impl TopicId {
    /// Every queue that this topic can have.
    pub fn queues(self) -> RangeInclusive<QueueKey> {
        QueueKey { topic: self, queue: 0 }..=QueueKey { topic: self, queue: u32::MAX }
    }
}

/// Java's `String.hashCode` of a message's tag; 0 for no tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TagHash(pub i32);

impl TagHash {
    pub fn of(tag: &[u8]) -> Self {
        let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
        Self(if tag.is_ascii() {
            tag.iter().map(|&byte| byte.into()).fold(0, step)
        } else {
            String::from_utf8_lossy(tag).encode_utf16().fold(0, step)
        })
    }
}

/// A number as the 16 upper-case hexadecimal digits that message ids are made of.
#[inline(always)]
pub fn hex(number: u64) -> [u8; 16] {
    const ONES: u64 = u64::MAX / 255;
    // Spreads eight nibbles over eight bytes, and turns them all into digits at once.
    let digits = |half: u32| {
        let half = u64::from(half);
        let quarters = (half | half << 16) & 0x0000_FFFF_0000_FFFF;
        let bytes = (quarters | quarters << 8) & 0x00FF_00FF_00FF_00FF;
        let nibbles = (bytes | bytes << 4) & (ONES * 15);
        let is_letter = (nibbles + ONES * 6) >> 4 & ONES;
        u128::from(nibbles + ONES * u64::from(b'0') + is_letter * 7)
    };
    (digits((number >> 32) as u32) << 64 | digits(number as u32)).to_be_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tag_hashes_are_javas() {
        for (tag, hash) in [("", 0), ("TagA", 2598919), ("订单", 1129459), ("payment", -786681338)]
        {
            assert_eq!(TagHash::of(tag.as_bytes()), TagHash(hash), "{tag}");
        }
        assert_eq!(TagHash::of("😀".as_bytes()), TagHash(0xD83D * 31 + 0xDE00));
    }

    #[test]
    fn hex_is_padded_and_upper_case() {
        assert_eq!(&hex(0x2a9f), b"0000000000002A9F");
        assert_eq!(&hex(0xFEDC_BA98_7654_3210), b"FEDCBA9876543210");
    }
}
