//! Ends the long loops of a decision once its time is up. The core has no clock, so it asks the caller.

use std::cell::Cell;

use crate::gitops::cache::Lookups;

/// The caller is asked after this much work. So 16 changes, or 4,096 members, are judged whole however slow the
/// machine is.
const WORK_BETWEEN_CHECKS: usize = 4096;

#[derive(Clone, Copy)]
pub(super) enum Task {
    /// Reading one entry of a member list.
    Member,
    /// Searching the index for one object.
    Search,
    /// Matching one change against the rules.
    Change,
}

impl Task {
    fn cost(self) -> usize {
        match self {
            Self::Member => 1,
            Self::Search => 16,
            Self::Change => 256,
        }
    }
}

pub(super) struct WorkBudget<'a> {
    lookups: &'a dyn Lookups,
    unchecked: Cell<usize>,
    is_spent: Cell<bool>,
}

impl<'a> WorkBudget<'a> {
    pub(super) fn new(lookups: &'a dyn Lookups) -> Self {
        Self {
            lookups,
            unchecked: Cell::new(0),
            is_spent: Cell::new(false),
        }
    }

    /// Whether there is time for `task`. If there is not, the caller must take the stricter answer.
    pub(super) fn allows(&self, task: Task) -> bool {
        if self.unchecked.get() >= WORK_BETWEEN_CHECKS && !self.is_spent.get() {
            self.unchecked.set(0);
            self.is_spent.set(self.lookups.is_out_of_time());
        }
        self.unchecked.set(self.unchecked.get() + task.cost());
        !self.is_spent.get()
    }

    pub(super) fn is_spent(&self) -> bool {
        self.is_spent.get()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::decision::Reason;
    use crate::decision::tests::Scene;

    #[test]
    fn out_of_time_a_large_edit_gets_the_stricter_answer_and_a_small_one_its_own() {
        for (changes, is_out_of_time, reason) in [
            (16, true, Reason::IgnoredFields),
            (17, true, Reason::Managed),
            (2000, false, Reason::IgnoredFields),
        ] {
            let data: Value = (0..changes).map(|at| (format!("k{at}"), "v")).collect();
            let scene = Scene {
                policy: "{mode: deny, ignore: [{paths: [/data]}]}",
                is_out_of_time,
                ..Scene::new("", "ConfigMap", &json!({}), &json!({"data": data}))
            };
            let heard = scene.hear().unwrap();
            let is_cut_short = reason == Reason::Managed;
            assert_eq!(
                (heard.record.reason, heard.record.over_budget),
                (reason, is_cut_short)
            );
            assert_eq!(
                heard.denial.contains("could not all be checked in time"),
                is_cut_short
            );
        }
    }

    #[test]
    fn an_object_that_a_thousand_managers_list_costs_few_access_checks() {
        let mut scene = Scene::new("", "ConfigMap", &json!({}), &json!({"data": {"a": "b"}}));
        let copy = |at| {
            let mut application = scene.cluster[0].clone();
            application["metadata"]["name"] = json!(format!("shop-{at}"));
            application
        };
        scene.cluster = (0..1000).map(copy).collect();
        let heard = scene.hear().unwrap();
        assert_eq!(
            (heard.record.reason, heard.access_checks),
            (Reason::Shared, 8)
        );
        assert!(heard.warnings[0].contains("Argo CD Application argocd/shop-0"));
    }
}
