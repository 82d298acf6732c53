//! A certificate authority of our own.

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};

use super::{certificates, validity};

/// Certificates are backdated by this much, for API servers whose clock is behind.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Authority {
    pub certificate: String,
    pub key: String,
    pub made: Timestamp,
    pub end: Timestamp,
}

fn parameters(
    name: &str,
    now: Timestamp,
    end: Timestamp,
) -> Result<CertificateParams, rcgen::Error> {
    let time = |time: Timestamp| {
        time::OffsetDateTime::from_unix_timestamp(time.as_second()).map_err(|_| rcgen::Error::Time)
    };
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.not_before = time(now - CLOCK_SKEW)?;
    parameters.not_after = time(end)?;
    Ok(parameters)
}

impl Authority {
    pub(crate) fn generate(now: Timestamp, lifetime: SignedDuration) -> Result<Self, rcgen::Error> {
        let end = now.checked_add(lifetime).map_err(|_| rcgen::Error::Time)?;
        let mut parameters =
            parameters(&format!("handsoff-ca-{}", now.as_millisecond()), now, end)?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key = KeyPair::generate()?;
        Self::parse(parameters.self_signed(&key)?.pem(), key.serialize_pem())
            .ok_or(rcgen::Error::CouldNotParseCertificate)
    }

    /// Returns `None` unless the key belongs to the certificate.
    pub(crate) fn parse(certificate: String, key: String) -> Option<Self> {
        super::ServingCertificate::default()
            .replace(certificate.as_bytes(), key.as_bytes())
            .ok()?;
        let [begin, end] = validity(certificates(certificate.as_bytes()).ok()?.first()?)?;
        Some(Self {
            certificate,
            key,
            made: begin.checked_add(CLOCK_SKEW).ok()?,
            end,
        })
    }

    /// Returns a serving certificate for `host` and its key. The certificate does not outlast the CA.
    pub(crate) fn issue(
        &self,
        host: &str,
        now: Timestamp,
        lifetime: SignedDuration,
    ) -> Result<[String; 2], rcgen::Error> {
        let end = now
            .checked_add(lifetime)
            .map_or(self.end, |end| end.min(self.end));
        let mut parameters = parameters("handsoff", now, end)?;
        parameters.subject_alt_names = CertificateParams::new([host.to_owned()])?.subject_alt_names;
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        parameters.use_authority_key_identifier_extension = true;
        let issuer = Issuer::from_ca_cert_pem(&self.certificate, KeyPair::from_pem(&self.key)?)?;
        let key = KeyPair::generate()?;
        Ok([
            parameters.signed_by(&key, &issuer)?.pem(),
            key.serialize_pem(),
        ])
    }
}
