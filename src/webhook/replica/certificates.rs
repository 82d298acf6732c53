//! Self-managed certificates: one CA in a Secret that all replicas share, and a leaf for each.
//!
//! Every round starts from what the cluster holds, and every write names the resourceVersion that it read, so replicas
//! may race at any point. A CA is in `caBundle` before it signs, and stays there for a while after it has been
//! replaced, so rotation never fails a call.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::WebhookClientConfig;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::json;
use tokio::sync::Notify;

use crate::cluster::{ApiError, Cluster, Patch, built_in, installation};
use crate::k8s::api_resources::Scope;
use crate::k8s::json::Node;
use crate::runtime::health::{Component, Condition, Health};
use crate::runtime::tls::authority::Authority;
use crate::runtime::tls::{self, COMPONENT, ServingCertificate, TlsError};

const MAX_TICK: Duration = Duration::from_secs(10);
const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_millis(50);
/// How long a CA is in `caBundle` before it signs.
const TICKS_TO_SETTLE: u32 = 3;
/// How long a CA that the Secret no longer holds stays in `caBundle`: until every replica has moved on from it.
const TICKS_OF_OVERLAP: u32 = 9;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Cluster(#[from] ApiError),
    #[error("a certificate could not be made: {0}")]
    Issuing(#[from] rcgen::Error),
    #[error(transparent)]
    Serving(#[from] TlsError),
}

pub(crate) struct SelfManaged {
    pub cluster: Cluster,
    pub namespace: String,
    pub secret: String,
    pub service: String,
    pub registration: String,
    pub ca_lifetime: SignedDuration,
    pub leaf_lifetime: SignedDuration,
    pub serving: Arc<ServingCertificate>,
}

/// What this replica remembers between rounds.
#[derive(Default)]
struct CertificateState {
    /// The CA that signed the certificate being served.
    signer: Option<Authority>,
    /// The newest CA, and since when this replica has seen it trusted.
    trusted: Option<(Authority, Instant)>,
}

/// Returns the text in a base64 field, or an empty string if the field holds anything else.
fn decoded(text: Node<'_>) -> String {
    BASE64_STANDARD
        .decode(text.text().as_bytes())
        .ok()
        .and_then(|bytes| String::from_utf8(bytes).ok())
        .unwrap_or_default()
}

fn encoded(text: &str) -> ByteString {
    ByteString(text.into())
}

/// Returns the metadata that makes a patch fail with a conflict if `object` has changed since it was read.
fn if_unchanged(object: Node<'_>) -> ObjectMeta {
    ObjectMeta {
        resource_version: Some(object.at("metadata.resourceVersion").to_text()),
        ..ObjectMeta::default()
    }
}

/// Reads the CA in the Secret's keys `NAME.crt` and `NAME.key`, unless it is missing, invalid or expired.
fn stored_authority(secret: Node<'_>, name: &str, now: Timestamp) -> Option<Authority> {
    let data = secret.get("data");
    let certificate = decoded(data.get(&format!("{name}.crt")));
    let key = decoded(data.get(&format!("{name}.key")));
    Authority::parse(certificate, key).filter(|authority| authority.end > now)
}

/// A CA is replaced once no more than a third of its life is left.
fn needs_rotation(authority: &Authority, now: Timestamp) -> bool {
    authority.end.duration_since(now) <= authority.end.duration_since(authority.made) / 3
}

/// Returns the valid certificates in `bundle` that are not among `own`.
fn other_certificates<'a>(bundle: &'a str, own: &'a str) -> impl Iterator<Item = &'a str> {
    bundle
        .split_inclusive("-----END CERTIFICATE-----\n")
        .filter(|pem| !own.contains(pem) && tls::certificates(pem.as_bytes()).is_ok())
}

impl SelfManaged {
    /// `registration_changed` cuts the wait short, so that a `caBundle` that was wiped is back at once.
    pub(crate) async fn run(self, health: Arc<Health>, registration_changed: Arc<Notify>) {
        let mut state = CertificateState::default();
        loop {
            match self.reconcile(&mut state).await {
                Ok(()) => {
                    health.report(self.serving.health());
                    let _ =
                        tokio::time::timeout(self.tick(), registration_changed.notified()).await;
                }
                // Another replica was first. The next round takes what it wrote.
                Err(Error::Cluster(ApiError::Conflict(_))) => {}
                Err(error) => {
                    self.report_error(&error, &state, &health);
                    // The leaf can be renewed from memory for as long as its CA lasts.
                    if let Some(signer) = state.signer.clone() {
                        let _ = self.renew_leaf(signer, &mut state);
                    }
                    tokio::time::sleep(self.tick() / 4).await;
                }
            }
            tokio::time::sleep(PAUSE_BETWEEN_ROUNDS).await;
        }
    }

    fn report_error(&self, error: &Error, state: &CertificateState, health: &Health) {
        let fix = format!(
            "check that the Secret {}/{} exists, and handsoff's RBAC",
            self.namespace, self.secret
        );
        let mut component = Component::down(COMPONENT, error.to_string(), &fix);
        if state.signer.is_none() {
            // Without any certificate the replica must not become ready, which `Down` would allow.
            component.state = Condition::Provisioning;
            tracing::warn!(fix, "there is no certificate yet: {error}");
        }
        health.report(component);
    }

    /// The time between rounds. It is shorter for short lifetimes, so that a rotation still fits into them.
    fn tick(&self) -> Duration {
        MAX_TICK.min(
            (self.ca_lifetime / 60)
                .min(self.leaf_lifetime / 10)
                .unsigned_abs(),
        )
    }

    async fn reconcile(&self, state: &mut CertificateState) -> Result<(), Error> {
        let (newest, previous) = self.authorities().await?;
        let was_missing = self.publish(&newest, previous.as_ref()).await?;
        let trusted_since = match &state.trusted {
            Some((known, since)) if *known == newest && !was_missing => *since,
            _ => Instant::now(),
        };
        state.trusted = Some((newest.clone(), trusted_since));
        // Until every API server has had time to trust the newest CA, an older one goes on signing.
        let is_settled = trusted_since.elapsed() >= self.tick() * TICKS_TO_SETTLE;
        let signer = match state.signer.clone().or(previous) {
            Some(older) if !is_settled && older.end > Timestamp::now() => older,
            _ => newest,
        };
        self.renew_leaf(signer, state)
    }

    /// Returns the newest CA and the one before it. A new CA is made and stored first if rotation is due.
    async fn authorities(&self) -> Result<(Authority, Option<Authority>), Error> {
        let api = built_in("", "Secret", Scope::Namespaced);
        let now = Timestamp::now();
        let secret = self
            .cluster
            .get(&api, &self.namespace, &self.secret)
            .await?;
        let previous = match stored_authority(secret.root(), "ca", now) {
            Some(stored) if !needs_rotation(&stored, now) => {
                return Ok((stored, stored_authority(secret.root(), "previous", now)));
            }
            outgoing => outgoing,
        };
        let newest = Authority::generate(now, self.ca_lifetime)?;
        // A typed `Secret` cannot hold the nulls that remove `previous.*` when there is no previous CA.
        let patch = json!({
            "metadata": if_unchanged(secret.root()),
            "data": {
                "ca.crt": encoded(&newest.certificate),
                "ca.key": encoded(&newest.key),
                "previous.crt": previous.as_ref().map(|ca| encoded(&ca.certificate)),
                "previous.key": previous.as_ref().map(|ca| encoded(&ca.key)),
            },
        });
        self.cluster
            .patch(&api, &self.namespace, &self.secret, &Patch::Merge(patch))
            .await?;
        tracing::info!(until = %newest.end, "made a new certificate authority");
        Ok((newest, previous))
    }

    /// Brings every webhook's `caBundle` up to date. Returns whether the newest CA was missing from any.
    async fn publish(
        &self,
        newest: &Authority,
        previous: Option<&Authority>,
    ) -> Result<bool, ApiError> {
        let api = installation::webhook_configurations();
        let configuration = match self.cluster.get(&api, "", &self.registration).await {
            Err(ApiError::NotFound(_)) => return Ok(false),
            found => found?,
        };
        let mut own = newest.certificate.clone();
        if let Some(previous) = previous {
            own.push_str(&previous.certificate);
        }
        let age = Timestamp::now().duration_since(newest.made).unsigned_abs();
        let keeps_others = age < self.tick() * TICKS_OF_OVERLAP;
        let mut was_missing = false;
        let mut webhooks = Vec::new();
        for webhook in configuration.root().get("webhooks").items() {
            let bundle = decoded(webhook.at("clientConfig.caBundle"));
            was_missing |= !bundle.contains(&newest.certificate);
            let mut wanted = own.clone();
            if keeps_others {
                wanted.extend(other_certificates(&bundle, &own));
            }
            if wanted != bundle {
                let client = WebhookClientConfig {
                    ca_bundle: Some(encoded(&wanted)),
                    ..WebhookClientConfig::default()
                };
                // A typed `ValidatingWebhook` would overwrite `sideEffects` and `admissionReviewVersions`
                // with empty values.
                webhooks.push(json!({"name": webhook.get("name").text(), "clientConfig": client}));
            }
        }
        if !webhooks.is_empty() {
            let metadata = if_unchanged(configuration.root());
            let patch = Patch::Strategic(json!({"metadata": metadata, "webhooks": webhooks}));
            self.cluster
                .patch(&api, "", &self.registration, &patch)
                .await?;
        }
        Ok(was_missing)
    }

    /// Issues a new serving certificate if the signer has changed, or if the present one is near its end and the
    /// signer outlasts it.
    fn renew_leaf(&self, signer: Authority, state: &mut CertificateState) -> Result<(), Error> {
        let now = Timestamp::now();
        let is_due = self
            .serving
            .expiry()
            .is_none_or(|end| end < signer.end && end.duration_since(now) < self.leaf_lifetime / 3);
        if is_due || state.signer.as_ref() != Some(&signer) {
            let [certificate, key] = signer.issue(
                &format!("{}.{}.svc", self.service, self.namespace),
                now,
                self.leaf_lifetime,
            )?;
            self.serving
                .replace(certificate.as_bytes(), key.as_bytes())?;
            state.signer = Some(signer);
            tracing::info!("issued a new serving certificate");
        }
        Ok(())
    }
}
