//! The API server. No other module holds a client.

mod argo_events;
mod auth;
mod connector;
mod credentials;
mod discovery;
#[cfg(test)]
pub(crate) mod fake;
pub(crate) mod helm_records;
pub(crate) mod installation;
mod kubeconfig;
pub(crate) mod lookups;
pub(crate) mod own_resources;
mod pages;
mod port_forward;
pub(crate) mod snapshot;
#[cfg(test)]
mod tests;
pub(crate) mod transport;
pub(crate) mod walk;
mod watch;

use std::path::Path;
use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
pub(crate) use kube::api::Patch;
use kube::api::{DeleteParams, GetParams, PatchParams, PostParams, Preconditions};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use self::connector::Connector;
pub(crate) use self::credentials::install_crypto_provider;
pub(crate) use self::kubeconfig::Impersonation;
pub(crate) use self::pages::Pages;
pub(crate) use self::port_forward::PodPort;
pub(crate) use self::transport::Timing;
use self::transport::Transport;
pub(crate) use self::watch::{Watch, WatchEvent};
use crate::fields::writers::HANDSOFF;
use crate::k8s::api_resources::{ApiKind, Scope};
use crate::k8s::json::Document;
use crate::k8s::object::ObjectRef;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("the API server answered {0}: {1}")]
    Refused(u16, String),
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    #[error("cannot use the kubeconfig: {0}")]
    Configuration(String),
}

impl ApiError {
    fn of_status(code: u16, message: String) -> Self {
        match code {
            403 => Self::Forbidden(message),
            404 => Self::NotFound(message),
            409 => Self::Conflict(message),
            code => Self::Refused(code, message),
        }
    }

    /// Whether the same request is likely to succeed later, without anybody changing rights or settings.
    pub(crate) fn will_pass(&self) -> bool {
        matches!(
            self,
            Self::Refused(408 | 429 | 500.., _) | Self::Unreachable(_)
        )
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::of_status(status.code, status.message),
            other => Self::Unreachable(root_cause(&other)),
        }
    }
}

impl From<kube::core::request::Error> for ApiError {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Refused(400, error.to_string())
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error)
        .to_string()
}

/// Which objects of a kind, and how much of each.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Query<'a> {
    /// Empty for all namespaces.
    pub namespace: &'a str,
    pub name: Option<&'a str>,
    pub labels: Option<&'a str>,
    /// A field selector, in the place of `name`.
    pub fields: Option<&'a str>,
    pub metadata_only: bool,
}

impl Query<'_> {
    /// The most items in a page. Where they are large, a page has fewer.
    fn page_size(self) -> u32 {
        if self.metadata_only { 500 } else { 50 }
    }

    fn label_selector(self) -> Option<String> {
        self.labels.map(str::to_owned)
    }

    fn field_selector(self) -> Option<String> {
        self.name
            .map(|name| format!("metadata.name={name}"))
            .or(self.fields.map(str::to_owned))
    }
}

#[derive(Clone)]
pub(crate) struct Cluster {
    transport: Arc<Transport>,
}

type HttpRequest = Result<hyper::Request<Vec<u8>>, kube::core::request::Error>;

impl Cluster {
    /// Finds credentials as kubectl does: in the given file, else in `$KUBECONFIG` or `~/.kube/config`, else in the
    /// Pod's service account.
    pub(crate) async fn connect(
        kubeconfig: Option<&Path>,
        context: Option<&str>,
    ) -> Result<Self, ApiError> {
        Self::connect_as(
            kubeconfig,
            context,
            &Impersonation::default(),
            Timing::default(),
        )
        .await
    }

    pub(crate) async fn connect_as(
        kubeconfig: Option<&Path>,
        context: Option<&str>,
        impersonation: &Impersonation,
        timing: Timing,
    ) -> Result<Self, ApiError> {
        let mut config = kubeconfig::load(kubeconfig, context).await?;
        impersonation.apply_to(&mut config);
        let transport = Arc::new(Transport::new(config, timing)?);
        Ok(Self { transport })
    }

    pub(crate) fn default_namespace(&self) -> &str {
        self.transport.default_namespace()
    }

