//! Finds an incident's changes with the caller's own rights, for `backport --ticket`, `revert` and `lock`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::api::unlock::{Coverage, Unlock};
use crate::cluster::own_resources::OwnResources;
use crate::git::commands::backport::Backport;
use crate::git::commands::survey::Survey;
use crate::git::compare::text::field_of;
use crate::git::compare::{Drift, EditState, HandEdit};
use crate::incident::changes::{Incident, Origin};
use crate::k8s::object::ObjectRef;
use crate::text::output;

/// The incident of the unlocks that `is_part` accepts, whether they are open or are known from their pauses.
pub(crate) fn incident_among(
    own: &OwnResources,
    ticket: &str,
    is_part: impl Fn(&Unlock) -> bool,
) -> Option<Incident> {
    let open = own
        .unlocks
        .iter()
        .map(|listed| (listed.unlock.clone(), &listed.writes));
    let paused = own
        .pauses
        .iter()
        .map(|pause| (pause.unlock(), &pause.writes));
    let mut incident = Incident::of(
        ticket,
        open.chain(paused).filter(|(unlock, _)| is_part(unlock)),
    )?;
    for other in own
        .pauses
        .iter()
        .filter(|pause| !pause.status.phase.is_over() && !is_part(&pause.unlock()))
    {
        incident.add_other(&other.spec.unlock.spec.reason, &other.writes);
    }
    Some(incident)
}

/// Lets the survey know who has made the writes of the incidents under way, whatever their tool.
pub(crate) fn learn_noted_writes(survey: &mut Survey<'_>) -> anyhow::Result<()> {
    let reader = &survey.reader;
    let own = reader
        .runtime
        .block_on(OwnResources::read(&reader.cluster, survey.namespace()))?;
    let open = own
        .unlocks
        .iter()
        .map(|listed| (listed.unlock.clone(), &listed.writes));
    let paused = own
        .pauses
        .iter()
        .filter(|pause| !pause.status.phase.is_over())
        .map(|pause| (pause.unlock(), &pause.writes));
    for (unlock, writes) in open.chain(paused) {
        let ticket = unlock.reason.clone();
        if let Some(incident) = Incident::of(&ticket, [(unlock, writes)]) {
            incident.add_to(&mut survey.history);
        }
    }
    Ok(())
}

#[derive(Default)]
pub(crate) struct Gathered {
    /// Of the covered members that differ. Not each of their edits is the incident's.
    pub drifts: Vec<Drift>,
    /// The objects that it has created, and that still exist.
    pub created: Vec<Value>,
    /// Those that have members where the incident is.
    pub managers: BTreeSet<ObjectRef>,
    /// The objects that may have a change that does not show, with the cause.
    pub unknown: BTreeMap<ObjectRef, String>,
}

impl Gathered {
    /// Everything that the incident's unlocks cover.
    pub(crate) fn all(survey: &mut Survey<'_>, incident: &Incident) -> anyhow::Result<Self> {
        incident.add_to(&mut survey.history);
        let (mut gathered, created) = (Self::default(), incident.created());
        let mut named: BTreeSet<_> = incident.edited_members().into_iter().cloned().collect();
        named.extend(
            survey
                .history
                .objects_of(incident.ticket())
                .filter(|object| !created.contains(object))
                .cloned(),
        );
        let mut namespaces = BTreeSet::new();
        for (home, coverage) in &incident.scopes {
            match coverage {
                Coverage::Object(object) => {
                    named.extend(object.among(&survey.reader.cache().catalog).take(1));
                }
                Coverage::Namespace(name) => drop(namespaces.insert(name)),
                Coverage::Members(_) => drop(namespaces.insert(home)),
            }
        }
        for namespace in namespaces {
            let managers = survey.walk(
                Some(&**namespace).filter(|name| !name.is_empty()),
                |drift| {
                    named.remove(&drift.object);
                    let is_new = !gathered
                        .drifts
                        .iter()
                        .any(|known| known.object == drift.object);
                    if is_new
                        && incident.covers(&drift.object, &drift.manager)
                        && !created.contains(&drift.object)
                    {
                        gathered.add(drift, incident);
                    }
                    Ok(())
                },
            )?;
            gathered.managers.extend(managers);
        }
        for object in named.iter().chain(created) {
            gathered.add_named(survey, incident, object);
        }
        Ok(gathered)
    }

    /// Only these objects.
    pub(crate) fn named(
        survey: &mut Survey<'_>,
        incident: &Incident,
        objects: &[ObjectRef],
    ) -> anyhow::Result<Self> {
        incident.add_to(&mut survey.history);
        let mut gathered = Self::default();
        for object in objects {
            gathered.add_named(survey, incident, object);
        }
        if gathered.managers.is_empty() && !gathered.created.is_empty() {
            gathered.managers = survey.walk(Some(&objects[0].namespace), |_| Ok(()))?;
        }
        Ok(gathered)
    }

    fn add(&mut self, drift: Drift, incident: &Incident) {
        let may_be_edited =
            !incident.has_notes() || incident.edited_members().contains(&drift.object);
        let cause = drift.unseen.clone().or(drift
            .is_cut
            .then(|| "it has more edits than can be compared".into()));
        self.unknown.extend(
            cause
                .filter(|_| may_be_edited)
                .map(|cause| (drift.object.clone(), cause)),
        );
        self.managers.insert(drift.manager.clone());
        self.drifts.push(drift);
    }

    fn add_named(&mut self, survey: &mut Survey<'_>, incident: &Incident, object: &ObjectRef) {
        let added = if incident.created().contains(object) {
            survey
                .reader
                .get(object)
                .map(|live| self.created.extend(live))
                .map_err(anyhow::Error::from)
        } else {
            survey
                .inspect(object)
                .map(|drift| self.add(drift, incident))
        };
        self.unknown.extend(
            added
                .err()
                .map(|error| (object.clone(), format!("{error:#}"))),
        );
    }

    /// Gives `backport` the incident's changes, and names those that it leaves for lack of proof.
    pub(crate) fn hand_to(
        mut self,
        backport: &mut Backport,
        survey: &Survey<'_>,
        incident: &Incident,
    ) -> anyhow::Result<()> {
        for drift in &self.drifts {
            let is_its = |edit: &HandEdit| match incident.origin_of(drift, edit) {
                Origin::Noted => true,
                Origin::During => !incident.has_notes(),
                Origin::Untimed | Origin::Apart => false,
            };
            let is_in_doubt = |edit: &&HandEdit| {
                edit.state != EditState::InGit
                    && !is_its(edit)
                    && incident.origin_of(drift, edit) != Origin::Apart
            };
            for edit in drift.edits.iter().filter(is_in_doubt) {
                let field = field_of(&edit.label, &drift.object);
                output::warn(&format!(
                    "{field} is left out, since it is not known to be this ticket's; without --ticket it is taken"
                ));
            }
            backport.add(drift, is_its)?;
        }
        for (object, cause) in self.unknown {
            backport.refuse(&object, cause);
        }
        self.managers
            .retain(|manager| !survey.coverage.is_elsewhere(manager));
        for live in &self.created {
            let object = crate::k8s::manifest::reference(live);
            let has_it = self
                .managers
                .iter()
                .find(|manager| survey.next_of(manager, &object).value().is_some());
            backport.add_creation(
                live,
                &has_it.map_or_else(|| self.managers.clone(), |manager| [manager.clone()].into()),
            );
        }
        Ok(())
    }
}
