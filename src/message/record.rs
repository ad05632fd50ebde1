//! RocketMQ's message record. The log stores it as clients read it, so a pull only copies.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use super::{LogOffset, QueueOffset, TagHash, Timestamp, properties};

const MAGIC: u32 = 0xDAA3_20A7;
pub const TRANSACTION_BITS: u32 = 0xC;
pub const COMMITTED: u32 = 0x8;
const BORN_HOST_V6: u32 = 0x10;
const STORE_HOST_V6: u32 = 0x20;

const QUEUE_ID_AT: usize = 12;
const QUEUE_OFFSET_AT: usize = 20;
const LOG_OFFSET_AT: usize = 28;
const SYS_FLAG_AT: usize = 36;
const BORN_HOST_AT: usize = 48;

/// The most bytes that come before the body: both hosts IPv6.
pub const MAX_HEAD_BYTES: usize = 112;

/// The largest record that still leaves room for the header of the 16 MiB frame that carries it.
pub const MAX_BYTES: usize = (16 << 20) - 512;

#[derive(Debug, thiserror::Error)]
pub enum TooLarge {
    #[error("the properties take {0} bytes, and the limit is {limit}", limit = properties::MAX_BYTES)]
    Properties(usize),
    #[error("a record of {0} bytes would not fit in a 16 MiB pull reply")]
    Record(usize),
}

/// A socket address as a record holds it: 4 or 16 bytes of IP, then 4 of port.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    bytes: [u8; 20],
    v6: bool,
}

impl Host {
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..host_len(self.v6)]
    }

    pub fn address(&self) -> SocketAddr {
        let ([a, b, c, d, ..], [v6 @ .., _, _, _, _]) = (self.bytes, self.bytes);
        let ip = if self.v6 { IpAddr::from(v6) } else { IpAddr::from([a, b, c, d]) };
        let end = host_len(self.v6);
        SocketAddr::new(ip, u16::from_be_bytes([self.bytes[end - 2], self.bytes[end - 1]]))
    }
}

/// The id by which clients find a record: the broker's address and the log offset.
pub fn offset_id(host: &Host, offset: LogOffset) -> String {
    let bytes = host.as_bytes().iter().copied().chain(offset.0.to_be_bytes());
    bytes.map(|byte| format!("{byte:02X}")).collect()
}

impl From<SocketAddr> for Host {
    fn from(address: SocketAddr) -> Self {
        let mut bytes = [0; 20];
        let ip = address.ip().to_canonical();
        match ip {
            IpAddr::V4(ip) => bytes[..4].copy_from_slice(&ip.octets()),
            IpAddr::V6(ip) => bytes[..16].copy_from_slice(&ip.octets()),
        }
        let end = host_len(ip.is_ipv6());
        bytes[end - 2..end].copy_from_slice(&address.port().to_be_bytes());
        Self { bytes, v6: ip.is_ipv6() }
    }
}

const fn host_len(v6: bool) -> usize {
    if v6 { 20 } else { 8 }
}

/// A message as its producer gave it: everything but the [`Stamps`].
#[derive(Clone, Copy, Debug)]
pub struct Draft<'a> {
    pub topic: &'a str,
    pub queue: u32,
    pub flag: i32,
    pub sys_flag: u32,
    pub born_at: i64,
    pub born_host: &'a Host,
    pub store_host: &'a Host,
    pub reconsume_times: i32,
    /// The log offset of the half message that this one commits, or 0.
    pub half_offset: LogOffset,
    pub body: &'a [u8],
    /// The producer's properties, then the broker's. The two parts are joined as they are.
    pub properties: [&'a [u8]; 2],
}

impl Draft<'_> {
    pub fn head_len(&self) -> usize {
        72 + host_len(self.born_host.v6) + host_len(self.store_host.v6)
    }

    pub fn properties_len(&self) -> usize {
        self.properties[0].len() + self.properties[1].len()
    }

    pub fn encoded_len(&self) -> usize {
        self.head_len() + self.body.len() + 1 + self.topic.len() + 2 + self.properties_len()
    }

    #[inline]
    pub fn check(&self) -> Result<(), TooLarge> {
        match (self.properties_len(), self.encoded_len()) {
            (length, _) if length > properties::MAX_BYTES => Err(TooLarge::Properties(length)),
            (_, length) if length > MAX_BYTES => Err(TooLarge::Record(length)),
            _ => Ok(()),
        }
    }

    /// Appends the record with blank stamps, and returns the full CRC-32 of the body.
    /// The caller has checked the lengths of the topic and the properties.
    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) -> u32 {
        let body_crc = crc32fast::hash(self.body);
        let sys_flag = self.sys_flag & !(BORN_HOST_V6 | STORE_HOST_V6)
            | if self.born_host.v6 { BORN_HOST_V6 } else { 0 }
            | if self.store_host.v6 { STORE_HOST_V6 } else { 0 };

        let mut head = [0; MAX_HEAD_BYTES];
        let mut put = |at: usize, bytes: &[u8]| head[at..at + bytes.len()].copy_from_slice(bytes);
        put(0, &(self.encoded_len() as u32).to_be_bytes());
        put(4, &MAGIC.to_be_bytes());
        put(8, &(body_crc & 0x7FFF_FFFF).to_be_bytes());
        put(QUEUE_ID_AT, &self.queue.to_be_bytes());
        put(16, &self.flag.to_be_bytes());
        put(SYS_FLAG_AT, &sys_flag.to_be_bytes());
        put(40, &self.born_at.to_be_bytes());
        // A host is copied whole: an IPv4 one ends in zeros, which later fields overwrite.
        put(BORN_HOST_AT, &self.born_host.bytes);
        put(BORN_HOST_AT + host_len(self.born_host.v6) + 8, &self.store_host.bytes);
        let head_len = self.head_len();
        put(head_len - 16, &self.reconsume_times.to_be_bytes());
        put(head_len - 12, &self.half_offset.0.to_be_bytes());
        put(head_len - 4, &(self.body.len() as u32).to_be_bytes());

        out.reserve(self.encoded_len());
        out.extend_from_slice(&head[..head_len]);
        out.extend_from_slice(self.body);
        out.push(self.topic.len() as u8);
        out.extend_from_slice(self.topic.as_bytes());
        out.extend_from_slice(&(self.properties_len() as u16).to_be_bytes());
        out.extend_from_slice(self.properties[0]);
        out.extend_from_slice(self.properties[1]);
        body_crc
    }
}

