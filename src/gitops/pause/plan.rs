//! Chooses the narrowest pauses that hold.

use std::collections::BTreeSet;

use serde_json::Value;

use super::mark::Mark;
use super::pause_field::PauseField;
use crate::fields::managed;
use crate::fields::writers::CLIENT_SIDE_APPLY;
use crate::gitops::cache::Cache;
use crate::gitops::live::{Live, Unread};
use crate::gitops::ownership::Viewer;
use crate::gitops::{self, APPLICATION, window};
use crate::k8s::json::{Document, Node};
use crate::k8s::object::ObjectRef;

/// One pause field to turn on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Hold {
    pub object: ObjectRef,
    pub pause_field: PauseField,
    /// For a window, the Application that it pauses.
    pub application: Option<String>,
    /// Whether a parent would put the field back.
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

/// Who is to turn the fields on.
#[derive(Clone, Copy)]
pub(crate) enum Pauser<'a> {
    Controller {
        live: &'a Live,
        /// Argo CD has `automated.enabled` from 3.1 on.
        has_auto_sync_switch: bool,
    },
    /// A person, who is told only of the managers that they may read. Nobody checks that their pause took effect, so they
    /// get the fields that every version has.
    Person(Viewer<'a>),
}

/// The plan is empty for a manager that undoes nothing as it is, or that somebody else has paused.
pub(crate) fn plan(cache: &Cache, pauser: Pauser<'_>, manager: &ObjectRef) -> Result<Plan, Unread> {
    let mut plan = Plan::default();
    let mut visited = BTreeSet::new();
    let mut next = Some(manager);
    // A manager that applies itself, or its own project, is stopped by its own pause.
    while let Some(manager) = next.filter(|&manager| visited.insert(manager)) {
        let choice = match pauser {
            Pauser::Controller {
                live,
                has_auto_sync_switch,
            } => ControllerChoice {
                cache,
                live,
                has_auto_sync_switch,
            }
            .choose(manager)?,
            Pauser::Person(viewer) => Ok(persons_hold(cache, viewer, manager)),
        };
        plan.obstacle = choice.as_ref().err().copied();
        let Ok(Some(hold)) = choice else {
            break;
        };
        next = cache.parent_of(&hold.object).filter(|_| hold.is_declared);
        plan.holds.insert(0, hold);
    }
    Ok(plan)
}

fn persons_hold(cache: &Cache, viewer: Viewer<'_>, manager: &ObjectRef) -> Option<Hold> {
    let known = cache.index.get(manager)?;
    if known.profile.paused
        || known.profile.leaves_edits
        || cache.is_held(known)
        || !viewer.may_read(manager)
    {
        return None;
    }
    // An ApplicationSet takes the annotation off at once. The window that does hold depends on what the project has.
    if known.lineage.generator.is_some() && manager.hub.is_empty() {
        return None;
    }
    let pause_field = gitops::kind_of(manager)?.pause_field();
    let removes_kubectl_fields = |parent| {
        gitops::kind_of(parent).is_some_and(|kind| kind.removes_kubectl_fields(Node::ABSENT))
    };
    let is_declared = match pause_field {
        // Git may well have this field.
        PauseField::CreateOnly => true,
        // The `flux` command is not kubectl.
        PauseField::Suspend => false,
        _ => cache.parent_of(manager).is_some_and(removes_kubectl_fields),
    };
    Some(Hold {
        object: manager.clone(),
        pause_field,
        application: None,
        is_declared,
    })
}

#[derive(Clone, Copy)]
struct ControllerChoice<'a> {
    cache: &'a Cache,
    live: &'a Live,
    has_auto_sync_switch: bool,
}

impl ControllerChoice<'_> {
    /// The inner error says why no pause would hold.
    fn choose(self, manager: &ObjectRef) -> Result<Result<Option<Hold>, &'static str>, Unread> {
        let Some(pause_field) = PauseField::of(manager) else {
            return Ok(Err(
                "an ApplicationSet manages it, and that has no pause that is sure to hold; change its template in Git, or unlock the objects that the Application deploys",
            ));
        };
        Ok(match self.hold_for(manager, pause_field)? {
            Some(hold) if self.live.get(&hold.object)?.is_null() => {
                Err("its Application's project does not exist")
            }
            hold => Ok(hold),
        })
    }

    fn hold_for(
        self,
        manager: &ObjectRef,
        pause_field: PauseField,
    ) -> Result<Option<Hold>, Unread> {
        let object = self.live.get(manager)?;
        let generator = self
            .cache
            .index
            .get(manager)
            .and_then(|known| known.lineage.generator.as_deref());
        let is_synced_by_its_set = match generator {
            Some((set, _)) => gitops::argo::starts_syncs_itself(self.live.get(set)?),
            None => false,
        };
        let is_on = pause_field.is_on(object, None) && !is_synced_by_its_set;
        if object.is_null() || (is_on && Mark::of(object).is_none()) {
            return Ok(None);
        }
        let own = Hold {
            object: manager.clone(),
            pause_field,
            application: None,
            is_declared: self.is_declared(manager, object, pause_field),
        };
        let Some(known) = self
            .cache
            .index
            .get(manager)
            .filter(|_| manager.is(APPLICATION) && !is_on)
        else {
            return Ok(Some(own));
        };
        if known.profile.paused
            || !(is_synced_by_its_set || object["spec"]["syncPolicy"]["automated"].is_object())
        {
            return Ok(None);
        }
        let keeps_switch = self.has_auto_sync_switch && !own.is_declared && generator.is_none();
        let (Some(project), false) = (
            &known.profile.project,
            keeps_switch && !self.cache.is_held(known),
        ) else {
            return Ok(Some(own));
        };
        let settings = self.live.get(project)?;
        let application = Some(manager.name.clone());
        let has_window = PauseField::Windows.is_on(settings, application.as_deref());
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
            pause_field: PauseField::Windows,
            application,
            is_declared: self.is_declared(project, settings, PauseField::Windows),
        }))
    }

    /// A field that is spelled out on a managed object is taken to come from Git, unless a person's tool set it.
    fn is_declared(self, reference: &ObjectRef, object: &Value, pause_field: PauseField) -> bool {
        if self.cache.parent_of(reference).is_none() {
            return false;
        }
        let was_declared = Mark::of(object).is_some_and(|mark| mark.is_declared);
        let value = pause_field.value(object);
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
            _ if pause_field.is_on(object, None) => was_declared,
            _ => !is_set_by_hand(object, pause_field),
        }
    }
}

/// A client-side apply is how a manifest gets there from a checkout, so that does not count.
fn is_set_by_hand(object: &Value, pause_field: PauseField) -> bool {
    let metadata = Document::from_value(&object["metadata"]);
    let mut owners = managed::entries(metadata.root())
        .filter(|entry| entry.owns(pause_field.path()))
        .peekable();
    owners.peek().is_some()
        && owners.all(|entry| entry.is_changed_by_hand() && !entry.is_of(&[CLIENT_SIDE_APPLY]))
}
