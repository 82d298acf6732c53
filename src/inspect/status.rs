//! The health of an installation, and what to fix.

mod incidents;
mod installation;
mod text;

use anyhow::Context;
use serde::Serialize;

use self::incidents::OpenIncidents;
use crate::cluster::Connector;
use crate::cluster::installation::{DEFAULT_NAMESPACE, installed_namespace};
use crate::incident::controller::lease;
use crate::runtime::health::{Component, Condition, Hint, ReplicaStatus};
use crate::runtime::http;
use crate::webhook::replica::status_map::{self, PostedStatus};

#[derive(Serialize)]
pub(crate) struct InstallationStatus {
    pub state: Condition,
    replicas: Vec<ReplicaStatus>,
    /// What is wrong with the replicas as a whole.
    installation: Vec<Component>,
    hints: Vec<Hint>,
    #[serde(flatten)]
    incidents: OpenIncidents,
}

impl InstallationStatus {
    pub(crate) fn text(&self) -> String {
        text::render(self.state, &self.replicas, &self.installation, &self.hints)
            + &self.incidents.text()
    }

    /// An installation is as healthy as its worst part, and down if it has no replica.
    fn new(replicas: Vec<ReplicaStatus>, installation: Vec<Component>, hints: Vec<Hint>) -> Self {
        let of_replicas = Condition::worst(replicas.iter().map(|replica| replica.state));
        let states = installation.iter().map(|component| component.state);
        let state = Condition::worst(states.chain([of_replicas.unwrap_or(Condition::Down)]));
        Self {
            state: state.unwrap_or(Condition::Down),
            replicas,
            installation,
            hints,
            incidents: OpenIncidents::default(),
        }
    }
}

pub(crate) fn from_admin_port(url: &str) -> anyhow::Result<InstallationStatus> {
    let base = url.trim_end_matches('/').trim_end_matches("/status");
    let body = http::client(None)?
        .get(format!("{base}/status"))
        .call()
        .and_then(|reply| reply.into_body().read_to_string())
        .context("--url")?;
    let status = serde_json::from_str(&body)
        .ok()
        .context("--url: that is not the admin port of handsoff")?;
    Ok(InstallationStatus::new(
        vec![status],
        Vec::new(),
        Vec::new(),
    ))
}

pub(crate) async fn from_cluster(connector: &Connector) -> anyhow::Result<InstallationStatus> {
    let cluster = connector.connect().await?;
    let namespace = match &connector.namespace {
        Some(namespace) => Some(namespace.clone()),
        None => installed_namespace(&cluster).await,
    };
    let namespace = namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
    let mut board = status_map::read_board(&cluster, namespace)
        .await?
        .context("no installation of handsoff was found; name its namespace with -n, or a replica with --url")?;
    let replicas: Vec<_> = board.replicas.drain(..).map(current_status).collect();
    let troubles = installation::troubles(&board, &replicas);
    let mut report = InstallationStatus::new(replicas, troubles, installation::hints(&board));
    report.incidents = OpenIncidents::read(&cluster).await?;
    // Admission does not depend on the controller, so its absence is a hint and does not lower the state.
    if !board.controller.is_empty()
        && let Ok(leadership) = lease::read(&cluster, namespace, &board.controller).await
    {
        report.incidents.paused_managers = leadership.paused;
        report.hints.extend((!leadership.has_leader).then(|| Hint {
            message: "no controller is running, so nothing is paused, resumed or approved".into(),
            fix: format!("look at the Deployment {}", board.controller),
        }));
    }
    Ok(report)
}

/// A replica that has stopped reporting counts as down, whatever it posted last.
fn current_status(posted: PostedStatus) -> ReplicaStatus {
    if !posted.is_silent() {
        return posted.status;
    }
    let message = format!("it has not reported since {:.0}", posted.time);
    let fix = "look at its Pod; if that is gone, this entry clears itself";
    ReplicaStatus {
        state: Condition::Down,
        ready: false,
        components: vec![Component::down("replica", message, fix)],
        hints: Vec::new(),
        ..posted.status
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_installation_without_a_replica_is_down_however_healthy_the_rest_is() {
        let status = InstallationStatus::new(
            Vec::new(),
            vec![Component::up("policies", "alike")],
            Vec::new(),
        );
        assert_eq!(status.state, Condition::Down);
        assert!(status.text().contains("no replica has reported"));
    }
}
