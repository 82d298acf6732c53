//! Turns edits into changes of a checkout's files: all of them, or none.

mod description;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context as _, ensure};
use serde_json::Value;

use self::description::rendered_difference;
use super::dry_run_file::{self, Differences};
use super::selection::{RefusedEdit, chosen};
use super::survey::Survey;
use crate::fields::field::Field;
use crate::fields::sensitive::credential::is_credential_in;
use crate::fields::unknown::Unknown;
use crate::git::checkout::{FileChange, Tree};
use crate::git::cluster_reader::{ClusterReader, is_our_denial};
use crate::git::compare::EditState;
use crate::git::compare::differences::{self, Sort};
use crate::git::compare::text::field_of;
use crate::git::compare::{Drift, HandEdit, Secrecy, check, creation};
use crate::git::place::Edits;
use crate::git::place::proof::{Order, Wanted};
use crate::git::release::{Readers, Release, Target};
use crate::git::rendering::Rendering;
use crate::k8s::manifest::reference;
use crate::k8s::object::{ObjectRef, SECRET};
use crate::text::output;

/// The label of a new object as a whole.
const CREATION: &str = "the creation";

/// The fields of one object that Git should have.
struct ObjectChange {
    object: ObjectRef,
    manager: ObjectRef,
    live: Value,
    /// Holds their values.
    wanted: Value,
    /// Each with its label.
    fields: Vec<(Field, String)>,
    tickets: Vec<String>,
}

impl ObjectChange {
    fn wanted(&self) -> impl Iterator<Item = Wanted<'_>> {
        self.fields.iter().map(|(field, label)| Wanted {
            object: &self.object,
            field,
            label,
            live: &self.wanted,
        })
    }
}

#[derive(Default)]
pub(crate) struct Backport {
    /// The values of `--field`.
    selectors: Vec<String>,
    used_selectors: BTreeSet<String>,
    changes: Vec<ObjectChange>,

    pub refused: Vec<RefusedEdit>,
    /// Whether some open edit was not chosen.
    pub has_left_edits: bool,
    /// What a reviewer should know, such as the fields that change along with the edits.
    pub notes: Vec<String>,
    /// The lines of a diff of what the managers render.
    pub rendered: Vec<String>,
}

impl Backport {
    pub(crate) fn new(selectors: &[String]) -> Self {
        Self {
            selectors: selectors.into(),
            ..Self::default()
        }
    }

    fn credential_obstacle(&self, field: &Field, label: &str, object: &Value) -> Option<String> {
        let is_refused = is_credential_in(field, object)
            && !self.selectors.iter().any(|selector| selector == label);
        is_refused.then(|| format!("it looks like a credential, which belongs in a Secret; if it is none, give --field '{label}'"))
    }

    fn obstacle(&self, drift: &Drift, edit: &HandEdit) -> Option<String> {
        let next = if edit.field.0.is_empty() {
            &drift.next
        } else {
            &edit.next
        };
        if drift.object.is(SECRET) {
            Some("backport never writes to a Secret".into())
        } else if let Some(cause) = next.cause() {
            Some(cause.into())
        } else if edit.field.0.is_empty() && edit.live.is_some() {
            edit.cause.clone()
        } else if edit.secrecy == Secrecy::Secret {
            Some("its value is encrypted in Git, or comes from a Secret".into())
        } else {
            self.credential_obstacle(&edit.field, &edit.label, &drift.live)
                .or_else(|| {
                    drift
                        .doubt_of_author(edit)
                        .filter(|_| self.selectors.is_empty())
                })
        }
    }

    fn note_selectors(&mut self, label: &str) {
        self.used_selectors.extend(
            self.selectors
                .iter()
                .filter(|selector| label.starts_with(*selector))
                .cloned(),
        );
    }

    /// It takes only the edits that `is_wanted` accepts.
    pub(crate) fn add(
        &mut self,
        drift: &Drift,
        is_wanted: impl Fn(&HandEdit) -> bool,
    ) -> anyhow::Result<()> {
        ensure!(
            !drift.is_cut,
            "{} has more edits than can be compared",
            drift.object
        );
        let mut edits = chosen(drift, &self.selectors);
        edits.retain(|edit| is_wanted(edit));
        let mut fields = Vec::new();
        self.has_left_edits |= drift.edits.iter().any(|edit| {
            edit.state != EditState::InGit && !edits.iter().any(|chosen| chosen.field == edit.field)
        });
        for edit in &edits {
            self.note_selectors(&edit.label);

            match self.obstacle(drift, edit) {
                Some(cause) => self.refused.push(RefusedEdit {
                    field: field_of(&edit.label, &drift.object),
                    cause,
                }),
                None => fields.push((
                    if edit.live.is_none() && drift.is_unit_among(edit, &edits) {
                        &edit.unit
                    } else {
                        &edit.field
                    }
                    .clone(),
                    edit.label.clone(),
                )),
            }
        }
        fields.dedup_by(|one, other| one.0 == other.0);
        self.push(ObjectChange {
            object: drift.object.clone(),
            manager: drift.manager.clone(),
            live: drift.live.clone(),
            wanted: drift.live.clone(),
            fields,
            tickets: edits
                .iter()
                .filter_map(|edit| edit.ticket.clone())
                .collect(),
        });
        Ok(())
    }

