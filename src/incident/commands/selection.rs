//! The unlocks, requests and pauses that `handsoff lock` is about.

use anyhow::bail;
use jiff::{SignedDuration, Timestamp};

use super::target::UnlockTarget;
use crate::api::pause::Pause;
use crate::api::unlock::{Coverage, Unlock};
use crate::cluster::own_resources::{Listed, OwnResources};
use crate::cluster::{Cluster, Connector};
use crate::gitops::{self, Settings};
use crate::k8s::object::ObjectRef;

pub(crate) struct ChosenIncidents {
    pub cluster: Cluster,
    pub caller: String,
    pub requests: Vec<Unlock>,
    pub unlocks: Vec<Unlock>,
    pub pauses: Vec<Pause>,
    /// The open unlocks that cover the object too, and are not ended.
    pub others: Vec<Unlock>,
}

fn is_of_target(unlock: &Unlock, target: &UnlockTarget) -> bool {
    match (unlock.coverage(), &target.coverage) {
        (Some(Coverage::Object(named)), Coverage::Object(_) | Coverage::Namespace(_))
        | (Some(Coverage::Members(named)), Coverage::Members(_)) => named.is(&target.object),
        (covered, wanted) => covered == Some(wanted),
    }
}

/// `claimed` are the managers that the object's own metadata names.
fn covers(unlock: &Unlock, target: &UnlockTarget, claimed: &[ObjectRef]) -> bool {
    let (home, object) = (&unlock.reference.namespace, &target.object);
    is_of_target(unlock, target)
        || (home.is_empty() || home == object.home())
            && match unlock.coverage() {
                Some(Coverage::Namespace(name)) => name == object.home(),
                Some(Coverage::Members(named)) => claimed.iter().any(|manager| {
                    manager.name == named.name && manager.kind.eq_ignore_ascii_case(&named.kind)
                }),
                Some(Coverage::Object(_)) | None => false,
            }
}

async fn claimed_managers(
    UnlockTarget {
        cluster,
        catalog,
        object,
        ..
    }: &UnlockTarget,
) -> Option<Vec<ObjectRef>> {
    let api = catalog.find(&object.group, &object.kind)?;
    let found = cluster
        .get_metadata(api, &object.namespace, &object.name)
        .await
        .ok()?;
    let subject = gitops::subject(
        object.clone(),
        found.root().get("metadata"),
        &Settings::default(),
    );
    Some(
        subject
            .claims
            .into_iter()
            .map(|claim| claim.manager)
            .collect(),
    )
}

impl ChosenIncidents {
    /// All that is `user`'s, or else the caller's.
    pub(crate) async fn of_user(connector: &Connector, user: Option<&str>) -> anyhow::Result<Self> {
        let cluster = connector.connect().await?;
        let incidents = OwnResources::read(&cluster, connector.namespace_in(&cluster)).await?;
        if let Some(error) = incidents
            .forbidden
            .clone()
            .filter(|_| incidents.unlocks.is_empty())
        {
            bail!(
                "{error}\nGive -n with the namespace of your unlocks, which you may not look for in all namespaces."
            );
        }
        let caller = cluster.who_am_i().await?.username;
        let user = user.unwrap_or(&caller).to_owned();
        Ok(Self::of(
            cluster,
            caller,
            incidents,
            |unlock| unlock.user == user,
            |_| false,
        ))
    }

    /// It is an error if there is nothing to end or to say about the target.
    pub(crate) async fn of_target(
        target: &UnlockTarget,
        takes_everybodys: bool,
    ) -> anyhow::Result<Self> {
        let cluster = &target.cluster;
        let mut incidents = OwnResources::read(cluster, target.home()).await?;
        let forbidden = incidents.forbidden.take();
        let claimed = claimed_managers(target).await.unwrap_or_default();
        let is_covering = |unlock: &Unlock| covers(unlock, target, &claimed);
        let is_chosen = |unlock: &Unlock| {
            if takes_everybodys {
                is_covering(unlock)
            } else {
                unlock.user == target.user && is_of_target(unlock, target)
            }
        };
        let latest = incidents
            .pauses
            .iter()
            .filter(|pause| is_chosen(&pause.unlock()))
            .max_by_key(|pause| pause.spec.unlock.from)
            .cloned();
        let mut selection = Self::of(
            cluster.clone(),
            cluster.who_am_i().await?.username,
            incidents,
            is_chosen,
            is_covering,
        );
        if selection.unlocks.len() + selection.requests.len() + selection.pauses.len() == 0 {
            // The incident has closed itself, and the pause says how.
            selection.pauses.extend(latest);
            if selection.pauses.is_empty() {
                // If a search was forbidden, the unlock may well exist.
                forbidden.map_or(Ok(()), Err)?;
                bail!(
                    "{} has no unlock of {}; `kubectl get unlocks -A` lists all",
                    target.user,
                    target.coverage
                );
            }
        }
        Ok(selection)
    }

    fn of(
        cluster: Cluster,
        caller: String,
        incidents: OwnResources,
        is_chosen: impl Fn(&Unlock) -> bool,
        is_covering: impl Fn(&Unlock) -> bool,
    ) -> Self {
        let existing = |listed: Vec<Listed>| {
            listed
                .into_iter()
                .map(|it| it.unlock)
                .filter(|unlock| !unlock.is_deleted)
        };
        let (unlocks, mut others): (Vec<_>, Vec<_>) =
            existing(incidents.unlocks).partition(&is_chosen);
        others.retain(|other| {
            is_covering(other) && other.is_open(Timestamp::now(), SignedDuration::MAX)
        });
        let mut pauses = incidents.pauses;
        pauses.retain(|pause| !pause.status.phase.is_over() && is_chosen(&pause.unlock()));
        Self {
            cluster,
            caller,
            requests: existing(incidents.requests).filter(&is_chosen).collect(),
            unlocks,
            pauses,
            others,
        }
    }
}
