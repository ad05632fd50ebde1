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
    certified_key(chain, key).map(|pair| Arc::new(pair.into()))
}

pub fn certified_key(chain: &[u8], key: &[u8]) -> io::Result<CertifiedKey> {
    let chain = certificates(chain)?;
    let key = PrivateKeyDer::from_pem_slice(without_mark(key)).map_err(|_| {
        io::Error::other(
            "there is no private key in PEM form, or it has a passphrase; `openssl pkey -in FILE` \
             prints a key without one",
        )
    })?;
    let key = provider().key_provider.load_private_key(key).map_err(|_| {
        io::Error::other(
            "the key is not RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519",
        )
    })?;
    // Only as an authority does rustls read a certificate of X.509 version 1. The parsed authority
    // has the public key without the header of its sequence.
    let mut parsed = RootCertStore::empty();
    parsed.add(chain[0].clone()).map_err(io::Error::other)?;
    let certified = &parsed.roots[0].subject_public_key_info;
    if key.public_key().is_some_and(|own| !own.ends_with(certified)) {
        return Err(io::Error::other("the key is not that of the first certificate"));
    }
    Ok(CertifiedKey::new(chain, key))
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

/// The certificates in `pem`, of which there must be at least one.
pub fn certificates(pem: &[u8]) -> io::Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(without_mark(pem)).collect();
    let all = all.ok().filter(|all| !all.is_empty());
    all.ok_or_else(|| io::Error::other("there is no certificate in PEM form"))
}

fn without_mark(pem: &[u8]) -> &[u8] {
    pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem)
}
