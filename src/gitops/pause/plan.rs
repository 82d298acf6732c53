//! Chooses the narrowest pauses that hold.

use std::collections::BTreeSet;

use serde_json::Value;

use super::pause_field::{Mark, Switch};
use crate::fields::declared::is_hand_tool;
use crate::gitops::cache::Cache;
use crate::gitops::live::{Live, Unread};
use crate::gitops::{APPLICATION, window};
use crate::k8s::object::ObjectRef;

/// One switch to turn on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Hold {
    pub object: ObjectRef,
    pub switch: Switch,
    /// For a window, the Application that it pauses.
    pub application: Option<String>,
    /// Whether a parent declares the field, and so would put it back.
    pub is_declared: bool,
}

impl Hold {
    pub(crate) fn pauses(&self, manager: &ObjectRef) -> bool {
        self.object == *manager
            || (manager.is(APPLICATION) && self.application.as_ref() == Some(&manager.name))
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Plan {
    /// A parent comes before what it would resume.
    pub holds: Vec<Hold>,
    /// Why no pause would hold. It names no manager.
    pub obstacle: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub(crate) struct Planner<'a> {
    pub cache: &'a Cache,
    pub live: &'a Live,
    /// Argo CD has `automated.enabled` from 3.1 on.
    pub has_auto_sync_switch: bool,
}

impl Planner<'_> {
    /// The plan is empty for a manager that undoes nothing as it is, or that somebody else has paused.
    pub(crate) fn plan(self, manager: &ObjectRef) -> Result<Plan, Unread> {
        let mut plan = Plan::default();
        let mut visited = BTreeSet::new();
        let mut next = Some(manager);
        // A manager that applies itself, or its own project, is stopped by its own pause.
        while let Some(manager) = next.filter(|&manager| visited.insert(manager)) {
            next = None;
            let Some(switch) = Switch::of(manager) else {
                plan.obstacle = Some(
                    "an ApplicationSet manages it, and that has no pause that is sure to hold; change its template in Git, or unlock the objects that the Application deploys",
                );
                break;
            };
            let Some(hold) = self.hold_for(manager, switch)? else {
                break;
            };
            if self.live.get(&hold.object)?.is_null() {
                plan.obstacle = Some("its Application's project does not exist");
                break;
            }
            if hold.is_declared {
                next = parent_of(self.cache, &hold.object);
            }
            plan.holds.insert(0, hold);
        }
        Ok(plan)
    }

    fn hold_for(self, manager: &ObjectRef, switch: Switch) -> Result<Option<Hold>, Unread> {
        let object = self.live.get(manager)?;
        let is_on = switch.is_on(object, None);
        if object.is_null() || (is_on && Mark::of(object).is_none()) {
            return Ok(None);
        }
        let own = Hold {
            object: manager.clone(),
            switch,
            application: None,
            is_declared: self.is_declared(manager, object, switch),
        };
        let Some(known) = self
            .cache
            .index
            .get(manager)
            .filter(|_| manager.is(APPLICATION) && !is_on)
        else {
            return Ok(Some(own));
        };
        if known.profile.paused || !object["spec"]["syncPolicy"]["automated"].is_object() {
            return Ok(None);
        }
        let keeps_switch =
            self.has_auto_sync_switch && !own.is_declared && known.lineage.generator.is_none();
        let (Some(project), false) = (
            &known.profile.project,
            keeps_switch && !self.cache.is_held(known),
        ) else {
            return Ok(Some(own));
        };
        let settings = self.live.get(project)?;
        let application = Some(manager.name.clone());
        let has_window = Switch::Windows.is_on(settings, application.as_deref());
        if keeps_switch && !has_window {
            return Ok(Some(own));
        }
        if has_window
            && !Mark::of(settings)
                .is_some_and(|mark| mark.holders.iter().any(|it| it.application == application))
        {
            return Ok(None);
        }
        Ok(Some(Hold {
            object: project.clone(),
            switch: Switch::Windows,
            application,
            is_declared: self.is_declared(project, settings, Switch::Windows),
        }))
    }

    /// A field that is spelled out on a managed object is taken to come from Git, unless a person's tool set it.
    fn is_declared(self, reference: &ObjectRef, object: &Value, switch: Switch) -> bool {
        if parent_of(self.cache, reference).is_none() {
            return false;
        }
        let was_declared = Mark::of(object).is_some_and(|mark| mark.is_declared);
        let value = switch.value(object);
        match value {
            Value::Null => false,
            // The list is applied as a whole.
            Value::Array(windows) => {
                was_declared
                    || windows.is_empty()
                    || windows
                        .iter()
                        .any(|it| window::paused_application(it).is_none())
            }
            _ if switch.is_on(object, None) => was_declared,
            _ => !is_set_by_hand(object, switch),
        }
    }
}

fn is_set_by_hand(object: &Value, switch: Switch) -> bool {
    let entries = object["metadata"]["managedFields"]
        .as_array()
        .into_iter()
        .flatten();
    let owns = |entry: &&Value| {
        let path = switch.path().iter();
        path.fold(&entry["fieldsV1"], |set, name| &set[format!("f:{name}")])
            .is_object()
    };
    let is_a_persons = |entry: &Value| {
        let tool = entry["manager"].as_str().unwrap_or_default();
        entry["operation"] == "Update" && is_hand_tool(tool) && tool != "kubectl-client-side-apply"
    };
    let mut owners = entries.filter(owns).peekable();
    owners.peek().is_some() && owners.all(is_a_persons)
}

/// Whether a sync or reconcile is under way. A pause does not stop one that has begun.
pub(crate) fn is_applying(manager: &Value) -> bool {
    let mut conditions = manager["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    let is_running = |condition: &Value| {
        let message = condition["message"].as_str().unwrap_or_default();
        // Health checks come after the apply, and in an incident they may well take their whole timeout.
        condition["type"] == "Reconciling"
            && condition["status"] == "True"
            && condition["reason"] == "Progressing"
            && !message.contains("health check")
    };
    manager["operation"].is_object() || conditions.any(is_running)
}

/// The manager that applies this manager or project, unless that is the object itself.
fn parent_of<'a>(cache: &'a Cache, object: &ObjectRef) -> Option<&'a ObjectRef> {
    let mut listers = cache
        .index
        .recorders(object)
        .map(|(lister, _)| &lister.reference);
    listers.find(|lister| *lister != object)
}
