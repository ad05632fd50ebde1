//! Reads the values of flags as people write them.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use bytesize::ByteSize;

use crate::client::cluster::split_name_servers;
use crate::controller::MAX_CONTROLLERS;
pub use crate::display::format::count;
pub use crate::display::times::duration;
use crate::limit::Rate;
use crate::message::Timestamp;
use crate::message::names::{self, NameError};

/// A size such as `16MiB`, `1g` or `4096`. A bare `k`, `m` or `g` is binary, as in Java's flags.
pub fn size(text: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
    let text = text.trim();
    let binary = text.ends_with(['k', 'K', 'm', 'M', 'g', 'G', 't', 'T']);
    let size = format!("{text}{}", if binary { "iB" } else { "" }).parse::<ByteSize>();
    let size = size.map_err(|_| "write a size such as 512KiB, 16MiB or 1GiB")?.as_u64();
    match (*range.start(), *range.end()) {
        (least, _) if size < least => Err(format!("it must be at least {}", ByteSize(least))),
        (_, most) if size > most => Err(format!("it must be at most {}", ByteSize(most))),
        _ => Ok(size),
    }
}

pub fn retention_size(text: &str) -> Result<u64, String> {
    size(text, 1 << 20..=u64::MAX)
}

/// The time that `--since` and `--until` leave.
pub fn between(since: Option<Timestamp>, until: Option<Timestamp>) -> io::Result<Range<Timestamp>> {
    let time = since.unwrap_or_default()..until.unwrap_or(Timestamp(u64::MAX));
    match time.is_empty() {
        true => Err(io::Error::other("--since must be earlier than --until, as 2h is than 1h")),
        false => Ok(time),
    }
}

pub fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(duration(text)?).filter(|time| !time.is_zero()).ok_or_else(|| "it must be above 0".into())
}

/// A limit on a rate, unless it is `none`.
#[derive(Clone, Copy, Debug)]
pub struct Limit(pub Option<Rate>);

pub fn limit(text: &str) -> Result<Limit, String> {
    Rate::parse_or_none(text).map(Limit)
}

pub fn topic(text: &str) -> Result<String, NameError> {
    names::topic(text.as_bytes()).map(String::from)
}

pub fn group(text: &str) -> Result<String, NameError> {
    names::group(text.as_bytes()).map(String::from)
}

/// A queue's number, and its broker if that is given.
#[derive(Clone, Debug)]
pub struct QueueName {
    pub broker: Option<String>,
    pub id: u32,
}

pub fn queue(text: &str) -> Result<QueueName, &'static str> {
    let (broker, id) = text.rsplit_once('/').map_or((None, text), |it| (Some(it.0.into()), it.1));
    Ok(QueueName { broker, id: id.parse().map_err(|_| "write a queue as in 2 or broker-a/2")? })
}

/// What ends a message in a stream of bytes.
#[derive(Clone, Debug)]
pub struct Delimiter(pub Vec<u8>);

/// Any text, in which `\n`, `\r`, `\t`, `\0` and `\\` stand for what they do in C.
pub fn delimiter(text: &str) -> Result<Delimiter, String> {
    let (mut rest, mut bytes) = (text.bytes(), Vec::new());
    while let Some(byte) = rest.next() {
        bytes.push(match (byte == b'\\').then(|| rest.next()) {
            None => byte,
            Some(Some(b'n')) => b'\n',
            Some(Some(b'r')) => b'\r',
            Some(Some(b't')) => b'\t',
            Some(Some(b'0')) => 0,
            Some(Some(b'\\')) => b'\\',
            Some(_) => return Err(r"the escapes are \n, \r, \t, \0 and \\".into()),
        });
    }
    Ok(Delimiter(bytes))
}

/// `host:port`, resolved now.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let mut addresses = text.to_socket_addrs().map_err(|error| {
        format!("{error}; write an address with its port, such as 127.0.0.1:10911 or [::1]:10911")
    })?;
    addresses.next().ok_or_else(|| "the name has no address".into())
}