    pub(crate) fn refuse(&mut self, object: &ObjectRef, cause: String) {
        self.refused.push(RefusedEdit {
            field: object.to_string(),
            cause,
        });
    }

    /// For an object that no manager has. It goes to the one of `managers` that gets most of the other changes.
    pub(crate) fn add_creation(&mut self, live: &Value, managers: &BTreeSet<ObjectRef>) {
        let (object, manifest) = (reference(live), creation::manifest_of(live));
        let fields = |manager: &ObjectRef| {
            self.changes
                .iter()
                .filter(|change| change.manager == *manager)
                .map(|change| change.fields.len())
                .sum::<usize>()
        };
        let manager = managers
            .iter()
            .max_by_key(|manager| fields(manager))
            .filter(|manager| managers.len() == 1 || fields(manager) > 0);
        let mut leaves = Vec::new();
        check::leaves(&Field::default(), &manifest, &mut leaves);
        let credential = leaves
            .iter()
            .find(|leaf| leaf.0.len() > 1 && is_credential_in(leaf, &manifest));
        match (manager, credential) {
            _ if object.is(SECRET) => self.refuse(&object, "backport never writes to a Secret; name the other objects to place those".into()),
            (_, Some(leaf)) => self.refuse(&object, format!("its {} looks like a credential, which belongs in a Secret", leaf.last_name())),
            (None, _) if managers.is_empty() => self.refuse(&object, "no manager of its namespace is in this checkout".into()),
            (None, _) => self.refuse(&object, "several managers deploy to its namespace; name it together with a member of the one that should get it".into()),
            (Some(manager), None) => self.push(ObjectChange {
                object,
                manager: manager.clone(),
                live: live.clone(),
                wanted: live.clone(),
                fields: vec![(Field::default(), CREATION.into())], tickets: Vec::new(),
            }),
        }
    }

    fn push(&mut self, change: ObjectChange) {
        self.changes
            .extend(Some(change).filter(|change| !change.fields.is_empty()));
    }

    /// For an object as a dry run has returned it. Returns whether it differs from what is live.
    pub(crate) fn add_wanted(
        &mut self,
        survey: &mut Survey<'_>,
        wanted: Value,
    ) -> anyhow::Result<bool> {
        let Differences {
            live,
            mut fields,
            left_out,
        } = dry_run_file::differences(&survey.reader, &wanted)?;
        let drift = survey.inspect(&reference(&live))?;
        let version = drift
            .next
            .value()
            .map_or(&wanted["apiVersion"], |manifest| &manifest["apiVersion"]);
        ensure!(
            *version == wanted["apiVersion"],
            "Git has {} as {version}, and the cluster prefers another version, whose fields may lie elsewhere",
            drift.object
        );
        let has_difference = !fields.is_empty();
        self.has_left_edits |= !left_out.is_empty();
        for label in left_out {
            output::warn(&format!(
                "{} is left out: it is an operation, or its manager ignores it. Change it with kubectl",
                field_of(&label, &drift.object)
            ));
        }
        fields.retain(|(_, label)| {
            self.selectors.is_empty()
                || self
                    .selectors
                    .iter()
                    .any(|selector| label.starts_with(selector))
        });
        for (field, label) in &fields {
            self.note_selectors(label);
            let unknown = drift.next.of_field(field).cause().map(str::to_owned);
            let cause = unknown.or_else(|| self.credential_obstacle(field, label, &wanted));
            self.refused.extend(cause.map(|cause| RefusedEdit {
                field: field_of(label, &drift.object),
                cause,
            }));
        }
        self.push(ObjectChange {
            object: drift.object,
            manager: drift.manager,
            live,
            wanted,
            fields,
            tickets: Vec::new(),
        });
        Ok(has_difference)
    }

    pub(crate) fn add_file(&mut self, survey: &mut Survey<'_>, path: &Path) -> anyhow::Result<()> {
        let mut has_difference = false;
        for wanted in dry_run_file::read(path)? {
            has_difference |= self.add_wanted(survey, wanted)?;
        }
        ensure!(
            has_difference,
            "it does not differ from what is live, in anything that Git could hold; `kubectl scale --dry-run` prints the old object, so use `kubectl patch`"
        );
        Ok(())
    }

    fn check_selectors(&self) -> anyhow::Result<()> {
        let unused = self
            .selectors
            .iter()
            .find(|selector| !self.used_selectors.contains(*selector));
        unused.map_or(Ok(()), |selector| {
            Err(anyhow::anyhow!("--field {selector} names no open edit"))
        })
    }

