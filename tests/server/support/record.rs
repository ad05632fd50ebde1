//! Reads records field by field as Apache's clients do, sharing no code with the broker.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use bytes::Buf;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub size: usize,
    pub queue: u32,
    pub flag: i32,
    pub queue_offset: u64,
    pub log_offset: u64,
    pub sys_flag: u32,
    pub born_at: u64,
    pub born_host: SocketAddr,
    pub stored_at: u64,
    pub store_host: SocketAddr,
    pub reconsume_times: i32,
    pub half_offset: u64,
    pub body: Vec<u8>,
    pub topic: String,
    pub properties: BTreeMap<String, String>,
}

impl Record {
    /// Takes one record off the front of `bytes`, checking its magic, checksum and size.
    pub fn take(bytes: &mut &[u8]) -> Self {
        let before = bytes.len();
        let size = bytes.get_u32() as usize;
        assert_eq!(bytes.get_u32(), 0xDAA3_20A7, "the magic");
        let body_crc = bytes.get_u32();
        let (queue, flag) = (bytes.get_u32(), bytes.get_i32());
        let (queue_offset, log_offset) = (bytes.get_u64(), bytes.get_u64());
        let sys_flag = bytes.get_u32();
        let (born_at, born_host) = (bytes.get_u64(), host(bytes, sys_flag & 0x10 != 0));
        let (stored_at, store_host) = (bytes.get_u64(), host(bytes, sys_flag & 0x20 != 0));
        let reconsume_times = bytes.get_i32();
        let half_offset = bytes.get_u64();
        let body = prefixed(bytes, 4).to_vec();
        let topic = str::from_utf8(prefixed(bytes, 1)).unwrap().into();
        let pairs = str::from_utf8(prefixed(bytes, 2)).unwrap().split('\u{2}');
        let pairs = pairs.filter_map(|pair| pair.split_once('\u{1}'));
        let properties = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        assert_eq!(before - bytes.len(), size, "the total size");
        assert_eq!(body_crc, crc32fast::hash(&body) & 0x7FFF_FFFF, "the body's checksum");
        Self {
            size,
            queue,
            flag,
            queue_offset,
            log_offset,
            sys_flag,
            born_at,
            born_host,
            stored_at,
            store_host,
            reconsume_times,
            half_offset,
            body,
            topic,
            properties,
        }
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

fn host(bytes: &mut &[u8], v6: bool) -> SocketAddr {
    let ip: IpAddr = if v6 {
        Ipv6Addr::from(bytes.get_u128()).into()
    } else {
        Ipv4Addr::from(bytes.get_u32()).into()
    };
    (ip, u16::try_from(bytes.get_u32()).unwrap()).into()
}

fn prefixed<'a>(bytes: &mut &'a [u8], width: usize) -> &'a [u8] {
    let length = usize::try_from(bytes.get_int(width)).expect("a length that is not negative");
    bytes.split_off(..length).unwrap()
}
