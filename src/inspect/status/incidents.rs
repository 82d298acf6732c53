//! The open unlocks, requests and pauses, as far as the caller may list them.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::api::unlock::{REQUEST_LIFETIME, Unlock};
use crate::cluster::own_resources::OwnResources;
use crate::cluster::{ApiError, Cluster};
use crate::text::table::table;
use crate::text::{printable, word};

#[derive(Serialize)]
struct IncidentRow {
    kind: String,
    namespace: String,
    name: String,
    user: String,
    target: String,
    reason: String,
    /// When the unlock ends, or the request lapses.
    until: Timestamp,
    state: String,
}

impl IncidentRow {
    fn of(unlock: &Unlock, until: Timestamp, state: &str) -> Self {
        Self {
            kind: unlock.reference.kind.clone(),
            namespace: unlock.reference.namespace.clone(),
            name: unlock.reference.name.clone(),
            user: unlock.user.clone(),
            target: unlock.target(),
            reason: unlock.reason.clone(),
            until,
            state: state.into(),
        }
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct OpenIncidents {
    unlocks: Vec<IncidentRow>,
    requests: Vec<IncidentRow>,
    pauses: Vec<IncidentRow>,
    /// In words, as the controller last listed them.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub paused_managers: String,
}

impl OpenIncidents {
    pub(super) async fn read(cluster: &Cluster) -> Result<Self, ApiError> {
        let incidents = OwnResources::read(cluster, cluster.default_namespace()).await?;
        let now = Timestamp::now();
        let mut open = Self::default();
        for unlock in incidents.unlocks.iter().map(|listed| &listed.unlock) {
            let row = IncidentRow::of(unlock, unlock.end(SignedDuration::MAX), "open");
            open.unlocks
                .extend(unlock.is_open(now, SignedDuration::MAX).then_some(row));
        }
        for request in incidents.requests.iter().map(|listed| &listed.unlock) {
            let lapses = request
                .created
                .saturating_add(REQUEST_LIFETIME)
                .unwrap_or(now);
            open.requests.extend(
                request
                    .is_pending(now)
                    .then(|| IncidentRow::of(request, lapses, "pending")),
            );
        }
        for pause in incidents
            .pauses
            .iter()
            .filter(|pause| !pause.status.phase.is_over())
        {
            let unlock = Unlock {
                reference: pause.reference.clone(),
                ..pause.unlock()
            };
            open.pauses.push(IncidentRow::of(
                &unlock,
                pause.spec.unlock.until,
                &word(pause.status.phase).to_lowercase(),
            ));
        }
        Ok(open)
    }

    pub(super) fn text(&self) -> String {
        let mut rows = self
            .requests
            .iter()
            .chain(&self.unlocks)
            .chain(&self.pauses)
            .peekable();
        let mut text = String::new();
        if rows.peek().is_some() {
            let cells = rows.map(|row| {
                let name =
                    format!("{} {}/{}", row.kind, row.namespace, row.name).replace(" /", " ");
                [
                    name,
                    row.state.clone(),
                    row.user.clone(),
                    row.target.clone(),
                    format!("{:.0}", row.until),
                    row.reason.clone(),
                ]
            });
            text = format!(
                "\n{}",
                table(
                    ["INCIDENT", "STATE", "USER", "TARGET", "UNTIL", "REASON"],
                    cells
                )
            );
        }
        if !self.paused_managers.is_empty() {
            text.extend(["\nPaused: ", &printable(&self.paused_managers), "\n"]);
        }
        text
    }
}