    /// One for each object, so that a later edit of another makes no second pull request for this one.
    pub(crate) fn split(mut self) -> anyhow::Result<Vec<Self>> {
        self.check_selectors()?;
        let mut parts = Vec::new();
        for change in std::mem::take(&mut self.changes) {
            let name = change.object.to_string();
            let refused = self
                .refused
                .extract_if(.., |refused| refused.field.ends_with(&name))
                .collect();
            parts.push(Self {
                changes: vec![change],
                refused,
                ..Self::default()
            });
        }
        parts.push(self);
        Ok(parts)
    }

    /// A manager of the changes, with one of its members.
    pub(crate) fn first_manager(&self) -> Option<(&ObjectRef, Option<&Value>)> {
        let change = self.changes.first()?;
        Some((
            &change.manager,
            Some(&change.live).filter(|live| !live.is_null()),
        ))
    }

    /// The labels of the fields that were not refused, if there are both sorts.
    pub(crate) fn placeable_rest(&self) -> Option<Vec<&str>> {
        let is_refused = |wanted: &Wanted<'_>| {
            self.refused.iter().any(|refused| {
                refused.field == field_of(wanted.label, wanted.object)
                    || refused.field == wanted.object.to_string()
            })
        };
        let all = self.changes.iter().flat_map(ObjectChange::wanted);
        let rest: BTreeSet<_> = all
            .filter(|wanted| !is_refused(wanted) && !wanted.field.0.is_empty())
            .map(|wanted| wanted.label)
            .collect();
        (!self.refused.is_empty() && !rest.is_empty()).then(|| rest.into_iter().collect())
    }

    /// Returns the files to change, unless some edit ends up among the refused.
    pub(crate) fn place(&mut self, survey: &Survey<'_>) -> anyhow::Result<Vec<FileChange>> {
        self.check_selectors()?;
        if self.changes.is_empty() {
            return Ok(Vec::new());
        }
        let (context, checkout) = (
            survey.context(),
            survey
                .repositories
                .checkout
                .as_ref()
                .context("--repo is needed")?,
        );
        let head = Tree::of(checkout, checkout.head(), "").map_err(anyhow::Error::msg)?;
        let readers = Readers::of(context, &head);
        let mut by_manager = BTreeMap::<_, Vec<_>>::new();
        for change in &self.changes {
            by_manager.entry(&change.manager).or_default().push(change);
        }
        let mut edits = Edits::new();
        for (manager, changes) in by_manager {
            let edited = changes.iter().find(|change| {
                !change.live.is_null() && !change.wanted().any(|wanted| wanted.is_creation())
            });
            let member = edited
                .map(|change| change.live.clone())
                .or_else(|| survey.sample_of(manager));
            let release = Release::open(context, manager, member.as_ref());
            let mut target = Target::open(context, &release, &readers, edits)
                .map_err(|cause| anyhow::anyhow!("cannot render {manager}: {cause}"))?;
            let (before, all): (_, Vec<_>) = (
                target.rendering(),
                changes.iter().flat_map(|change| change.wanted()).collect(),
            );
            for wanted in &all {
                let cause = target.place(wanted, &all).err();
                self.refused.extend(cause.map(|cause| RefusedEdit {
                    field: field_of(wanted.label, wanted.object),
                    cause,
                }));
            }
            let after = target.rendering();
            let followers = before.differences(&after, &all, Order::Any).followers;
            self.notes.extend(
                followers
                    .iter()
                    .map(|field| format!("{field} changes along with it."))
                    .chain(target.notes.iter().cloned()),
            );
            self.rendered.extend(
                all.iter()
                    .flat_map(|wanted| rendered_difference(wanted, &before, &after)),
            );
            if self.refused.is_empty() {
                let refusal = |change: &&ObjectChange| {
                    Some(RefusedEdit {
                        cause: check_result(&survey.reader, change, &after).err()?,
                        field: change.object.to_string(),
                    })
                };
                self.refused.extend(changes.iter().filter_map(refusal));
            }
            edits = target.into_edits();
        }
        FileChange::all_in(&head.with(&edits)).map_err(anyhow::Error::msg)
    }
}

/// Asks the API server about the wanted object with all that the new manifest sets, unless that is what it already stores.
fn check_result(
    reader: &ClusterReader,
    change: &ObjectChange,
    after: &Rendering,
) -> Result<(), String> {
    if let Some(lost) = change.wanted().find(|wanted| !after.has(wanted)) {
        return Err(format!(
            "the change for another field takes {} back",
            lost.label
        ));
    }
    let Some(manifest) = after.get(&change.object) else {
        return Ok(());
    };
    let mut result = change.wanted.clone();
    for (field, sort) in differences::between(manifest, &change.wanted) {
        let is_known = field
            .get(manifest)
            .is_some_and(|value| Unknown::in_value(value).is_none());
        // A changed value is another commit's, or a generated name. What can break the object is a field too many.
        if sort == Sort::Removed && is_known {
            field.copy(manifest, &mut result);
        }
    }
    if result == change.live {
        return Ok(());
    }
    match reader.update(&change.live, &result, true) {
        Ok(_) => Ok(()),
        // The guard is asked last, after the object has passed validation.
        Err(error) if is_our_denial(&error) => Ok(()),
        Err(error) => Err(format!("a dry run of the result failed: {error}")),
    }
}