pub fn address_or_off(text: &str) -> Result<Option<SocketAddr>, String> {
    (!text.trim().eq_ignore_ascii_case("off")).then(|| address(text)).transpose()
}

/// How this host reaches a server that listens on `address`.
pub fn reachable(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address.to_string()
}

/// Where a broker tells its clients that it is.
#[derive(Clone, Debug)]
pub struct Advertised {
    /// The port is 0 if none is given.
    pub address: SocketAddr,
    /// The host name that `address` was resolved from.
    pub name: Option<String>,
}

/// The host and the port, if there is a port. The colons of an IPv6 address are none.
pub fn split_port(text: &str) -> Option<(&str, &str)> {
    text.rsplit_once(':').filter(|(host, _)| !host.contains(':') || host.ends_with(']'))
}

/// As [`address`], but the port may be left out.
pub fn advertised(text: &str) -> Result<Advertised, String> {
    if let Ok(address) = text.parse().or_else(|_| text.parse::<IpAddr>().map(|ip| (ip, 0).into())) {
        return Ok(Advertised { address, name: None });
    }
    let (host, port) = split_port(text).unwrap_or((text, "0"));
    let address = address(&format!("{host}:{port}")).map_err(
        |_| "write an IP address or a name that this host resolves, with or without a port",
    )?;
    // The resolver also takes other spellings of an IP address, such as 127.1.
    let is_name = host.contains(|it: char| it.is_ascii_alphabetic()) && !host.contains(':');
    Ok(Advertised { address, name: is_name.then(|| host.into()) })
}

/// Name servers as RocketMQ lists them: `host:port;host:port`. A name is resolved at each
/// connection.
#[derive(Clone, Debug)]
pub struct NameServers(pub Vec<String>);

pub fn name_servers(text: &str) -> Result<NameServers, String> {
    let problem = "write addresses with their ports, such as '10.0.0.1:9876;10.0.0.2:9876'";
    split_name_servers(text).map(NameServers).ok_or_else(|| problem.into())
}

pub fn controllers(text: &str) -> Result<NameServers, String> {
    let problem = "write addresses with their ports, such as '10.0.0.1:9878;10.0.0.2:9878'";
    let NameServers(all) = name_servers(text).map_err(|_| problem)?;
    match all.iter().enumerate().find(|&(at, it)| all[..at].contains(it)) {
        Some((_, twice)) => Err(format!("{twice} is there twice")),
        None if all.len() > MAX_CONTROLLERS => {
            Err(format!("a group has a limit of {MAX_CONTROLLERS} controllers"))
        }
        None => Ok(NameServers(all)),
    }
}

/// One server's `host:port`.
pub fn server(text: &str) -> Result<String, &'static str> {
    match name_servers(text).as_ref().map(|it| &it.0[..]) {
        Ok([one]) => Ok(one.clone()),
        _ => Err("write one address with its port, such as 10.0.0.1:9878"),
    }
}

/// A broker's or a cluster's name. Clients put these into JSON that they split by hand.
pub fn name(text: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if (1..=100).contains(&text.len()) && text.chars().all(allowed) {
        Ok(text.into())
    } else {
        Err("a name has 1 to 100 letters, digits, dots, hyphens and underscores".into())
    }
}

/// Clients name their zone freely, so any text will do.
pub fn zone(text: &str) -> Result<String, &'static str> {
    let is_valid = !text.trim().is_empty() && text.len() <= 127;
    is_valid.then(|| text.into()).ok_or("a zone has 1 to 127 bytes, and is not blank")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_write_them() {
        let table = [
            ("16MiB", 16 << 20),
            ("16 mib", 16 << 20),
            ("1g", 1 << 30),
            ("1.5KiB", 1536),
            ("2MB", 2_000_000),
            ("77", 77),
        ];
        for (text, bytes) in table {
            assert_eq!(size(text, 0..=u64::MAX), Ok(bytes), "{text}");
        }
        for text in ["", "big", "-1", "1XB", "5"] {
            assert!(size(text, 10..=u64::MAX).is_err(), "{text}");
        }
    }
}
