//! Reads AdmissionReview requests and writes responses. The objects in a request stay as text, and are indexed only
//! when a decision needs them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::json::{Document, JsonError, Limits, Node};

/// Both limits are above what the API server accepts, which is two objects of 3 MiB and 10,000 levels of nesting.
const LIMITS: Limits = Limits {
    values: 3_200_000,
    depth: 10_100,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

/// Everything in a review except the old and the new object.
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
#[allow(
    clippy::struct_field_names,
    reason = "the API server names these fields"
)]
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
    #[error(
        "the body is not an AdmissionReview: the field at line {0}, column {1} has a wrong type or value"
    )]
    Wrong(usize, usize),
    #[error("the body is not UTF-8")]
    Encoding,
}

impl ReviewError {
    /// serde's own message quotes the offending value, which may be secret. It is used only for a missing field.
    fn from_serde(error: &serde_json::Error) -> Self {
        if !error.is_data() {
            return Self::Syntax(error.line(), error.column());
        }
        match error.to_string().split_once(" at line ") {
            Some((cause, _)) if cause.starts_with("missing field") => Self::Missing(cause.into()),
            _ => Self::Wrong(error.line(), error.column()),
        }
    }
}

/// The text of a review, which is scanned once for both the request and its objects.
pub(crate) struct Review<'a> {
    text: &'a str,
    document: OnceLock<Result<Document<'a>, JsonError>>,
    without_objects: OnceLock<String>,
}

impl<'a> Review<'a> {
    pub(crate) fn new(body: &'a [u8]) -> Result<Self, ReviewError> {
        let text = str::from_utf8(body).map_err(|_| ReviewError::Encoding)?;
        Ok(Self {
            text,
            document: OnceLock::new(),
            without_objects: OnceLock::new(),
        })
    }

    /// The old and the new object, in that order.
    pub(crate) fn objects(&self) -> Result<[Node<'_>; 2], JsonError> {
        let document = self
            .document
            .get_or_init(|| Document::bounded(self.text, LIMITS));
        let request = document
            .as_ref()
            .map_err(|error| *error)?
            .root()
            .get("request");
        Ok([request.get("oldObject"), request.get("object")])
    }

    pub(crate) fn request(&self) -> Result<Request<'_>, ReviewError> {
        // The objects have been scanned already, so serde is given the text without them.
        if let Ok(objects) = self.objects() {
            let text = self
                .without_objects
                .get_or_init(|| self.text_without(objects));
            if let Ok(request) = Request::parse(text.as_bytes()) {
                return Ok(request);
            }
        }
        // An error must give its position in the text as it was sent.
        Request::parse(self.text.as_bytes())
    }

    /// The review's text with each of `objects` replaced by `0`.
    fn text_without(&self, objects: [Node<'_>; 2]) -> String {
        let mut spans = objects.map(Node::span);
        spans.sort_by_key(|span| span.as_ref().map(|span| span.start));
        let mut text = String::with_capacity(1024);
        let mut from = 0;
        for span in spans.into_iter().flatten() {
            text.push_str(&self.text[from..span.start]);
            text.push('0');
            from = span.end;
        }
        text + &self.text[from..]
    }
}

impl<'a> Request<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, ReviewError> {
        #[derive(Deserialize)]
        struct ReviewEnvelope<'a> {
            #[serde(borrow)]
            request: Request<'a>,
        }
        serde_json::from_slice::<ReviewEnvelope<'_>>(body)
            .map(|review| review.request)
            .map_err(|error| ReviewError::from_serde(&error))
    }

    /// The part of a review before its objects, with braces added to make it valid JSON. The API server writes the uid and
    /// the user before the objects, so this is enough to tell who is asking.
    pub fn head_of(body: &[u8]) -> Option<Vec<u8>> {
        const MAX_HEAD_BYTES: usize = 4096;
        let end = memchr::memmem::find(&body[..body.len().min(MAX_HEAD_BYTES)], br#","object":"#)?;
        Some([&body[..end], b"}}"].concat())
    }

    /// The API version of the object or, for a `scale` request, of the object that is being scaled.
    pub fn version(&self) -> &str {
        if self.sub_resource == "scale" {
            &self.resource.version
        } else {
            &self.kind.version
        }
    }

    pub fn field_manager(&self) -> &str {
        self.options
            .as_ref()
            .map_or("", |options| &options.field_manager)
    }

    pub fn orphans_dependents(&self) -> bool {
        self.options
            .as_ref()
            .is_some_and(|options| options.propagation_policy.as_deref() == Some("Orphan"))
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
    status: Option<DenialStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub audit_annotations: BTreeMap<&'static str, String>,
}

#[derive(Debug, Serialize)]
struct DenialStatus {
    code: u16,
    reason: &'static str,
    message: String,
}

impl<'a> Response<'a> {
    pub fn allow(uid: &'a str) -> Self {
        Self {
            uid,
            allowed: true,
            ..Self::default()
        }
    }

    /// The status is always 403, because Flux with `force` on reacts to a 409 or a 422 by deleting the object.
    pub fn deny(uid: &'a str, message: String) -> Self {
        Self {
            uid,
            status: Some(DenialStatus {
                code: 403,
                reason: "Forbidden",
                message,
            }),
            ..Self::default()
        }
    }

    pub fn to_body(&self) -> Vec<u8> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct ReviewEnvelope<'a> {
            api_version: &'static str,
            kind: &'static str,
            response: &'a Response<'a>,
        }
        let review = ReviewEnvelope {
            api_version: "admission.k8s.io/v1",
            kind: "AdmissionReview",
            response: self,
        };
        let mut body = Vec::with_capacity(1024);
        let _ = serde_json::to_writer(&mut body, &review);
        body
    }
}

#[cfg(test)]
mod tests;
