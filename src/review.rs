//! AdmissionReview in and out. The objects stay unparsed text until a decision needs them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<'a> {
    #[serde(borrow)]
    pub uid: Cow<'a, str>,
    #[serde(borrow)]
    pub kind: GroupVersionKind<'a>,
    #[serde(borrow, default)]
    pub resource: Resource<'a>,
    #[serde(borrow, default)]
    pub sub_resource: Cow<'a, str>,
    /// Missing when a collection is deleted.
    #[serde(borrow, default)]
    pub name: Cow<'a, str>,
    #[serde(borrow, default)]
    pub namespace: Cow<'a, str>,
    pub operation: Operation,
    pub user_info: User,
    #[serde(borrow, default)]
    pub object: Option<&'a RawValue>,
    #[serde(borrow, default)]
    pub old_object: Option<&'a RawValue>,
    #[serde(default)]
    pub dry_run: Option<bool>,
    #[serde(borrow, default)]
    pub options: Option<Options<'a>>,
}

#[derive(Default, Deserialize)]
pub struct GroupVersionKind<'a> {
    #[serde(borrow, default)]
    pub group: Cow<'a, str>,
    #[serde(borrow, default)]
    pub version: Cow<'a, str>,
    #[serde(borrow)]
    pub kind: Cow<'a, str>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resource<'a> {
    #[serde(borrow)]
    pub group: Cow<'a, str>,
    #[serde(borrow)]
    pub version: Cow<'a, str>,
    #[serde(borrow)]
    pub resource: Cow<'a, str>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Options<'a> {
    #[serde(borrow)]
    pub field_manager: Cow<'a, str>,
    #[serde(borrow)]
    pub propagation_policy: Option<Cow<'a, str>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct User {
    pub username: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReviewError {
    #[error("the body is not valid JSON (line {0}, column {1})")]
    Syntax(usize, usize),
    #[error("the body is not an AdmissionReview: {0}")]
    Missing(String),
    #[error("the body is not an AdmissionReview: the field at line {0}, column {1} has a wrong type or value")]
    Wrong(usize, usize),
}

impl<'a> Request<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, ReviewError> {
        #[derive(Deserialize)]
        struct Review<'a> {
            #[serde(borrow)]
            request: Request<'a>,
        }
        serde_json::from_slice::<Review<'_>>(body).map(|review| review.request).map_err(|error| {
            // serde's own text quotes the offending value, except when a field is missing.
            match error.to_string().split_once(" at line ") {
                _ if !error.is_data() => ReviewError::Syntax(error.line(), error.column()),
                Some((cause, _)) if cause.starts_with("missing field") => ReviewError::Missing(cause.into()),
                _ => ReviewError::Wrong(error.line(), error.column()),
            }
        })
    }

    /// The review up to its objects, closed again. The API server writes those after the uid and the user.
    pub fn head_of(body: &[u8]) -> Option<Vec<u8>> {
        const LONGEST_HEAD: usize = 4096;
        let end = memchr::memmem::find(&body[..body.len().min(LONGEST_HEAD)], br#","object":"#)?;
        Some([&body[..end], b"}}"].concat())
    }

    /// Of the object, or for a scale of its parent.
    pub fn version(&self) -> &str {
        if self.sub_resource == "scale" { &self.resource.version } else { &self.kind.version }
    }

    pub fn field_manager(&self) -> &str {
        self.options.as_ref().map_or("", |options| &options.field_manager)
    }

    /// The client chooses its field manager, so this may only ever make a decision stricter.
    pub fn is_from_kubectl(&self) -> bool {
        self.field_manager().starts_with("kubectl")
    }

    pub fn orphans_dependents(&self) -> bool {
        self.options.as_ref().is_some_and(|options| options.propagation_policy.as_deref() == Some("Orphan"))
    }

    pub fn is_dry_run(&self) -> bool {
        self.dry_run == Some(true)
    }
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub audit_annotations: BTreeMap<&'static str, String>,
}

#[derive(Debug, Serialize)]
struct Status {
    code: u16,
    reason: &'static str,
    message: String,
}

impl<'a> Response<'a> {
    pub fn allow(uid: &'a str) -> Self {
        Self { uid, allowed: true, ..Self::default() }
    }

    /// Always a 403: with `force` on, Flux answers a 409 or a 422 by deleting the object.
    pub fn deny(uid: &'a str, message: String) -> Self {
        Self { uid, status: Some(Status { code: 403, reason: "Forbidden", message }), ..Self::default() }
    }

    pub fn to_body(&self) -> Vec<u8> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Review<'a> {
            api_version: &'static str,
            kind: &'static str,
            response: &'a Response<'a>,
        }
        let review = Review { api_version: "admission.k8s.io/v1", kind: "AdmissionReview", response: self };
        serde_json::to_vec(&review).unwrap_or_default()
    }
}