/// The three fields that the log fills in, together, so that queue order is log order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamps {
    pub queue_offset: QueueOffset,
    pub log_offset: LogOffset,
    pub stored_at: Timestamp,
}

impl Stamps {
    /// Writes the stamps into the head of an encoded record.
    #[inline]
    pub fn write(&self, record: &mut [u8]) {
        let time_at = stored_at_position(be_u32(record, SYS_FLAG_AT));
        record[QUEUE_OFFSET_AT..][..8].copy_from_slice(&self.queue_offset.0.to_be_bytes());
        record[LOG_OFFSET_AT..][..8].copy_from_slice(&self.log_offset.0.to_be_bytes());
        record[time_at..][..8].copy_from_slice(&self.stored_at.0.to_be_bytes());
    }
}

fn stored_at_position(sys_flag: u32) -> usize {
    BORN_HOST_AT + host_len(sys_flag & BORN_HOST_V6 != 0)
}

/// An encoded record whose lengths agree with each other.
#[derive(Clone, Debug)]
pub struct Record<'a> {
    bytes: &'a [u8],
    body: Range<usize>,
    properties_at: usize,
}

impl<'a> Record<'a> {
    /// Reads the record at the start of `bytes`.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let bytes = bytes.get(..u32::from_be_bytes(*bytes.first_chunk()?) as usize)?;
        if bytes.len() < BORN_HOST_AT || be_u32(bytes, 4) != MAGIC {
            return None;
        }
        let sys_flag = be_u32(bytes, SYS_FLAG_AT);
        let body_at = stored_at_position(sys_flag) + 24 + host_len(sys_flag & STORE_HOST_V6 != 0);
        let body_end = body_at + be_u32(bytes.get(..body_at)?, body_at - 4) as usize;
        let properties_at = body_end + 1 + usize::from(*bytes.get(body_end)?) + 2;
        let properties_len = u16::from_be_bytes(*bytes.get(..properties_at)?.last_chunk()?);
        (properties_at + usize::from(properties_len) == bytes.len()).then_some(Self {
            bytes,
            body: body_at..body_end,
            properties_at,
        })
    }

    /// A record that a reader of the store has served, and so has checked.
    #[inline]
    pub fn stored(bytes: &'a [u8]) -> Self {
        Self::parse(bytes).expect("the log holds records")
    }

    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The fields before the body.
    pub fn head(&self) -> &'a [u8] {
        &self.bytes[..self.body.start]
    }

    pub fn body(&self) -> &'a [u8] {
        &self.bytes[self.body.clone()]
    }

    pub fn topic(&self) -> &'a [u8] {
        &self.bytes[self.body.end + 1..self.properties_at - 2]
    }

    pub fn properties(&self) -> &'a [u8] {
        &self.bytes[self.properties_at..]
    }

    pub fn queue(&self) -> u32 {
        be_u32(self.bytes, QUEUE_ID_AT)
    }

    /// Empty if the topic is not UTF-8, which never happens in a stored record.
    pub fn topic_name(&self) -> &'a str {
        str::from_utf8(self.topic()).unwrap_or_default()
    }

    pub fn property(&self, name: &str) -> Option<&'a [u8]> {
        properties::get(self.properties(), name)
    }

    pub fn sys_flag(&self) -> u32 {
        be_u32(self.bytes, SYS_FLAG_AT)
    }

    pub fn born_at(&self) -> i64 {
        be_u64(self.bytes, 40) as i64
    }

    pub fn reconsume_times(&self) -> i32 {
        be_u32(self.bytes, self.body.start - 16) as i32
    }

    pub fn born_host(&self) -> Host {
        self.host(BORN_HOST_AT, BORN_HOST_V6)
    }

    pub fn store_host(&self) -> Host {
        self.host(stored_at_position(be_u32(self.bytes, SYS_FLAG_AT)) + 8, STORE_HOST_V6)
    }

    fn host(&self, at: usize, v6_bit: u32) -> Host {
        let mut host = Host { bytes: [0; 20], v6: be_u32(self.bytes, SYS_FLAG_AT) & v6_bit != 0 };
        let length = host_len(host.v6);
        host.bytes[..length].copy_from_slice(&self.bytes[at..at + length]);
        host
    }

    /// Appends the record as a consumer gets it: with this count, and these further properties.
    #[inline]
    pub fn write_delivered(&self, reconsume_times: i32, added: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(self.bytes);
        out.extend_from_slice(added);
        let mut put =
            |at: usize, bytes: &[u8]| out[start + at..][..bytes.len()].copy_from_slice(bytes);
        put(0, &((self.bytes.len() + added.len()) as u32).to_be_bytes());
        put(self.body.start - 16, &reconsume_times.to_be_bytes());
        put(
            self.properties_at - 2,
            &((self.properties().len() + added.len()) as u16).to_be_bytes(),
        );
    }

    /// The message, to be stored anew.
    pub fn draft(&self, born_host: &'a Host, store_host: &'a Host) -> Draft<'a> {
        Draft {
            topic: self.topic_name(),
            queue: self.queue(),
            flag: be_u32(self.bytes, 16) as i32,
            sys_flag: self.sys_flag(),
            born_at: self.born_at(),
            born_host,
            store_host,
            reconsume_times: self.reconsume_times(),
            half_offset: LogOffset(be_u64(self.bytes, self.body.start - 12)),
            body: self.body(),
            properties: [self.properties(), &[]],
        }
    }

    pub fn tag_hash(&self) -> TagHash {
        TagHash::of(properties::get(self.properties(), "TAGS").unwrap_or_default())
    }

    pub fn stamps(&self) -> Stamps {
        let time_at = stored_at_position(be_u32(self.bytes, SYS_FLAG_AT));
        Stamps {
            queue_offset: QueueOffset(be_u64(self.bytes, QUEUE_OFFSET_AT)),
            log_offset: LogOffset(be_u64(self.bytes, LOG_OFFSET_AT)),
            stored_at: Timestamp(be_u64(self.bytes, time_at)),
        }
    }
}

