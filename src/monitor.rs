//! Runs the comparison of `drift` again and again, and reports what stands: as metrics, as Events, and to hooks.

pub(crate) mod admin;
mod events;
mod ledger;
mod store;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

use self::admin::MonitorMetrics;
use self::ledger::{Ledger, StandingEdit};
use self::store::Store;
use crate::audit::sidecar::hook::Hook;
use crate::audit::sidecar::notice::NoticeDigest;
use crate::cluster::Connector;
use crate::git::commands::survey::{Inputs, Survey};
use crate::gitops::ownership::GapReason;

pub(crate) struct Monitor<'a> {
    pub connector: &'a Connector,
    pub policy: Option<&'a Path>,
    pub interval: Duration,
    /// How long an edit may stand before the hooks are told again.
    pub too_long: SignedDuration,
    /// Each is read anew for each pass, since it may name a file.
    pub hooks: &'a [String],
    /// The ConfigMap in which it remembers what it has reported.
    pub state: &'a str,
    pub metrics: Arc<MonitorMetrics>,
}

impl Monitor<'_> {
    pub(crate) fn run(&self) -> ! {
        let (mut ledger, mut store) = (None, Store::named(self.state));
        loop {
            let start = Instant::now();
            if let Err(error) = self.pass(&mut ledger, &mut store) {
                self.metrics.count_failure("pass");
                tracing::warn!(
                    "the pass is not complete, and what it has not seen counts as before: {error:#}"
                );
            }
            std::thread::sleep(self.interval.saturating_sub(start.elapsed()));
        }
    }

    fn pass(&self, ledger: &mut Option<Ledger>, store: &mut Store) -> anyhow::Result<()> {
        let inputs = Inputs {
            policy: self.policy,
            is_unattended: true,
            ..Inputs::default()
        };
        let mut survey = Survey::open(&inputs, self.connector)?;
        let ledger = match ledger {
            Some(ledger) => ledger,
            None => ledger.insert(store.load(&survey)?),
        };
        let (mut found, now) = (Vec::new(), Timestamp::now());
        survey.walk_with_suspensions(None, |drift| {
            found.extend(
                drift
                    .edits
                    .iter()
                    .map(|edit| StandingEdit::of(&drift, edit, now)),
            );
            Ok(())
        })?;
        ledger.update(found, |edit| {
            survey.may_have_missed(&edit.object, &edit.manager)
                || (edit.was_applied_known
                    && survey.coverage.without_record.contains(&edit.manager))
        });
        self.metrics.observe(ledger, &survey.coverage);
        for warning in survey.coverage.warnings() {
            tracing::warn!("{warning}");
        }
        self.note_failure("events", events::publish(&survey.reader, ledger));
        for (position, argument) in self.hooks.iter().enumerate() {
            self.note_failure(
                "notify",
                self.tell(
                    argument,
                    position,
                    ledger,
                    &survey.reader.loaded.policy.cluster,
                ),
            );
        }
        self.note_failure("state", store.save(&survey, ledger));
        check_has_seen_all(&survey)?;
        self.metrics.finish_pass(Timestamp::now());
        tracing::info!(edits = ledger.edits().count(), "a pass has finished");
        Ok(())
    }

    fn note_failure(&self, step: &str, outcome: anyhow::Result<()>) {
        if let Err(error) = outcome {
            self.metrics.count_failure(step);
            tracing::warn!(step, "it is tried again in the next pass: {error:#}");
        }
    }

    fn tell(
        &self,
        argument: &str,
        position: usize,
        ledger: &mut Ledger,
        cluster: &str,
    ) -> anyhow::Result<()> {
        let mut hook = Hook::parse(argument)?;
        let name = hook
            .name
            .clone()
            .unwrap_or_else(|| format!("notify-{}", position + 1));
        let (mut digest, now) = (NoticeDigest::default(), Timestamp::now());
        let news = ledger.news_for(&name, &hook.interest, now, self.too_long);
        for (event, edit) in &news {
            digest.add(edit.notice(*event, cluster, now));
        }
        if !news.is_empty() {
            hook.tell(&digest)
                .map_err(|failure| anyhow::anyhow!("{name}: {}", failure.cause))?;
        }
        for (event, edit) in news {
            edit.told.insert(name.clone(), event);
        }
        Ok(())
    }
}

/// A kind that its role leaves out is no failure, unless it is a manager's or a workload's.
fn check_has_seen_all(survey: &Survey<'_>) -> anyhow::Result<()> {
    survey.coverage.check()?;
    if let Some((kind, cause)) = survey
        .coverage
        .gaps
        .iter()
        .find(|(_, cause)| !["forbidden", "discovery-partial"].contains(&cause.as_str()))
    {
        anyhow::bail!("{kind} could not be listed: {cause}");
    }
    match survey
        .reader
        .cache()
        .index
        .gaps()
        .find(|gap| gap.reason != GapReason::Paused)
    {
        Some(gap) => anyhow::bail!("the managers of the kind {} could not be listed", gap.kind),
        None => Ok(()),
    }
}
