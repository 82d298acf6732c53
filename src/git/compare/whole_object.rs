//! The edits that are not of one field of a member: deleting it, creating it anew, and suspending or overriding its manager.

use serde_json::Value;

use super::writers::{FieldWriters, WriterRole};
use super::{Author, Drift, EditState, HandEdit, Secrecy, Version, Versions};
use crate::decision::{Fate, Forecast};
use crate::fields::field::Field;
use crate::fields::managed;
use crate::gitops::argo::ui_events::API_SERVER;
use crate::gitops::cache::Cache;
use crate::gitops::pause::pause_field::PauseField;
use crate::gitops::{self, APPLICATION, Manager};
use crate::k8s::json::{Document, Node};
use crate::k8s::object::ObjectRef;

fn edit_of(field: Field, label: String, state: EditState) -> HandEdit {
    let unknown = || Version::Unknown("its manifest was not read".into());
    HandEdit {
        unit: field.clone(),
        field,
        label,
        shared_value: None,
        state,
        cause: None,
        live: None,
        applied: unknown(),
        next: unknown(),
        author: Author::Person,
        secrecy: Secrecy::None,
        user: None,
        argo_user: None,
        tool: None,
        since: None,
        ticket: None,
        forecast: None,
        outlives_an_apply: false,
    }
}

fn add_record(edit: &mut HandEdit, versions: &Versions<'_>) {
    if let Some(record) = versions.history.latest(
        versions.object,
        versions.live,
        &edit.label,
        edit.live.as_ref(),
    ) {
        edit.argo_user = versions.history.argo_user(record);
        (edit.user, edit.since, edit.ticket) = (
            Some(record.user.clone()),
            Some(record.time),
            record.ticket.clone(),
        );
    }
}

/// For a member that does not exist.
pub(crate) fn deletion(versions: &Versions<'_>, cache: &Cache) -> Drift {
    let mut drift = versions.no_drift();
    let manager = cache.index.get(versions.manager);
    // Argo CD also lists what is new in Git, and has never been applied.
    let may_be_new = versions.applied.value().is_none()
        && manager.is_some_and(|manager| manager.profile.has_unapplied_revision)
        && versions
            .sync_status
            .is_some_and(|status| !status.synced.contains(versions.object));
    let mut edit = edit_of(Field::default(), String::new(), EditState::Open);
    add_record(&mut edit, versions);
    // A generated ConfigMap that has a new name in Git is listed before it has been applied.
    let has_other_name = versions
        .applied
        .value()
        .is_some_and(|applied| applied["metadata"]["name"] != *versions.object.name);
    if *versions.applied == Version::Absent || has_other_name {
        return drift;
    } else if *versions.next == Version::Absent {
        (edit.state, edit.next) = (EditState::InGit, Version::Absent);
    } else if may_be_new && edit.user.is_none() {
        (edit.state, edit.cause) = (
            EditState::Unknown,
            Some("it may be new in Git, and not applied yet; --repo tells".into()),
        );
    } else {
        edit.forecast = manager
            .and_then(|manager| Forecast::of(cache, manager, Fate::Recreated))
            .or(versions
                .helm_method
                .map(|_| Forecast::of_helm(Fate::Recreated)));
    }
    // Kubernetes deletes a Job that has finished, if its manifest asks for that.
    let may_have_expired = versions.object.kind == "Job"
        && versions
            .applied
            .value()
            .is_none_or(|job| job["spec"]["ttlSecondsAfterFinished"].is_number());
    if may_have_expired && edit.user.is_none() {
        drift.others.push(HandEdit {
            author: Author::Controller,
            tool: Some("ttl-after-finished-controller".into()),
            ..edit
        });
    } else {
        drift.edits.push(edit);
    }
    drift
}

/// Without a manifest to compare with, an object that a person has created is one edit as a whole.
pub(super) fn add_creation(versions: &Versions<'_>, writers: &FieldWriters, drift: &mut Drift) {
    let creator = writers
        .all()
        .find(|writer| writer.is_creation && writer.role == WriterRole::Person);
    let (Some(creator), Some(cause), false) =
        (creator, versions.applied.cause(), writers.has_manager())
    else {
        return;
    };
    if versions.sync_status.is_some_and(|status| {
        status.has_compared_since(creator.time) && !status.differing.contains(versions.object)
    }) {
        return;
    }
    let mut edit = HandEdit {
        cause: Some(format!("it was created by hand, and {cause}")),
        live: Some("created by hand".into()),
        tool: Some(creator.name.clone()),
        since: creator.time,
        ..edit_of(Field::default(), String::new(), EditState::Unknown)
    };
    add_record(&mut edit, versions);
    drift.edits.insert(0, edit);
}

impl Manager {
    /// Whether it may be suspended by a person. Only its managedFields tell for sure.
    pub(crate) fn may_be_suspended_by_hand(&self) -> bool {
        (self.profile.paused || self.profile.is_auto_sync_off) && self.profile.pause_mark.is_none()
    }
}

/// For a manager that is suspended. `versions.live` is the manager itself, and `versions.manager` the one that applies it.
pub(crate) fn suspension(versions: &Versions<'_>) -> Option<Drift> {
    let own = gitops::kind_of(versions.object)?.pause_field();
    let pause_field = [own, PauseField::AutoSync]
        .into_iter()
        .find(|field| field.is_on(versions.live, None))?;
    let field = Field::named(pause_field.path().iter().copied());
    let metadata = Document::from_value(&versions.live["metadata"]);
    let writers = FieldWriters::of(metadata.root(), "", &[]);
    let holders = writers.of_field(&field, versions.live);
    if holders
        .iter()
        .any(|(writer, _)| gitops::field_managers().contains(&&*writer.name))
    {
        return None;
    }
    let label = match pause_field.path() {
        ["metadata", "annotations", key] => format!("metadata.annotations[{key}]"),
        path => path.join("."),
    };
    let mut edit = HandEdit {
        live: Some(Value::clone(pause_field.value(versions.live))),
        tool: holders.first().map(|(writer, _)| writer.name.clone()),
        since: holders.first().and_then(|(writer, _)| writer.time),
        ..edit_of(field, label, EditState::Open)
    };
    add_record(&mut edit, versions);
    Some(Drift {
        edits: vec![edit],
        ..versions.no_drift()
    })
}

/// For an Application that nothing applies, the parameters that were set in Argo CD on top of Git.
pub(crate) fn overrides(application: &ObjectRef, metadata: Node<'_>) -> Option<Drift> {
    const OVERRIDES: [[&str; 4]; 2] = [
        ["spec", "source", "helm", "parameters"],
        ["spec", "source", "kustomize", "images"],
    ];
    // Of one that was made in Argo CD's UI, the parameters are a part of its definition.
    let entry = managed::entries_of(metadata, &[API_SERVER])
        .find(|entry| application.is(APPLICATION) && !entry.owns(&["spec", "source", "repoURL"]))?;
    let edit = |path: [&str; 4]| HandEdit {
        live: Some("set in Argo CD".into()),
        tool: Some(API_SERVER.into()),
        since: entry.time().parse().ok(),
        ..edit_of(Field::named(path), path.join("."), EditState::Open)
    };
    let edits: Vec<_> = OVERRIDES
        .into_iter()
        .filter(|path| entry.owns(path))
        .map(edit)
        .collect();
    (!edits.is_empty()).then(|| Drift {
        edits,
        ..Drift::without_edits(application, application, Value::Null)
    })
}
