//! Notices actors that seem to be in the wrong class, so that they can be configured before deny mode stops them.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use crate::audit::record::DecisionRecord;
use crate::audit::review::machines::{Client, MACHINE_WRITES};
use crate::decision::actor::Class;
use crate::gitops;
use crate::k8s::object::service_account;
use crate::runtime::health::Hint;

const FORGOTTEN_AFTER: SignedDuration = SignedDuration::from_hours(24);
const MAX_ACTORS: usize = 256;

struct SeenActor {
    class: Class,
    client: Client,
    field_manager: String,
    writes: u64,
    last: Timestamp,
}

#[derive(Default)]
pub(crate) struct ActorHints(HashMap<String, SeenActor>);

impl ActorHints {
    pub(crate) fn observe(&mut self, record: &DecisionRecord, now: Timestamp) {
        let username = &record.actor.username;
        let class = record.actor.class;
        let field_manager = &record.request.field_manager;
        let client = Client::of(record);
        let seems_misclassified = match client {
            Client::GitOpsController => true,
            Client::OtherProgram | Client::Unnamed => class == Class::Person,
            Client::PeoplesTool | Client::Anything => false,
        };
        if !seems_misclassified || gitops::is_argo_api_server(username) {
            return;
        }
        self.0
            .retain(|_, seen| now.duration_since(seen.last) < FORGOTTEN_AFTER);
        if self.0.len() < MAX_ACTORS || self.0.contains_key(username) {
            let writes = self.0.get(username).map_or(0, |seen| seen.writes) + 1;
            self.0.insert(
                username.clone(),
                SeenActor {
                    class,
                    client,
                    field_manager: field_manager.clone(),
                    writes,
                    last: now,
                },
            );
        }
    }

    pub(crate) fn hints(&self, now: Timestamp) -> Vec<Hint> {
        let recent = self
            .0
            .iter()
            .filter(|(_, seen)| now.duration_since(seen.last) < FORGOTTEN_AFTER);
        let mut hints: Vec<_> = recent
            .filter_map(|(username, seen)| seen.hint(username))
            .collect();
        hints.sort();
        hints
    }
}

impl SeenActor {
    fn hint(&self, username: &str) -> Option<Hint> {
        let class = crate::text::word(self.class);
        if self.client == Client::GitOpsController {
            return Some(Hint {
                message: format!(
                    "{username} writes as the GitOps controller {} but is classed as {class}",
                    self.field_manager
                ),
                fix: "if it is one, add it to actors.managers (or set flux.defaultServiceAccount)"
                    .into(),
            });
        }
        if self.writes < MACHINE_WRITES && service_account(username).is_none() {
            return None;
        }
        Some(Hint {
            message: format!(
                "{username} is classed as a person but writes like a machine, and deny mode would stop it"
            ),
            fix: "if it is one, add it to actors.automation".into(),
        })
    }
}
