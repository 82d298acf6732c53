//! libpq's TLS options, of which the client library knows only some values of `sslmode`.

use std::sync::Arc;

use jiff::Timestamp;
use postgres::config::SslMode;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};

use super::StoreError;
use crate::audit::url::pairs;
use crate::runtime::tls::{self, TlsError};

const OPTIONS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

pub(super) struct TlsOptions {
    mode: Option<String>,
    root_file: Option<String>,
    certificate_file: Option<String>,
    key_file: Option<String>,
}

fn read(path: &str) -> Result<Vec<u8>, TlsError> {
    tls::files::read(path.as_ref())
}

impl TlsOptions {
    /// Returns the options, and the rest of the URL's query. As in libpq, `PGSSLMODE` and the like are the defaults.
    pub(super) fn take_from(query: &str) -> (Self, String) {
        let [mode, root_file, certificate_file, key_file] = OPTIONS.map(|name| {
            let given = pairs(query).filter(|(key, _)| *key == name).last();
            given
                .map(|(_, value)| value)
                .or_else(|| std::env::var(format!("PG{}", name.to_uppercase())).ok())
                .filter(|value| !value.is_empty())
        });
        let others: Vec<_> = query
            .split('&')
            .filter(|pair| pairs(pair).any(|(key, _)| !OPTIONS.contains(&key)))
            .collect();
        let options = Self {
            mode,
            root_file,
            certificate_file,
            key_file,
        };
        (options, others.join("&"))
    }

    pub(super) fn ssl_mode(&self) -> SslMode {
        match self.mode.as_deref() {
            Some("disable") => SslMode::Disable,
            None if self.root_file.is_none() => SslMode::Prefer,
            Some("prefer" | "allow") => SslMode::Prefer,
            _ => SslMode::Require,
        }
    }

    /// The files are read for each connection, so that renewed ones need no restart.
    pub(super) fn client_config(&self) -> Result<rustls::ClientConfig, StoreError> {
        let root_file = self.root_file.as_deref().filter(|path| *path != "system");
        let pem = root_file.map(read).transpose()?;
        let trusted = tls::roots_or_system(pem.as_deref())?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let verifier = CertificateVerifier {
            trusted,
            roots,
            // Anybody can get a certificate from one of the system's roots, so with those the name always counts.
            checks_name: self.mode.as_deref() != Some("verify-ca") || root_file.is_none(),
            algorithms: tls::provider().signature_verification_algorithms,
        };
        let builder = rustls::ClientConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()
            .map_err(TlsError::from)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let Some(certificate_file) = &self.certificate_file else {
            return Ok(builder.with_no_client_auth());
        };
        let key_file = self.key_file.as_ref().unwrap_or(certificate_file);
        let identity =
            identity(certificate_file, key_file).map_err(StoreError::ClientCertificate)?;
        Ok(builder.with_client_cert_resolver(Arc::new(identity)))
    }
}

/// The certificate is left for the server to judge. rustls cannot parse X.509 v1, which `openssl x509 -req` often makes.
fn identity(certificate_file: &str, key_file: &str) -> Result<SingleCertAndKey, TlsError> {
    let chain = tls::certificates(&read(certificate_file)?)?;
    let key = PrivateKeyDer::from_pem_slice(&read(key_file)?).map_err(|_| TlsError::NoKey)?;
    let key = tls::provider().key_provider.load_private_key(key)?;
    Ok(CertifiedKey::new(chain, key).into())
}

/// Combines the checks of rustls in the way that libpq combines OpenSSL's.
#[derive(Debug)]
struct CertificateVerifier {
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

fn check_validity(certificate: &CertificateDer<'_>) -> Result<(), CertificateError> {
    let [start, end] = tls::validity(certificate).ok_or(CertificateError::BadEncoding)?;
    match Timestamp::now() {
        now if now < start => Err(CertificateError::NotValidYet),
        now if now > end => Err(CertificateError::Expired),
        _ => Ok(()),
    }
}

/// The common name counts only in a certificate that has no alternative names.
fn has_common_name(certificate: &CertificateDer<'_>, name: &ServerName<'_>) -> bool {
    x509_parser::parse_x509_certificate(certificate).is_ok_and(|(_, parsed)| {
        let common_name = parsed.subject().iter_common_name().next();
        let common_name = common_name.and_then(|it| it.as_str().ok());
        matches!(parsed.subject_alternative_name(), Ok(None))
            && common_name.is_some_and(|it| it.eq_ignore_ascii_case(&name.to_str()))
    })
}

impl ServerCertVerifier for CertificateVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        // A self-signed certificate is usually marked as a CA, which rustls does not accept from a server.
        if self.trusted.iter().any(|it| **it == **certificate) {
            check_validity(certificate)?;
        } else {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        if self.checks_name && !has_common_name(certificate, name) {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
