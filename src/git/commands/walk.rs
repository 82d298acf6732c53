//! Visits every object that may have a hand edit. Only metadata is listed, and only suspects are read whole.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};

use super::survey::Survey;
use crate::cluster::walk::{ClusterWalk, Page};
use crate::git::cluster_reader::{ClusterReader, READS_AT_ONCE};
use crate::git::compare::suspects::{Glance, glance};
use crate::git::compare::{self, Drift};
use crate::git::release::Release;
use crate::gitops::cache::Cache;
use crate::gitops::helm::release_record;
use crate::gitops::ownership::Role;
use crate::gitops::{self, helm};
use crate::k8s::object::ObjectRef;
use crate::k8s::object::SECRET;

const UNVERIFIED: &str = "a removed field would not show, because what its manager applied is not known without --repo or --fetch";

/// What the metadata shows of one manager's members.
#[derive(Default)]
struct Members {
    suspects: BTreeSet<ObjectRef>,
    /// Those that are worth reading only if there is a manifest to compare them with.
    untouched: Vec<ObjectRef>,
    /// How many are not worth reading, since there is nothing to compare them with.
    unverified: usize,
    /// Any that exists.
    sample: Option<ObjectRef>,
}

/// The objects that exist. Their hashes take far less memory than their names.
#[derive(Default)]
struct Seen {
    hasher: RandomState,
    hashes: HashSet<u64>,
    /// Those whose metadata leads to no manager and no owner, as that of a member which was deleted and created again.
    unclaimed: HashSet<u64>,
    /// The releases that Helm has a record of. All of their members may have been deleted.
    releases: BTreeSet<ObjectRef>,
    /// The releases that a member of a GitOps manager names.
    adopted: BTreeSet<ObjectRef>,
}

impl Seen {
    fn is_unclaimed(&self, object: &ObjectRef) -> bool {
        self.unclaimed.contains(&self.hasher.hash_one(object))
    }

    fn plain_releases<'a>(&'a self, cache: &Cache) -> impl Iterator<Item = &'a ObjectRef> {
        let made_by_flux = cache
            .index
            .managers()
            .filter_map(|manager| manager.profile.helm_release.as_deref());
        let made_by_flux: BTreeSet<_> = made_by_flux
            .map(|(namespace, name)| helm::RELEASE.named(namespace, name))
            .collect();
        // A HelmRelease that cannot be read may keep its record in another namespace than its members name.
        let has_gaps = cache.index.gaps().next().is_some();
        let names: BTreeSet<_> = self
            .adopted
            .iter()
            .filter(|_| has_gaps)
            .map(|release| &release.name)
            .collect();
        self.releases
            .difference(&self.adopted)
            .filter(move |release| {
                !made_by_flux.contains(*release) && !names.contains(&release.name)
            })
    }

    fn has(&self, object: &ObjectRef) -> bool {
        self.hashes.contains(&self.hasher.hash_one(object))
    }
}