/// The big-endian number at `at`, which the caller knows to be in bounds.
#[inline]
pub fn be_u32(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes(bytes[at..at + 4].try_into().expect("four bytes"))
}

/// The big-endian number at `at`, which the caller knows to be in bounds.
#[inline]
pub fn be_u64(bytes: &[u8], at: usize) -> u64 {
    u64::from_be_bytes(bytes[at..at + 8].try_into().expect("eight bytes"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(born: &str, store: &str) -> Vec<u8> {
        let host = |text: &str| Host::from(text.parse::<SocketAddr>().unwrap());
        let draft = Draft {
            topic: "T",
            queue: 3,
            flag: 0,
            sys_flag: STORE_HOST_V6,
            born_at: 1,
            born_host: &host(born),
            store_host: &host(store),
            reconsume_times: 2,
            half_offset: Default::default(),
            body: b"123456789",
            properties: [b"TAGS\x01TagA\x02", b"k\x01v\x02"],
        };
        let mut bytes = Vec::new();
        draft.encode(&mut bytes);
        assert_eq!(bytes.len(), draft.encoded_len());
        bytes
    }

    #[test]
    fn an_ipv4_record_has_rocketmqs_layout() {
        let bytes = encode("[::ffff:10.0.0.1]:7", "192.168.0.1:10911");
        assert_eq!(bytes.len(), 91 + 9 + 1 + 14);
        assert_eq!(be_u32(&bytes, 8), 0x4BF4_3926);
        assert_eq!(be_u32(&bytes, 36), 0);
        assert_eq!(bytes[48..56], [10, 0, 0, 1, 0, 0, 0, 7]);
        assert_eq!(be_u64(&bytes, 64), 0xC0A8_0001_0000_2A9F);
        assert_eq!((be_u32(&bytes, 72), be_u64(&bytes, 76), be_u32(&bytes, 84)), (2, 0, 9));
    }

    #[test]
    fn records_read_back_under_every_mix_of_address_families() {
        let stamps = Stamps {
            queue_offset: QueueOffset(5),
            log_offset: LogOffset(6),
            stored_at: Timestamp(7),
        };
        for born in ["127.0.0.1:1", "[::1]:1"] {
            for store in ["127.0.0.1:2", "[::1]:2"] {
                let mut bytes = encode(born, store);
                stamps.write(&mut bytes);
                let record = Record::parse(&bytes).unwrap();
                assert_eq!((record.stamps(), record.queue()), (stamps, 3));
                assert_eq!(record.body(), b"123456789");
                assert_eq!(record.tag_hash(), TagHash(2598919));
                assert!((0..bytes.len()).all(|cut| Record::parse(&bytes[..cut]).is_none()));
            }
        }
    }
}