    pub(crate) fn timing(&self) -> &Timing {
        &self.transport.timing
    }

    async fn send(&self, request: HttpRequest) -> Result<String, ApiError> {
        let outcome = self.transport.send_patiently(request?).await;
        outcome.map_err(|setback| setback.error)
    }

    async fn fetch(&self, request: HttpRequest) -> Result<Document<'static>, ApiError> {
        Document::parse(self.send(request).await?).ok_or_else(not_json)
    }

    pub(crate) async fn get(
        &self,
        api: &ApiKind,
        namespace: &str,
        name: &str,
    ) -> Result<Document<'static>, ApiError> {
        self.fetch(collection(api, namespace).get(&path_segment(name)?, &GetParams::default()))
            .await
    }

    /// The API server's version, such as `v1.34.3`.
    pub(crate) async fn version(&self) -> Result<String, ApiError> {
        let request = hyper::Request::get("/version")
            .body(Vec::new())
            .map_err(kube::core::request::Error::BuildRequest);
        Ok(self
            .fetch(request)
            .await?
            .root()
            .get("gitVersion")
            .to_text())
    }

    pub(crate) async fn get_metadata(
        &self,
        api: &ApiKind,
        namespace: &str,
        name: &str,
    ) -> Result<Document<'static>, ApiError> {
        self.fetch(
            collection(api, namespace).get_metadata(&path_segment(name)?, &GetParams::default()),
        )
        .await
    }

    pub(crate) async fn create(
        &self,
        api: &ApiKind,
        namespace: &str,
        object: Value,
    ) -> Result<Document<'static>, ApiError> {
        self.post(api, namespace, object, false).await
    }

    /// Tries a create without storing the object.
    pub(crate) async fn dry_run_create(
        &self,
        api: &ApiKind,
        namespace: &str,
        object: Value,
    ) -> Result<(), ApiError> {
        self.post(api, namespace, object, true).await.map(drop)
    }

    async fn post(
        &self,
        api: &ApiKind,
        namespace: &str,
        mut object: Value,
        dry_run: bool,
    ) -> Result<Document<'static>, ApiError> {
        object["apiVersion"] = api.api_version().into();
        object["kind"] = api.kind.as_str().into();
        self.fetch(create_request(
            api,
            namespace,
            object.to_string().into(),
            dry_run,
        ))
        .await
    }

    /// Creates an object of a built-in kind in the namespace that its metadata names, and returns the server's answer.
    pub(crate) async fn create_typed<K>(&self, object: &K) -> Result<K, ApiError>
    where
        K: k8s_openapi::Metadata<Ty = ObjectMeta> + Serialize + DeserializeOwned,
    {
        let namespace = object.metadata().namespace.as_deref().unwrap_or_default();
        let api = ApiKind::guessed(K::GROUP, K::VERSION, K::KIND, scope_of(namespace), &[]);
        let request = serde_json::to_vec(object)
            .map_err(kube::core::request::Error::SerializeBody)
            .and_then(|body| create_request(&api, namespace, body, false));
        serde_json::from_str(&self.send(request).await?).map_err(|_| not_json())
    }

    pub(crate) async fn patch(
        &self,
        api: &ApiKind,
        namespace: &str,
        name: &str,
        patch: &Patch<Value>,
    ) -> Result<Document<'static>, ApiError> {
        self.patch_as(
            HANDSOFF,
            api,
            &ObjectRef::new(&api.group, &api.kind, namespace, name),
            patch,
            false,
        )
        .await
    }

    /// Patches under another field manager's name. A server-side apply takes the fields from whoever has them.
    pub(crate) async fn patch_as(
        &self,
        field_manager: &str,
        api: &ApiKind,
        object: &ObjectRef,
        patch: &Patch<Value>,
        dry_run: bool,
    ) -> Result<Document<'static>, ApiError> {
        let parameters = PatchParams {
            field_manager: Some(field_manager.into()),
            force: matches!(patch, Patch::Apply(_)),
            dry_run,
            ..PatchParams::default()
        };
        self.fetch(collection(api, &object.namespace).patch(
            &path_segment(&object.name)?,
            &parameters,
            patch,
        ))
        .await
    }

    pub(crate) async fn create_as(
        &self,
        field_manager: &str,
        api: &ApiKind,
        namespace: &str,
        object: &Value,
    ) -> Result<Document<'static>, ApiError> {
        let parameters = PostParams {
            field_manager: Some(field_manager.into()),
            dry_run: false,
        };
        self.fetch(collection(api, namespace).create(&parameters, object.to_string().into()))
            .await
    }

    /// Returns what a patch would make of the object. A field that the kind does not have is an error.
    pub(crate) async fn try_out(
        &self,
        api: &ApiKind,
        object: &ObjectRef,
        patch: &Patch<Value>,
    ) -> Result<Document<'static>, ApiError> {
        let parameters = PatchParams {
            field_manager: Some(HANDSOFF.into()),
            dry_run: true,
            ..PatchParams::default()
        }
        .validation_strict();
        self.fetch(collection(api, &object.namespace).patch(
            &path_segment(&object.name)?,
            &parameters,
            patch,
        ))
        .await
    }

    /// Tries a patch without storing it, and returns the warnings that it got.
    pub(crate) async fn dry_run_patch(
        &self,
        api: &ApiKind,
        namespace: &str,
        name: &str,
        patch: &Patch<Value>,
    ) -> Result<Vec<String>, ApiError> {
        let parameters = PatchParams {
            field_manager: Some(HANDSOFF.into()),
            dry_run: true,
            ..PatchParams::default()
        };
        let request = collection(api, namespace).patch(&path_segment(name)?, &parameters, patch)?;
        let answer = self
            .transport
            .open(request, self.transport.timing.request)
            .await;
        Ok(answer.map_err(|setback| setback.error)?.warnings)
    }

    /// Deletes only the object with that UID, not a successor of the same name.
    pub(crate) async fn delete(
        &self,
        api: &ApiKind,
        object: &ObjectRef,
        uid: &str,
    ) -> Result<(), ApiError> {
        let parameters = DeleteParams::default().preconditions(Preconditions {
            uid: Some(uid.into()),
            resource_version: None,
        });
        self.send(
            collection(api, &object.namespace).delete(&path_segment(&object.name)?, &parameters),
        )
        .await
        .map(drop)
    }
}