impl Survey<'_> {
    /// Calls `each` for every member that differs, in `namespace` or else in all. Returns their managers.
    pub(crate) fn walk(
        &mut self,
        namespace: Option<&str>,
        mut each: impl FnMut(Drift) -> anyhow::Result<()>,
    ) -> anyhow::Result<BTreeSet<ObjectRef>> {
        let (runtime, cluster) = (self.reader.runtime.clone(), self.reader.cluster.clone());
        let mut walk = runtime.block_on(ClusterWalk::begin(
            &cluster,
            &self.reader.cache().catalog,
            namespace,
        ))?;
        let (mut managers, mut seen) = (BTreeMap::new(), Seen::default());
        self.overridden.clear();
        while let Some(page) = runtime.block_on(walk.next())? {
            self.sort_page(&page, &mut managers, &mut seen);
        }
        self.coverage.add_gaps(walk.gaps);
        self.add_missing(namespace, &seen, &mut managers);
        let names = managers.keys().cloned().collect();
        for (manager, members) in managers {
            self.compare_members(&manager, members, namespace, &seen, &mut each)?;
        }
        Ok(names)
    }

    /// Adds the listed members that do not exist, and the plain releases of which none may.
    fn add_missing(
        &self,
        namespace: Option<&str>,
        seen: &Seen,
        managers: &mut BTreeMap<ObjectRef, Members>,
    ) {
        let is_in_scope =
            |object: &ObjectRef| namespace.is_none_or(|namespace| object.namespace == namespace);
        let cache = self.reader.cache();
        for manager in cache.index.managers() {
            let has_members_here =
                !manager.list.is_local() && managers.contains_key(&manager.reference);
            let is_here = |member: &ObjectRef| {
                has_members_here
                    || cache
                        .index
                        .recorders(member)
                        .any(|(lister, _)| lister.reference == manager.reference)
            };
            let missing = cache.members_of(manager).filter(|(member, role)| {
                *role == Role::InGit && is_in_scope(member) && !seen.has(member) && is_here(member)
            });
            let mut missing: Vec<_> = missing.map(|(member, _)| member).collect();
            // A walk takes time, in which the manager may have pruned them.
            let may_be_pruned = missing.iter().any(|member| !self.is_unlisted(member));
            if let Some(members) = may_be_pruned
                .then(|| self.reader.members_now(&manager.reference))
                .flatten()
            {
                missing.retain(|member| members.contains(member));
            }
            if !missing.is_empty() {
                managers
                    .entry(manager.reference.clone())
                    .or_default()
                    .suspects
                    .extend(missing);
            }
        }
        if !self.skips_plain_helm {
            for release in seen.plain_releases(cache) {
                managers.entry(release.clone()).or_default();
            }
        }
    }

    fn compare_members(
        &mut self,
        manager: &ObjectRef,
        mut members: Members,
        namespace: Option<&str>,
        seen: &Seen,
        each: &mut impl FnMut(Drift) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let is_in_scope =
            |object: &ObjectRef| namespace.is_none_or(|namespace| object.namespace == namespace);
        let has_manifests = self.repositories.are_given() || gitops::has_release_record(manager);
        if members.suspects.is_empty() && members.unverified == 0 && !has_manifests {
            return Ok(());
        }
        let sample = members
            .sample
            .as_ref()
            .filter(|_| has_manifests)
            .and_then(|member| self.reader.get(member).ok()?);
        let release = self.open_release(manager, sample.as_ref());
        if release.git.is_none() && release.record_error().is_some() {
            let cause = format!(
                "a removed field would not show, because {}",
                release.unknown_cause()
            );
            self.coverage
                .add_uncompared(&cause, members.untouched.len());
        } else {
            members.suspects.extend(members.untouched);
        }
        // Helm's record may have a kind that the server has dropped since.
        let is_served = |member: &ObjectRef| {
            self.reader
                .cache()
                .catalog
                .find(&member.group, &member.kind)
                .is_some()
                || !manager.is(helm::RELEASE)
        };
        let applied = release
            .applied_members(self.context())
            .into_iter()
            .flatten()
            .filter(is_served);
        members.suspects.extend(applied.filter(|member| {
            is_in_scope(member)
                && (!seen.has(member) || seen.is_unclaimed(member))
                && !release.is_readable
        }));
        let differing = release
            .sync_status
            .iter()
            .flat_map(|status| &status.differing);
        members.suspects.extend(
            differing
                .filter(|member| is_in_scope(member) && seen.has(member))
                .cloned(),
        );
        if !release.is_comparing(self.reader.cache()) {
            self.coverage.add_uncompared(UNVERIFIED, members.unverified);
        }
        self.compare_all(&release, &Vec::from_iter(members.suspects), each)
    }

    /// It adds the suspended managers that lie in the namespace or have a member there, and the overridden ones.
    pub(crate) fn walk_with_suspensions(
        &mut self,
        namespace: Option<&str>,
        mut each: impl FnMut(Drift) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut edited = BTreeMap::new();
        let mut managers = self.walk(namespace, |drift| {
            edited.extend(
                gitops::kind_of(&drift.object).map(|_| (drift.object.clone(), drift.clone())),
            );
            each(drift)
        })?;
        let all = self
            .reader
            .cache()
            .index
            .managers()
            .map(|manager| &manager.reference);
        managers.extend(
            all.filter(|manager| namespace.is_none_or(|namespace| manager.namespace == namespace))
                .cloned(),
        );
        for manager in &managers {
            match self.suspension(manager) {
                Ok(Some(row))
                    if !edited
                        .get(manager)
                        .is_some_and(|drift| drift.overlaps(&row)) =>
                {
                    each(row)?;
                }
                Err(error) if error.will_pass() => {
                    self.coverage
                        .add_unread(&manager.to_string(), manager, &error);
                }
                Ok(_) | Err(_) => {}
            }
        }
        for mut drift in std::mem::take(&mut self.overridden) {
            self.add_argo_users(&mut drift);
            each(drift)?;
        }
        Ok(())
    }

    fn compare_all(
        &mut self,
        release: &Release,
        members: &[ObjectRef],
        each: &mut impl FnMut(Drift) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (unlisted, members): (Vec<_>, Vec<_>) = members
            .iter()
            .cloned()
            .partition(|member| self.is_unattended && self.is_unlisted(member));
        self.coverage
            .add_uncompared("its kind could not be listed", unlisted.len());
        for batch in members.chunks(4 * READS_AT_ONCE) {
            for (member, live) in batch.iter().zip(self.reader.get_many(batch)) {
                match live.map(|live| self.compare(release, member, live)) {
                    Ok(drift) if drift.edits.is_empty() && drift.others.is_empty() => {}
                    Ok(drift) => each(drift)?,
                    Err(error) => self.coverage.add_unread(
                        &format!("{member}, a member of {},", release.manager),
                        member,
                        &error,
                    ),
                }
            }
        }
        Ok(())
    }

    fn sort_page(
        &mut self,
        page: &Page,
        managers: &mut BTreeMap<ObjectRef, Members>,
        seen: &mut Seen,
    ) {
        let ClusterReader {
            runtime,
            loaded,
            snapshot,
            ..
        } = &mut self.reader;
        let (mut subjects, mut items) = (Vec::new(), Vec::new());
        for (object, metadata) in page.objects() {
            seen.hashes.insert(seen.hasher.hash_one(&object));
            if object.is(SECRET) {
                seen.releases
                    .extend(release_record::deployed_release(metadata));
            }
            if object.is(gitops::APPLICATION) && snapshot.cache.parent_of(&object).is_none() {
                self.overridden
                    .extend(compare::overrides(&object, metadata));
            }
            let is_listed = snapshot.cache.index.recorders(&object).next().is_some();
            let subject = gitops::subject(object, metadata, &loaded.settings);
            if is_listed || !subject.claims.is_empty() {
                subjects.push(subject);
                items.push(metadata);
            } else if subject.controller.is_none() {
                seen.unclaimed
                    .insert(seen.hasher.hash_one(&subject.reference));
            }
        }
        let answers = runtime.block_on(snapshot.answers(&subjects));
        let tools = &self.reader.loaded.policy.actors.tools;
        for (answer, metadata) in answers.iter().zip(items) {
            let claims = || answer.direct.claims.iter().map(|checked| &checked.claim);
            if claims().any(|claim| claim.recording) || !answer.direct.recorders.is_empty() {
                seen.adopted.extend(
                    claims()
                        .filter(|claim| claim.manager.is(helm::RELEASE))
                        .map(|claim| claim.manager.clone()),
                );
            }
            let (object, Some(manager)) = (&answer.subject, self.manager_in(answer)) else {
                continue;
            };
            let members = managers.entry(manager.clone()).or_default();
            members.sample.get_or_insert_with(|| object.clone());
            let field_manager = &gitops::field_manager_on(manager, metadata);
            let has_manifest = self.repositories.are_given() || gitops::has_release_record(manager);
            match glance(object, metadata, field_manager, tools) {
                Glance::Unchanged if !self.history.has(object) => {}
                Glance::Unverified if !has_manifest && !self.history.has(object) => {
                    members.unverified += 1;
                }
                Glance::Unverified if !self.history.has(object) => {
                    members.untouched.push(object.clone());
                }
                _ => drop(members.suspects.insert(object.clone())),
            }
        }
    }
}
