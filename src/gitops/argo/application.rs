//! Argo CD's `Application`.

use super::place::{chart_values, place};
use super::{
    APPLICATION, PROJECTS, SETTINGS, SKIP_RECONCILE, SYNC_OPTIONS, configuration, has_option, sync,
    tracking,
};
use crate::gitops::ownership::{Claim, ListState, MemberEntry, MemberList, Role, Unreadable};
use crate::gitops::{
    Cascade, CreatedNamespace, Healing, Identity, IgnoreTarget, Ignores, ManagerKind, PauseField,
    Profile, Settings, helm,
};
use crate::k8s::json::Node;
use crate::k8s::object::shell_word;
use crate::k8s::object::{Kind, ObjectRef};

const LOCAL_SERVER: &str = "https://kubernetes.default.svc";

/// The sync option that keeps a member when its Application is deleted.
const KEEP_OPTION: &str = "Delete=false";

pub(crate) struct Application;

impl ManagerKind for Application {
    fn kind(&self) -> Kind {
        APPLICATION
    }

    fn product(&self) -> &'static str {
        "Argo CD"
    }

    fn field_manager(&self) -> &'static str {
        "argocd-controller"
    }

    fn read(&self, object: Node<'_>, settings: &Settings) -> (MemberList, Profile) {
        let list = match destination(object) {
            Some(destination) => {
                let status = object.get("status");
                let list = if is_local(destination, settings) {
                    local_members(status)
                } else {
                    MemberList::new(ListState::Remote, entries(status))
                };
                list.in_namespace(&destination.get("namespace").text())
            }
            None => MemberList::unreadable(Unreadable::NoDestination),
        };
        let profile = if list.is_local() {
            profile(object)
        } else {
            Profile::default()
        };
        (list, profile)
    }

    fn claims(
        &self,
        object: &ObjectRef,
        metadata: Node<'_>,
        settings: &Settings,
        claims: &mut Vec<Claim>,
    ) {
        tracking::claims(object, metadata, settings, claims);
    }

    fn is_claim_key(&self, key: &str, settings: &Settings) -> bool {
        key == tracking::TRACKING_ID || key == settings.instance_label
    }

    fn pause_field(&self) -> PauseField {
        PauseField::SkipReconcile
    }

    fn reapply_command(&self, manager: &ObjectRef, member: &ObjectRef) -> Option<String> {
        let resource = shell_word(&format!(
            "{}:{}:{}",
            member.group,
            member.kind,
            member.qualified_name()
        ));
        Some(format!(
            "argocd app sync {} --resource {resource}",
            shell_word(&manager.qualified_name())
        ))
    }

    fn reaches_other_clusters(&self) -> bool {
        true
    }

    fn rewrites_list(&self, old: Node<'_>, new: Node<'_>) -> bool {
        let old = old.get("status");
        let new = new.get("status");
        let compared = |status: Node<'_>| {
            let destination = status.at("sync.comparedTo.destination");
            ["server", "name", "namespace"].map(|field| destination.get(field).to_text())
        };
        let controller = |status: Node<'_>| status.get("controllerNamespace").to_text();
        local_members(old) != local_members(new)
            || compared(old) != compared(new)
            || controller(old) != controller(new)
            || sync::rewrites_known_revisions(old, new)
    }

    fn keeps_on_delete(&self, _: &ObjectRef, metadata: Node<'_>) -> bool {
        has_option(metadata, SYNC_OPTIONS, KEEP_OPTION) || helm::is_kept(metadata)
    }

    fn syncs_foreign_content(&self, old: Node<'_>, new: Node<'_>) -> bool {
        sync::brings_foreign_content(old, new)
    }
}

