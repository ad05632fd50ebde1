//! The broker's addresses. Nothing is sent, and nothing is listened on.

use std::io::ErrorKind;
use std::net::SocketAddr;

use super::Finding;
use crate::broker::{Config, VIP_DISTANCE};
use crate::runtime::host;

pub fn examine(config: &Config, http: Option<SocketAddr>, is_running: bool) -> Vec<Finding> {
    let main = config.listen;
    let vip = SocketAddr::new(main.ip(), main.port().saturating_sub(VIP_DISTANCE));
    let mut findings = vec![listener("listen", &[main, vip], is_running), advertised(config)];
    findings.extend(http.map(|address| listener("http", &[address], is_running)));
    findings
}

fn listener(flag: &'static str, addresses: &[SocketAddr], is_running: bool) -> Finding {
    for &address in addresses {
        let Err(error) = host::bind(address) else { continue };
        if is_running && error.kind() == ErrorKind::AddrInUse {
            return Finding::new(flag, format!("{address} is taken, as the broker is running"));
        }
        return Finding::new(flag, format!("cannot listen on {address}: {error}")).fail(format!(
            "choose a free port above 1025 on an address of this host with --{flag}"
        ));
    }
    let addresses = Vec::from_iter(addresses.iter().map(SocketAddr::to_string));
    Finding::new(flag, format!("nothing else listens on {}", addresses.join(" or ")))
}

fn advertised(config: &Config) -> Finding {
    let (ip, listened) = (config.advertise.ip(), config.listen.ip());
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
    let is_own = ip.is_loopback() || interfaces.iter().any(|interface| interface.ip() == ip);
    let finding = |found| Finding::new("advertise", format!("{ip} {found}"));
    if !is_own {
        finding("is not an address of this host")
            .warn("unless NAT forwards it here, set --advertise to one of `ip address`")
    } else if ip != listened && !listened.is_unspecified() {
        finding("is this host's, but the broker does not listen on it")
            .warn("give --listen the same address, or a wildcard")
    } else if ip.is_loopback() {
        finding("is this host's, and reaches no client elsewhere")
            .warn_if(!listened.is_loopback(), "set --advertise to the address that clients use")
    } else {
        finding("is this host's")
    }
}
