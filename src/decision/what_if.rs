//! What an edit would get, found by evaluating an invented request.

use serde::Serialize;

use super::actor::{self, Class};
use super::{Edit, Evaluator, Objects, Reason, SourceLocation};
use crate::gitops::ownership::Viewer;
use crate::k8s::admission::{GroupVersionKind, Operation, Options, Request, Resource, User};
use crate::k8s::json::{Document, Node};
use crate::k8s::object::ObjectRef;
use crate::policy::{Mode, Verdict};

#[derive(Debug, Clone, Serialize)]
pub(crate) struct WhatIf {
    pub class: Class,
    pub verdict: Verdict,
    pub reason: Option<Reason>,
    pub mode: Option<Mode>,
    pub action: Option<Verdict>,
    /// What the webhook has answered to a dry run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answered: Option<Verdict>,
    /// The API server never asks a webhook about this kind.
    pub unguardable: bool,
    #[serde(skip)]
    pub locations: Vec<SourceLocation>,
}

impl Evaluator<'_> {
    /// For `kubectl edit` by `user`, of a field that no rule ignores.
    pub(crate) fn what_if(self, object: &ObjectRef, metadata: Node<'_>, user: &User) -> WhatIf {
        let with_spec = |value: u8| {
            Document::parse(format!(
                r#"{{"metadata":{},"spec":{{"edited":{value}}}}}"#,
                metadata.raw()
            ))
        };
        let old = with_spec(0).unwrap_or_default();
        let new = with_spec(1).unwrap_or_default();
        let request = invented_update(object, user);
        let objects = Objects::of(&request, [old.root(), new.root()]);
        let edit = Edit::new(&request, &objects);
        let decision = self.decide(&edit);
        let locations = decision
            .as_ref()
            .map(|decision| self.source_locations_of(&edit, decision, Viewer::Unrestricted));
        let decision = decision.filter(|_| !object.is_unguardable());
        WhatIf {
            class: decision.as_ref().map_or_else(
                || actor::classify(user, true, self.policy, |_| false),
                |decision| decision.class,
            ),
            verdict: decision
                .as_ref()
                .map_or(Verdict::Allow, |decision| decision.verdict),
            reason: decision.as_ref().map(|decision| decision.reason),
            mode: decision.as_ref().map(|decision| decision.mode),
            action: Some(
                decision
                    .as_ref()
                    .map_or(Verdict::Allow, super::Decision::action),
            ),
            answered: None,
            unguardable: object.is_unguardable(),
            locations: locations.unwrap_or_default(),
        }
    }
}

/// The request of a `kubectl edit`.
pub(crate) fn invented_update<'a>(object: &'a ObjectRef, user: &User) -> Request<'a> {
    Request {
        uid: "".into(),
        kind: GroupVersionKind {
            group: (&object.group).into(),
            version: "".into(),
            kind: (&object.kind).into(),
        },
        resource: Resource::default(),
        sub_resource: "".into(),
        name: (&object.name).into(),
        namespace: (&object.namespace).into(),
        operation: Operation::Update,
        user_info: user.clone(),
        dry_run: Some(true),
        options: Some(Options {
            field_manager: "kubectl-edit".into(),
            ..Options::default()
        }),
    }
}
