//! Certificates and keys from PEM. No error quotes what it was given.

use std::io;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};

#[allow(deprecated, reason = "the other provider adds post-quantum keys, and a far longer build")]
pub fn provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

pub fn authorities(pem: &[u8]) -> io::Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    certificates(pem)?.into_iter().try_for_each(|it| roots.add(it)).map_err(io::Error::other)?;
    Ok(roots.into())
}

/// A certificate with its chain, and its key.
pub fn identity(chain: &[u8], key: &[u8]) -> io::Result<Arc<SingleCertAndKey>> {
    let chain = certificates(chain)?;
    let key = PrivateKeyDer::from_pem_slice(without_mark(key)).map_err(|_| {
        io::Error::other("there is no private key in PEM form, or it has a passphrase")
    })?;
    match CertifiedKey::from_der(chain, key, &provider()) {
        Ok(pair) => Ok(Arc::new(pair.into())),
        Err(rustls::Error::InconsistentKeys(_)) => {
            Err(io::Error::other("the key is not that of the first certificate"))
        }
        Err(error) => Err(io::Error::other(error)),
    }
}

pub fn client_config(
    authorities: Arc<RootCertStore>,
    identity: Option<Arc<SingleCertAndKey>>,
) -> io::Result<Arc<ClientConfig>> {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(authorities);
    Ok(Arc::new(match identity {
        Some(identity) => builder.with_client_cert_resolver(identity),
        None => builder.with_no_client_auth(),
    }))
}

/// What the certificate of the server at `host:port` must name.
pub fn server_name(address: &str) -> io::Result<ServerName<'static>> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(io::Error::other)
}

fn certificates(pem: &[u8]) -> io::Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(without_mark(pem)).collect();
    let all = all.ok().filter(|all| !all.is_empty());
    all.ok_or_else(|| io::Error::other("there is no certificate in PEM form"))
}

fn without_mark(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}
