//! The edits that stand, since when, and who has been told of them. It holds no value.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::audit::record::attribution::by_argos_word;
use crate::audit::sidecar::notice::text::{Notice, Story};
use crate::audit::sidecar::notice::{Event, Interest};
use crate::git::compare::{Drift, EditState, HandEdit, text};
use crate::gitops::manager_title;
use crate::k8s::object::ObjectRef;
use crate::text::count;

/// How many edits an Event names.
const MAX_NAMED: usize = 8;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StandingEdit {
    pub object: ObjectRef,
    pub manager: ObjectRef,
    /// Or what was done to the whole object.
    field: String,
    pub state: EditState,
    pub may_be_open: bool,
    /// If so, it may not show while that is not known.
    pub was_applied_known: bool,
    /// When it was made or, if nothing tells, first seen.
    pub since: Timestamp,
    tool: Option<String>,
    argo_user: Option<String>,
    forecast: Option<String>,
    /// The last thing that each hook was told.
    pub told: BTreeMap<String, Event>,
}

impl StandingEdit {
    pub(super) fn of(drift: &Drift, edit: &HandEdit, now: Timestamp) -> Self {
        Self {
            object: drift.object.clone(),
            manager: drift.manager.clone(),
            field: text::subject(edit).into(),
            state: edit.state,
            may_be_open: edit.may_be_open(),
            was_applied_known: drift.applied.value().is_some(),
            since: edit.since.unwrap_or(now),
            tool: edit.tool.clone(),
            argo_user: edit.argo_user.clone(),
            forecast: text::next_step(edit),
            told: BTreeMap::new(),
        }
    }

    fn key(&self) -> (ObjectRef, String) {
        (self.object.clone(), self.field.clone())
    }

    fn title(&self) -> String {
        format!("{}: {}", self.object, self.field)
    }

    pub(super) fn notice(&self, event: Event, cluster: &str, now: Timestamp) -> Notice {
        let opening = if event == Event::Drift {
            "A hand edit stands".into()
        } else {
            format!("A hand edit has stood since {:.0}", self.since)
        };
        let parts = [
            Some(format!(
                "{opening} under {}: {}",
                manager_title(&self.manager),
                self.title()
            )),
            self.tool.as_ref().map(|tool| format!("made with {tool}")),
            self.forecast.clone(),
        ];
        let story = Story {
            argo_user: self.argo_user.clone(),
            what: parts.into_iter().flatten().collect::<Vec<_>>().join("; "),
            next: format!("handsoff drift {}", self.object.for_kubectl()),
            ..Story::default()
        };
        Notice {
            event,
            time: now,
            id: String::new(),
            cluster: cluster.into(),
            namespace: self.object.home().into(),
            story,
        }
    }
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ledger {
    edits: Vec<StandingEdit>,
    /// The managers that may have an Event of ours.
    pub announced: BTreeSet<ObjectRef>,
}

impl Ledger {
    /// Oldest first.
    pub(super) fn edits(&self) -> impl Iterator<Item = &StandingEdit> {
        self.edits.iter()
    }

    /// An edit that was not `found` again is over, unless the pass `may_have_missed` it.
    pub(super) fn update(
        &mut self,
        found: Vec<StandingEdit>,
        may_have_missed: impl Fn(&StandingEdit) -> bool,
    ) {
        let mut earlier: BTreeMap<_, _> = self
            .edits
            .drain(..)
            .map(|edit| (edit.key(), edit))
            .collect();
        // One object may be listed by two managers, and two items may have one label.
        let found: BTreeMap<_, _> = found.into_iter().map(|edit| (edit.key(), edit)).collect();
        for (key, mut edit) in found {
            if let Some(known) = earlier.remove(&key) {
                // Kubernetes notes only a tool's last write to an object, so what was seen first is nearer the truth.
                edit.argo_user = known
                    .argo_user
                    .filter(|_| known.tool == edit.tool)
                    .or(edit.argo_user);
                (edit.since, edit.told) = (edit.since.min(known.since), known.told);
            }
            self.edits.push(edit);
        }
        self.edits
            .extend(earlier.into_values().filter(may_have_missed));
        self.edits
            .sort_by_cached_key(|edit| (edit.since, edit.key()));
    }

