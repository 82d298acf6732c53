//! Recognizes a write that ends a pause of Argo CD. Flux's switches are in the table of operations.

use serde_json::Value;

use super::evaluation::Evaluation;
use crate::fields::declared::{Declared, Standing};
use crate::fields::diff::Change;
use crate::fields::managed::field_sets;
use crate::gitops::pause::pause_field::PauseField;
use crate::gitops::{self, APPLICATION, PAUSE_MARK, PROJECTS, window};
use crate::k8s::json::Node;

impl Evaluation<'_> {
    /// Resuming hands control back to Git, so it needs no unlock. A pause that Git itself declares is another matter.
    pub(super) fn resumes(&self, change: &Change<'_>) -> bool {
        let is_argos = self.object.group == APPLICATION.group;
        if change.is_annotation() && change.metadata_key() == Some(PAUSE_MARK) {
            return change.after().is_absent()
                && (is_argos || gitops::kind_of(&self.object).is_some());
        }
        if !is_argos {
            return false;
        }
        if self.object.is(PROJECTS.kind) {
            return change.path.starts_with(&["spec", "syncWindows"])
                && *self
                    .only_drops_our_windows
                    .get_or_init(|| self.only_drops_our_windows());
        }
        let fields: Vec<_> = change.path.iter().map_while(|step| step.field()).collect();
        let switches_off = PauseField::is_turned_off_by(&self.object, &fields, change);
        switches_off && !self.was_set_by_a_manager(change)
    }

    fn was_set_by_a_manager(&self, change: &Change<'_>) -> bool {
        let names = gitops::field_managers();
        let sets = Declared::FieldSets(
            field_sets(self.metadata(), |name| names.contains(&name)).collect(),
        );
        sets.lookup().standing(change) == Standing::Declared
    }

    fn only_drops_our_windows(&self) -> bool {
        let windows = |project: Node<'_>| -> Vec<Value> {
            project
                .at("spec.syncWindows")
                .items()
                .filter_map(Node::to_value)
                .collect()
        };
        let mut kept = windows(self.edit.new).into_iter().peekable();
        let is_kept_or_ours = |old: &Value| {
            kept.next_if_eq(old).is_some() || window::paused_application(old).is_some()
        };
        windows(self.edit.old).iter().all(is_kept_or_ours) && kept.peek().is_none()
    }
}