/// The destination that was last compared is preferred, because that is what the member list describes. It lags behind
/// a spec that was just edited.
fn destination(object: Node<'_>) -> Option<Node<'_>> {
    let compared = object.at("status.sync.comparedTo.destination");
    let specified = object.at("spec.destination");
    [compared, specified].into_iter().find(|destination| {
        !destination.get("server").text().is_empty() || !destination.get("name").text().is_empty()
    })
}

fn is_local(destination: Node<'_>, settings: &Settings) -> bool {
    let name = destination.get("name").text();
    let server = destination.get("server").text();
    let server = server.trim_end_matches('/');
    let is_alias = |alias: &String| {
        !alias.is_empty() && (alias.trim_end_matches('/') == server || *alias == name)
    };
    if let Some((_, destinations)) = &settings.hub {
        return destinations.iter().any(is_alias);
    }
    server == LOCAL_SERVER
        || (server.is_empty() && name == "in-cluster")
        || settings.local_destinations.iter().any(is_alias)
}

fn is_uncompared(status: Node<'_>) -> bool {
    status.at("sync.status").text() == "Unknown"
}

fn has_comparison_error(status: Node<'_>) -> bool {
    status
        .get("conditions")
        .items()
        .any(|condition| condition.get("type").text() == "ComparisonError")
}

/// The member list of an Application that deploys to this cluster.
fn local_members(status: Node<'_>) -> MemberList {
    let resources = status.get("resources");
    if resources.is_present() && !resources.is_list() {
        MemberList::unreadable(Unreadable::BadEntry)
    } else if resources.is_empty() && (is_uncompared(status) || has_comparison_error(status)) {
        MemberList::unreadable(Unreadable::FailedComparison)
    } else if resources.is_empty() && status.get("reconciledAt").is_empty() {
        MemberList::unreadable(Unreadable::NeverReconciled)
    } else if is_uncompared(status) {
        MemberList::new(ListState::Partial, entries(status))
    } else {
        MemberList::new(ListState::Recorded, entries(status))
    }
}

fn entries(status: Node<'_>) -> impl Iterator<Item = Option<MemberEntry<'_>>> {
    let uncompared = is_uncompared(status);
    status
        .get("resources")
        .items()
        .map(move |resource| entry(resource, uncompared))
}

fn entry(resource: Node<'_>, uncompared: bool) -> Option<MemberEntry<'_>> {
    let status = resource.get("status").text();
    // While Argo CD cannot read Git, it sets `requiresPruning` on every entry, so the flag then means nothing.
    let role = if resource.get("hook").is_true() {
        Role::Hook
    } else if resource.get("requiresPruning").is_true() && status != "Unknown" && !uncompared {
        Role::PruneCandidate
    } else if status.is_empty() {
        Role::Uncompared
    } else {
        Role::InGit
    };
    // These fields may be missing, but a value that is not a string makes the entry unreadable.
    let optional = |field| {
        let value = resource.get(field);
        if value.is_absent() {
            Some("".into())
        } else {
            value.string()
        }
    };
    Some(MemberEntry {
        group: optional("group")?,
        kind: resource.get("kind").string()?,
        namespace: optional("namespace")?,
        name: resource.get("name").string()?,
        role,
    })
}

fn profile(object: Node<'_>) -> Profile {
    let metadata = object.get("metadata");
    let spec = object.get("spec");
    let home = object
        .at("status.controllerNamespace")
        .string()
        .unwrap_or_else(|| metadata.get("namespace").text());
    let cascades = metadata.get("finalizers").items().any(|name| {
        name.text()
            .starts_with("resources-finalizer.argocd.argoproj.io")
    });
    let server = spec
        .at("destination.server")
        .string()
        .filter(|server| !server.is_empty());
    Profile {
        paused: skips_reconciling(metadata),
        is_auto_sync_off: spec.at("syncPolicy.automated.enabled").is_false(),
        cascade: if cascades && !has_sync_option(spec, KEEP_OPTION) {
            Cascade::DeletesAllButCrds
        } else {
            Cascade::Orphans
        },
        healing: healing(object),
        has_unapplied_revision: sync::has_unapplied_revision(object.get("status")),
        identity: Identity::ByDestination {
            server: server
                .as_deref()
                .unwrap_or(LOCAL_SERVER)
                .trim_end_matches('/')
                .into(),
            namespace: spec.at("destination.namespace").to_text(),
        },
        ignores: ignores(spec),
        place: place(spec),
        chart_values: chart_values(spec).map(Box::new),
        project: Some(PROJECTS.kind.named(&home, &spec.get("project").text())),
        shared_ignores: SETTINGS.name.map(|name| SETTINGS.kind.named(&home, name)),
        namespace: created_namespace(spec),
        ..Profile::default()
    }
}

fn has_sync_option(spec: Node<'_>, option: &str) -> bool {
    spec.at("syncPolicy.syncOptions")
        .items()
        .any(|given| given.text() == option)
}

fn created_namespace(spec: Node<'_>) -> Option<Box<CreatedNamespace>> {
    let metadata = spec.at("syncPolicy.managedNamespaceMetadata");
    let keys = |map| {
        metadata
            .get(map)
            .fields()
            .map(|(key, _)| key.into_owned())
            .collect()
    };
    has_sync_option(spec, "CreateNamespace=true").then(|| {
        Box::new(CreatedNamespace {
            name: spec.at("destination.namespace").to_text(),
            labels: keys("labels"),
            annotations: keys("annotations"),
        })
    })
}

/// These are the spellings of true that Go's `strconv.ParseBool` accepts.
fn skips_reconciling(metadata: Node<'_>) -> bool {
    let value = metadata.get("annotations").get(SKIP_RECONCILE).text();
    matches!(&*value, "1" | "t" | "T" | "true" | "TRUE" | "True")
}

fn ignores(spec: Node<'_>) -> Ignores {
    let mut ignores = Ignores::default();
    for rule in spec.get("ignoreDifferences").items() {
        let field = |name| rule.get(name).text();
        let target = ObjectRef::new(
            &field("group"),
            &field("kind"),
            &field("namespace"),
            &field("name"),
        );
        configuration::add_rule(&mut ignores, IgnoreTarget::Globs(target), rule);
    }
    ignores
}

fn healing(object: Node<'_>) -> Healing {
    let automated = object.at("spec.syncPolicy.automated");
    let status = object.get("status");
    let last_sync_failed = matches!(
        &*status.at("operationState.phase").text(),
        "Failed" | "Error"
    );
    if automated.get("enabled").is_false() || !automated.get("selfHeal").is_true() {
        Healing::NextSync
    } else if is_uncompared(status)
        || last_sync_failed
        || object.at("metadata.deletionTimestamp").is_present()
    {
        Healing::OnRecovery
    } else {
        Healing::SelfHeal
    }
}
