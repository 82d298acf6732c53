//! A request together with its old and new object, and the changes between them.

use crate::fields::declared;
use crate::fields::diff::{Change, Changes, Extent};
use crate::gitops::{self, APPLICATION, SyncRequest};
use crate::k8s::admission::{Operation, Request};
use crate::k8s::api_resources::Catalog;
use crate::k8s::json::{Document, Node};
use crate::k8s::object::{NAMESPACE, ObjectRef};
use serde_json::json;

/// The old and the new object.
pub enum Objects<'a> {
    Sent([Node<'a>; 2]),
    /// A Scale leaves out `replicas: 0`, and of its metadata only the parent's UID and version mean anything.
    Scales([Document<'static>; 2]),
}

impl<'a> Objects<'a> {
    pub fn of(request: &Request<'_>, sent: [Node<'a>; 2]) -> Self {
        if request.sub_resource != "scale" {
            return Self::Sent(sent);
        }
        let restated = |scale: Node<'_>| {
            let replicas = scale.at("spec.replicas").raw().parse::<i64>().unwrap_or(0);
            let [uid, version] =
                ["uid", "resourceVersion"].map(|field| scale.get("metadata").get(field).text());
            Document::from_value(
                &json!({"metadata": {"uid": uid, "resourceVersion": version}, "spec": {"replicas": replicas}}),
            )
        };
        Self::Scales(sent.map(|scale| {
            if scale.is_present() {
                restated(scale)
            } else {
                Document::default()
            }
        }))
    }
}

pub struct Edit<'a> {
    pub request: &'a Request<'a>,
    pub old: Node<'a>,
    pub new: Node<'a>,
    /// Empty for anything but an update.
    pub changes: Changes<'a>,
    /// The same, with added and removed maps opened up.
    pub leaves: Changes<'a>,
}

impl<'a> Edit<'a> {
    pub fn new(request: &'a Request<'a>, objects: &'a Objects<'a>) -> Self {
        let [old, new] = match objects {
            Objects::Sent(nodes) => *nodes,
            Objects::Scales(documents) => documents.each_ref().map(Document::root),
        };
        let changes = match (request.operation, &*request.sub_resource) {
            (Operation::Update, "status") => Changes::between(old, new, Extent::Metadata),
            (Operation::Update, _) => Changes::between(old, new, Extent::Object),
            _ => Changes::default(),
        };
        let mut edit = Self {
            request,
            old,
            new,
            leaves: changes.leaves(),
            changes,
        };
        if edit.changes.is_empty()
            && let Some(change) = edit.rewritten_declaration()
        {
            edit.changes.list.push(change.clone());
            edit.leaves.list.push(change);
        }
        edit
    }

    /// A change to last-applied or managedFields that the other changes do not account for.
    ///
    /// Beside other changes it is not among [`Self::changes`], and is looked for only if those would pass.
    pub(crate) fn rewritten_declaration(&self) -> Option<Change<'a>> {
        if !self.is(Operation::Update) {
            return None;
        }
        declared::rewritten(self.old, self.new, &self.leaves, &gitops::field_managers())
    }

    /// The sync or rollback that the write asks Argo CD for.
    pub(crate) fn argo_syncs(&self) -> impl Iterator<Item = SyncRequest<'a>> {
        let kind = &self.request.kind;
        let is_application = kind.group == APPLICATION.group && kind.kind == APPLICATION.kind;
        is_application
            .then(|| SyncRequest::all_in(self.old, self.new))
            .into_iter()
            .flatten()
    }

    pub fn is(&self, operation: Operation) -> bool {
        self.request.operation == operation
    }

    pub fn is_scale(&self) -> bool {
        self.request.sub_resource == "scale"
    }

    /// What the evidence is read from. Never the new object of an update, because the caller could change the evidence in it.
    pub fn stored(&self) -> Node<'a> {
        if self.is(Operation::Create) {
            self.new
        } else {
            self.old
        }
    }

    pub fn uid(&self) -> String {
        self.stored().at("metadata.uid").to_text()
    }

    /// The object that is judged: for a scale, the parent.
    pub fn object(&self, catalog: &Catalog) -> ObjectRef {
        let Request {
            kind,
            resource,
            namespace,
            name,
            ..
        } = self.request;
        let name = if name.is_empty() {
            self.stored().at("metadata.name").text()
        } else {
            name.as_ref().into()
        };
        let mut object = ObjectRef::new(&kind.group, &kind.kind, namespace, &name);
        if self.is_scale() {
            let kind_in = |catalog: &Catalog| {
                Some(
                    catalog
                        .find_resource(&resource.group, &resource.resource)?
                        .kind
                        .clone(),
                )
            };
            object.kind = kind_in(catalog)
                .or_else(|| kind_in(&Catalog::well_known()))
                .unwrap_or(object.kind);
            object.group = resource.group.to_string();
        } else if object.is(NAMESPACE) {
            object.namespace.clear();
        }
        object
    }
}