    /// What the hook of this name wants to hear, and has not been told.
    pub(super) fn news_for(
        &mut self,
        hook: &str,
        interest: &Interest,
        now: Timestamp,
        too_long: SignedDuration,
    ) -> Vec<(Event, &mut StandingEdit)> {
        let due = |edit: &StandingEdit| {
            let wants = |event| edit.may_be_open && interest.includes(event, edit.object.home());
            match edit.told.get(hook) {
                Some(Event::DriftTooLong) => None,
                _ if now.duration_since(edit.since) >= too_long && wants(Event::DriftTooLong) => {
                    Some(Event::DriftTooLong)
                }
                told => (told.is_none() && wants(Event::Drift)).then_some(Event::Drift),
            }
        };
        self.edits
            .iter_mut()
            .filter_map(|edit| Some((due(edit)?, edit)))
            .collect()
    }

    /// For each manager with edits that may be open, when the first was made and the text of its Event.
    pub(super) fn summaries(&self) -> BTreeMap<ObjectRef, (Timestamp, String)> {
        let mut by_manager = BTreeMap::<_, Vec<_>>::new();
        for edit in self.edits.iter().filter(|edit| edit.may_be_open) {
            by_manager.entry(&edit.manager).or_default().push(edit);
        }
        let with_person = |edit: &&StandingEdit| match &edit.argo_user {
            Some(user) => format!("{} ({})", edit.title(), by_argos_word(user)),
            None => edit.title(),
        };
        let summary = |(manager, edits): (&ObjectRef, Vec<&StandingEdit>)| {
            let more = (edits.len() > MAX_NAMED).then(|| "and more".into());
            let names: Vec<_> = edits
                .iter()
                .take(MAX_NAMED)
                .map(with_person)
                .chain(more)
                .collect();
            let text = format!(
                "{} (see handsoff drift): {}",
                count(edits.len(), "hand edit"),
                names.join("; ")
            );
            Some((manager.clone(), (edits.first()?.since, text)))
        };
        by_manager.into_iter().filter_map(summary).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn at(hour: i64) -> Timestamp {
        Timestamp::from_second(hour * 3600).unwrap()
    }

    /// In the stored form, which later versions must go on reading.
    fn edit(name: &str, hour: i64) -> StandingEdit {
        let object =
            json!({"group": "apps", "kind": "Deployment", "namespace": "shop", "name": name});
        serde_json::from_value(json!({
            "object": object, "manager": object, "field": "spec.replicas", "state": "open", "mayBeOpen": true,
            "wasAppliedKnown": true, "since": at(hour), "tool": "kubectl", "argoUser": null, "forecast": null, "told": {},
        }))
        .unwrap()
    }

    fn tell(ledger: &mut Ledger, hook: &str, hour: i64) -> Vec<Event> {
        let interest = Interest {
            events: Event::DEFAULT.into(),
            namespaces: Vec::new(),
        };
        let mut told = Vec::new();
        for (event, edit) in
            ledger.news_for(hook, &interest, at(hour), SignedDuration::from_hours(24))
        {
            edit.told.insert(hook.into(), event);
            told.push(event);
        }
        told
    }

    #[test]
    fn each_hook_hears_of_an_edit_when_it_appears_and_when_it_is_old_and_never_again() {
        let mut ledger = Ledger::default();
        for (hour, expected) in [
            (1, &[Event::Drift][..]),
            (2, &[]),
            (25, &[Event::DriftTooLong]),
            (99, &[]),
        ] {
            ledger.update(vec![edit("web", hour); 2], |_| false);
            assert_eq!(tell(&mut ledger, "one", hour), expected, "{hour}");
            ledger = serde_json::from_value(json!(ledger)).unwrap();
        }
        assert_eq!(tell(&mut ledger, "other", 99), [Event::DriftTooLong]);
        ledger.update(Vec::new(), |_| false);
        ledger.update(vec![edit("web", 100)], |_| false);
        assert_eq!(tell(&mut ledger, "one", 100), [Event::Drift]);
    }

    #[test]
    fn an_edit_that_a_pass_could_not_see_still_stands() {
        let mut ledger = Ledger::default();
        ledger.update(vec![edit("hidden", 1), edit("gone", 2)], |_| false);
        ledger.update(Vec::new(), |edit| edit.object.name == "hidden");
        assert_eq!(ledger.edits, [edit("hidden", 1)]);
    }
}