/// Returns the API of each Unlock in `namespace`, or that of each ClusterUnlock if `namespace` is empty.
pub(crate) fn unlock_api(namespace: &str) -> ApiKind {
    own_resources::api(crate::api::unlock::Resource::Unlock, namespace)
}

fn scope_of(namespace: &str) -> Scope {
    if namespace.is_empty() {
        Scope::Cluster
    } else {
        Scope::Namespaced
    }
}

/// A kind that every supported API server has at `v1`.
pub(crate) fn built_in(group: &str, kind: &str, scope: Scope) -> ApiKind {
    ApiKind::guessed(group, "v1", kind, scope, &[])
}

fn not_json() -> ApiError {
    ApiError::Unreachable("its answer is not the JSON that Kubernetes sends".into())
}

fn create_request(api: &ApiKind, namespace: &str, body: Vec<u8>, dry_run: bool) -> HttpRequest {
    let parameters = PostParams {
        field_manager: Some(HANDSOFF.into()),
        dry_run,
    };
    collection(api, namespace).create(&parameters, body)
}

fn collection(api: &ApiKind, namespace: &str) -> kube::core::Request {
    let root = if api.group.is_empty() { "api" } else { "apis" };
    let namespace = match api.scoped(namespace) {
        "" => String::new(),
        namespace => format!("namespaces/{}/", escaped(namespace)),
    };
    kube::core::Request::new(format!(
        "/{root}/{}/{namespace}{}",
        api.api_version(),
        api.plural
    ))
}

/// Names come from owner references, which anybody can write, so no name may lead to another URL path.
fn path_segment(name: &str) -> Result<String, ApiError> {
    if matches!(name, "" | "." | "..") || name.contains(['/', '%']) {
        return Err(ApiError::NotFound("no object can have that name".into()));
    }
    Ok(escaped(name))
}

fn escaped(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    percent_encoding::utf8_percent_encode(text, RESERVED).to_string()
}
