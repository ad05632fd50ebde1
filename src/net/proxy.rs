//! The header of the PROXY protocol, versions 1 and 2, in which a load balancer names its client.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::sync::{Arc, Once};

use ipnet::IpNet;
use proxy_header::{Error, ParseConfig, ProxyHeader};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

/// Balancers add some hundred bytes of their own fields.
const MAX_HEADER_BYTES: usize = 2048;
/// The first byte of each version. Neither a frame nor a TLS record can start with one.
const FIRST_BYTES: &[u8] = b"P\r";
/// HTTP/2 begins with the same letter as version 1.
const HTTP_2: &[u8; 3] = b"PRI";

/// The peers whose headers are believed. Anybody can write such a header.
#[derive(Clone, Debug, Default)]
pub struct TrustedProxies(Arc<[IpNet]>);

impl FromStr for TrustedProxies {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let network = |text: &str| {
            text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| {
                format!("{text:?} is neither an IP address nor a network such as 10.0.0.0/24")
            })
        };
        text.split(',').map(str::trim).map(network).collect::<Result<_, _>>().map(Self)
    }
}

impl TrustedProxies {
    /// Waits for the first bytes from `peer`, takes a header if they begin one, and returns the
    /// address that the client is to be known by.
    pub async fn client_address(
        &self,
        stream: &mut TcpStream,
        peer: SocketAddr,
    ) -> io::Result<SocketAddr> {
        let mut first = [0; HTTP_2.len()];
        if stream.peek(&mut first).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if !FIRST_BYTES.contains(&first[0]) || first == *HTTP_2 {
            return Ok(peer);
        }
        let Some(client) = take_header(stream).await? else { return Ok(peer) };
        if self.0.iter().any(|network| network.contains(&peer.ip().to_canonical())) {
            return Ok(client);
        }
        static WARNING: Once = Once::new();
        WARNING.call_once(|| {
            let ip = peer.ip();
            tracing::warn!("clients behind {ip} are known by its address; see --trusted-proxies")
        });
        Ok(peer)
    }
}

/// Reads nothing past the header. A header that a balancer sends for its own checks names no
/// client.
async fn take_header(stream: &mut TcpStream) -> io::Result<Option<SocketAddr>> {
    let (mut buffer, mut taken) = (vec![0; MAX_HEADER_BYTES], 0);
    while taken < buffer.len() {
        let seen = match stream.peek(&mut buffer[taken..]).await? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            more => taken + more,
        };
        let (client, end) = match ProxyHeader::parse(&buffer[..seen], ParseConfig::default()) {
            Ok((header, end)) => (Some(header.proxied_address().map(|it| it.source)), end),
            Err(Error::BufferTooShort) => (None, seen),
            Err(_) => return Err(io::Error::other("it starts with no frame and no PROXY header")),
        };
        taken += stream.read_exact(&mut buffer[taken..end]).await?;
        if let Some(client) = client {
            return Ok(client);
        }
    }
    Err(io::Error::other(format!("its PROXY header is over the limit of {MAX_HEADER_BYTES} bytes")))
}
