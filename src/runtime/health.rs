//! The state of each part of a running replica, and what to do about it.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    Up,
    Provisioning,
    Down,
    /// Edits are still judged and recorded, but something needs mending.
    Degraded,
}

impl Condition {
    pub(crate) fn worst(conditions: impl Iterator<Item = Self>) -> Option<Self> {
        conditions.max_by_key(|condition| match condition {
            Self::Up => 0,
            Self::Degraded => 1,
            Self::Provisioning => 2,
            Self::Down => 3,
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum HubPhase {
    Provisioning,
    Running,
    ConnectionError,
    ConfigError,
    Paused,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Component {
    pub name: String,
    pub state: Condition,
    /// Only a hub has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<HubPhase>,
    pub message: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub fix: String,
}

/// Something that works as configured, but probably not as meant.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Hint {
    pub message: String,
    pub fix: String,
}

/// The body of `/status`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ReplicaStatus {
    pub replica: String,
    pub version: String,
    /// The worst of the components.
    pub state: Condition,
    pub ready: bool,
    pub components: Vec<Component>,
    pub hints: Vec<Hint>,
    /// The public halves, in PEM, of the keys that have signed its journal.
    #[serde(default, rename = "signingKeys")]
    pub signing_keys: Vec<String>,
}

impl Component {
    pub fn new(name: impl Into<String>, state: Condition, message: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            state,
            phase: None,
            message: message.into(),
            fix: String::new(),
        }
    }

    pub fn up(name: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(name, Condition::Up, message)
    }

    pub fn down(
        name: impl Into<String>,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            fix: fix.into(),
            ..Self::new(name, Condition::Down, message)
        }
    }

    pub(crate) fn degraded(
        name: impl Into<String>,
        message: impl Into<String>,
        fix: impl Into<String>,
    ) -> Self {
        Self {
            state: Condition::Degraded,
            ..Self::down(name, message, fix)
        }
    }
}

#[derive(Default)]
pub(crate) struct Health(Mutex<ComponentStates>);

#[derive(Default)]
struct ComponentStates {
    components: BTreeMap<String, Component>,
    /// The components that readiness waits for. A component that fails later does not make the replica unready,
    /// because a replica that knows little still decides better than no replica.
    awaited: Vec<String>,
    dead_tasks: Vec<String>,
    is_quiet: bool,
}

impl ComponentStates {
    fn post(&mut self, component: Component) -> Option<Condition> {
        if !self.is_quiet {
            log_change(self.components.get(&component.name), &component);
        }
        let previous = self.components.insert(component.name.clone(), component);
        previous.map(|previous| previous.state)
    }
}

impl Health {
    /// Returns a `Health` that logs nothing, for components that are summed up and reported elsewhere.
    pub(crate) fn quiet() -> Self {
        Self(Mutex::new(ComponentStates {
            is_quiet: true,
            ..ComponentStates::default()
        }))
    }

    pub(crate) fn stop_awaiting(&self, prefix: &str) {
        self.0
            .lock()
            .awaited
            .retain(|name| !name.starts_with(prefix));
    }

    /// Holds readiness back until `name` is first reported as up or down.
    pub(crate) fn require(&self, name: &str, message: &str) {
        self.0.lock().awaited.push(name.into());
        self.report(Component::new(name, Condition::Provisioning, message));
    }

    /// Logs a change of state, and returns the previous state.
    pub(crate) fn report(&self, component: Component) -> Option<Condition> {
        let mut board = self.0.lock();
        if component.state != Condition::Provisioning {
            board.awaited.retain(|name| *name != component.name);
        }
        board.post(component)
    }

    /// Like `report`, but if readiness waits for the component, it goes on waiting.
    pub(crate) fn report_and_keep_awaiting(&self, component: Component) -> Option<Condition> {
        self.0.lock().post(component)
    }

    /// Nothing starts a task again, so only a restart of the process mends this.
    pub(crate) fn report_dead_task(&self, name: &str) {
        self.0.lock().dead_tasks.push(name.into());
        self.report(Component::down(
            format!("task/{name}"),
            "it has stopped after an internal error",
            "/healthz now fails, so that the container is restarted; please report the error in its log",
        ));
    }

    pub(crate) fn dead_tasks(&self) -> Vec<String> {
        self.0.lock().dead_tasks.clone()
    }

    pub(crate) fn is_down(&self, name: &str) -> bool {
        let board = self.0.lock();
        board
            .components
            .get(name)
            .is_some_and(|component| component.state == Condition::Down)
    }

    pub(crate) fn forget(&self, name: &str) {
        self.0.lock().components.remove(name);
    }

    pub(crate) fn awaited(&self) -> Vec<String> {
        self.0.lock().awaited.clone()
    }

    pub(crate) fn components(&self) -> Vec<Component> {
        self.0.lock().components.values().cloned().collect()
    }
}

fn log_change(previous: Option<&Component>, current: &Component) {
    let Component {
        name,
        state,
        message,
        fix,
        ..
    } = current;
    match state {
        Condition::Down | Condition::Degraded if previous != Some(current) => {
            tracing::warn!(component = name, fix, "{message}");
        }
        Condition::Up if previous.is_none_or(|previous| previous.state != Condition::Up) => {
            tracing::info!(component = name, "{message}");
        }
        _ => {}
    }
}
