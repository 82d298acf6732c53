//! The serving certificate, replaceable while connections come in.

pub(crate) mod authority;
pub(crate) mod files;

use std::sync::Arc;

use arc_swap::ArcSwapOption;
use jiff::Timestamp;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;

use super::health::Component;

pub(crate) const COMPONENT: &str = "certificate";

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("there is no PEM certificate in it")]
    NoCertificate,
    #[error("there is no PEM private key in it")]
    NoKey,
    #[error("the key does not belong to the certificate, or cannot be used: {0}")]
    Unusable(#[from] rustls::Error),
    #[error("{0}: {1}")]
    Unreadable(String, std::io::Error),
}

#[derive(Debug, Default)]
pub struct ServingCertificate(ArcSwapOption<CertifiedKey>);

impl ResolvesServerCert for ServingCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.load_full()
    }
}

pub fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub(crate) fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    match chain {
        Ok(chain) if !chain.is_empty() => Ok(chain),
        _ => Err(TlsError::NoCertificate),
    }
}

/// Returns the start and the end of a certificate's validity.
pub(crate) fn validity(certificate: &CertificateDer<'_>) -> Option<[Timestamp; 2]> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let time = |time: x509_parser::time::ASN1Time| Timestamp::from_second(time.timestamp()).ok();
    Some([
        time(parsed.validity().not_before)?,
        time(parsed.validity().not_after)?,
    ])
}

/// Returns the certificates in `pem`, or the system's trusted roots if there is no `pem`.
pub(crate) fn roots_or_system(
    pem: Option<&[u8]>,
) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    match pem {
        Some(pem) => certificates(pem),
        None => Ok(rustls_native_certs::load_native_certs().certs),
    }
}

pub fn client_config(authority: Option<&[u8]>) -> Result<rustls::ClientConfig, TlsError> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(roots_or_system(authority)?);
    let builder = rustls::ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}

fn trust_roots(pem: &[u8]) -> Result<rustls::RootCertStore, TlsError> {
    let mut roots = rustls::RootCertStore::empty();
    for certificate in certificates(pem)? {
        roots.add(certificate)?;
    }
    Ok(roots)
}

impl ServingCertificate {
    /// A pair that does not match is refused, and the last good one stays.
    pub fn replace(&self, chain: &[u8], key: &[u8]) -> Result<(), TlsError> {
        let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| TlsError::NoKey)?;
        let pair = CertifiedKey::from_der(certificates(chain)?, key, &provider())?;
        self.0.store(Some(Arc::new(pair)));
        Ok(())
    }

    pub fn expiry(&self) -> Option<Timestamp> {
        validity(self.0.load().as_ref()?.cert.first()?).map(|[_, end]| end)
    }

    pub fn health(&self) -> Component {
        match self.expiry() {
            Some(end) if end > Timestamp::now() => {
                Component::up(COMPONENT, format!("valid until {end}"))
            }
            _ => Component::down(
                COMPONENT,
                "the certificate has expired",
                "renew it; it is picked up without a restart",
            ),
        }
    }

    /// With `client_authority`, only callers with a certificate from that CA are accepted.
    pub fn server_config(
        self: Arc<Self>,
        client_authority: Option<&[u8]>,
    ) -> Result<rustls::ServerConfig, TlsError> {
        let verifier = match client_authority {
            Some(pem) => {
                WebPkiClientVerifier::builder_with_provider(trust_roots(pem)?.into(), provider())
                    .build()
                    .map_err(|_| TlsError::NoCertificate)?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = rustls::ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(self);
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(config)
    }
}
