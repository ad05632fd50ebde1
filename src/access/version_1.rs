//! Verifies peers whose certificates are of X.509 version 1, which rustls refuses. Apache's guide
//! to TLS makes such certificates, with `openssl x509 -req`. All others are left to rustls.
//!
//! A version 1 certificate must be within its dates, and either pinned or signed directly by a
//! trusted authority. Such a certificate has no alternative names, so a server's common name must
//! be the host that was called, unless the certificate is pinned.

use std::sync::Arc;
use std::time::Duration;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    CertificateDer as Der, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer,
    TrustAnchor, UnixTime,
};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct as Signed, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use webpki::RawPublicKeyEntity;
use x509_cert::der::{Any, Decode, Encode, Tag};
use x509_cert::{Certificate, Version};

use crate::protocol::tls;

#[derive(Debug)]
pub struct Trust {
    pub authorities: Arc<RootCertStore>,
    /// Certificates that are trusted as they are, at whichever address.
    pub pinned: Vec<Der<'static>>,
}

pub struct Version1(Certificate);

impl Version1 {
    /// None for every other version, and for what is no certificate.
    pub fn parse(der: &Der) -> Option<Self> {
        let certificate = Certificate::from_der(der).ok()?;
        let signed = certificate.tbs_certificate();
        (signed.version() == Version::V1 && signed.extensions().is_none())
            .then_some(Self(certificate))
    }

    pub fn names(&self, host: &ServerName) -> bool {
        let name = self.0.tbs_certificate().subject().common_name().ok().flatten();
        name.is_some_and(|name| name.value().eq_ignore_ascii_case(&host.to_str()))
    }

    fn public_key(&self) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
        let key = self.0.tbs_certificate().subject_public_key_info().to_der();
        key.map(Into::into).map_err(|_| CertificateError::BadEncoding)
    }

    fn check_dates(&self, now: UnixTime) -> Result<(), CertificateError> {
        let validity = self.0.tbs_certificate().validity();
        match Duration::from_secs(now.as_secs()) {
            now if now < validity.not_before.to_unix_duration() => {
                Err(CertificateError::NotValidYet)
            }
            now if now > validity.not_after.to_unix_duration() => Err(CertificateError::Expired),
            _ => Ok(()),
        }
    }

    /// An authority that is limited to certain names vouches for no certificate of this version.
    fn is_signed_by(
        &self,
        authority: &TrustAnchor,
        algorithms: &WebPkiSupportedAlgorithms,
    ) -> Option<bool> {
        // rustls keeps these sequences without their headers.
        let sequence = |content: &[u8]| Any::new(Tag::Sequence, content).ok()?.to_der().ok();
        let signed = self.0.tbs_certificate();
        if authority.name_constraints.is_some()
            || sequence(&authority.subject)? != signed.issuer().to_der().ok()?
        {
            return Some(false);
        }
        let named = Some(signed.signature().to_der().ok()?);
        let algorithms =
            algorithms.all.iter().filter(|it| sequence(&it.signature_alg_id()) == named);
        let key = sequence(&authority.subject_public_key_info)?.into();
        Some(verifies(&key, algorithms, &signed.to_der().ok()?, self.0.signature().as_bytes()?))
    }
}

fn verifies<'a>(
    key: &SubjectPublicKeyInfoDer,
    mut algorithms: impl Iterator<Item = &'a &'static dyn SignatureVerificationAlgorithm>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    RawPublicKeyEntity::try_from(key)
        .is_ok_and(|key| algorithms.any(|it| key.verify_signature(*it, message, signature).is_ok()))
}

/// Adds version 1 to `standard`, one of rustls's verifiers.
#[derive(Debug)]
pub struct Verifier<V: ?Sized> {
    standard: Arc<V>,
    trust: Trust,
    algorithms: WebPkiSupportedAlgorithms,
}

type Handshake = Result<HandshakeSignatureValid, Error>;

impl<V: ?Sized> Verifier<V> {
    pub fn new(standard: Arc<V>, trust: Trust) -> Self {
        Self { standard, trust, algorithms: tls::provider().signature_verification_algorithms }
    }

    /// `host` is the name of a server, and None for a client.
    fn check(
        &self,
        der: &Der,
        certificate: &Version1,
        host: Option<&ServerName>,
        now: UnixTime,
    ) -> Result<(), Error> {
        certificate.check_dates(now)?;
        if self.trust.pinned.iter().any(|pinned| pinned == der) {
            return Ok(());
        }
        let mut authorities = self.trust.authorities.roots.iter();
        if !authorities.any(|it| certificate.is_signed_by(it, &self.algorithms) == Some(true)) {
            return Err(CertificateError::UnknownIssuer.into());
        }
        match host {
            Some(host) if !certificate.names(host) => Err(Error::General(format!(
                "the server's certificate is of X.509 version 1, and its common name is not {}; \
                 issue one with that subjectAltName, or add this one to the file of --tls-ca",
                host.to_str()
            ))),
            _ => Ok(()),
        }
    }

    fn tls12(&self, message: &[u8], der: &Der, signed: &Signed) -> Handshake {
        let Some(certificate) = Version1::parse(der) else {
            return crypto::verify_tls12_signature(message, der, signed, &self.algorithms);
        };
        let of_scheme = self.algorithms.mapping.iter().filter(|it| it.0 == signed.scheme);
        let algorithms = of_scheme.flat_map(|(_, algorithms)| algorithms.iter());
        if !verifies(&certificate.public_key()?, algorithms, message, signed.signature()) {
            return Err(CertificateError::BadSignature.into());
        }
        Ok(HandshakeSignatureValid::assertion())
    }

    fn tls13(&self, message: &[u8], der: &Der, signed: &Signed) -> Handshake {
        let Some(certificate) = Version1::parse(der) else {
            return crypto::verify_tls13_signature(message, der, signed, &self.algorithms);
        };
        let key = certificate.public_key()?;
        crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }
}

impl ServerCertVerifier for Verifier<WebPkiServerVerifier> {
    fn verify_server_cert(
        &self,
        der: &Der,
        chain: &[Der],
        host: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(certificate) = Version1::parse(der) else {
            return self.standard.verify_server_cert(der, chain, host, ocsp, now);
        };
        self.check(der, &certificate, Some(host), now).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, message: &[u8], der: &Der, signed: &Signed) -> Handshake {
        self.tls12(message, der, signed)
    }

    fn verify_tls13_signature(&self, message: &[u8], der: &Der, signed: &Signed) -> Handshake {
        self.tls13(message, der, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}

impl ClientCertVerifier for Verifier<dyn ClientCertVerifier> {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.standard.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        der: &Der,
        chain: &[Der],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let Some(certificate) = Version1::parse(der) else {
            return self.standard.verify_client_cert(der, chain, now);
        };
        self.check(der, &certificate, None, now).map(|()| ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, message: &[u8], der: &Der, signed: &Signed) -> Handshake {
        self.tls12(message, der, signed)
    }

    fn verify_tls13_signature(&self, message: &[u8], der: &Der, signed: &Signed) -> Handshake {
        self.tls13(message, der, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.standard.supported_verify_schemes()
    }
}
