//! Keeps the policy in force equal to its file.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::audit::journal::Journal;
use crate::audit::record::{Body, Phase, bounded};
use crate::gitops::Settings;
use crate::policy::file::{LoadError, LoadedPolicy, read_text};
use crate::runtime::health::{Component, Health};
use crate::runtime::tasks::Tasks;
use crate::text::word;

/// The file's content is polled, because a ConfigMap's symlink swap raises no event on the file itself.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// A write that has not arrived by then was refused by somebody else.
const TIME_TO_ARRIVE: Duration = Duration::from_secs(30);

pub(crate) struct PolicyFile {
    pub current: ArcSwap<LoadedPolicy>,
    pub settings: watch::Sender<Settings>,
    health: Arc<Health>,
    /// The controller has none.
    journal: Option<Arc<Journal>>,
    /// Whether the ConfigMap behind the file is being watched. The file then only lags behind, and is ignored.
    is_map_watched: AtomicBool,
    expected: Mutex<Option<AdmittedPolicy>>,
}

/// A write of the policy that this replica has let through.
struct AdmittedPolicy {
    digest: String,
    user: String,
    time: Instant,
}

impl PolicyFile {
    /// Puts `initial` in force, and reloads the policy whenever the file at `path` changes.
    pub(crate) fn spawn(
        tasks: &Tasks,
        path: Option<PathBuf>,
        initial: LoadedPolicy,
        health: Arc<Health>,
        journal: Option<Arc<Journal>>,
    ) -> Arc<Self> {
        let file = Arc::new(Self {
            settings: watch::Sender::new(initial.settings.clone()),
            current: ArcSwap::from_pointee(initial),
            health,
            journal,
            is_map_watched: AtomicBool::new(false),
            expected: Mutex::default(),
        });
        file.announce(None, None);
        if let Some(path) = path {
            tasks.spawn("policy-file", Arc::clone(&file).follow(path));
        }
        file
    }

    async fn follow(self: Arc<Self>, path: PathBuf) {
        let mut previous = read_text(&path);
        // The file may have changed since the initial policy was read from it.
        let mut handled = match &previous {
            Ok(text) if !self.is_new_valid_policy(text) => Some(previous.clone()),
            _ => None,
        };
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let content = read_text(&path);
            // Two reads in a row must agree, because the first half of a file that is being written can be a valid,
            // laxer policy.
            if content != previous {
                previous = content;
                continue;
            }
            if handled.as_ref() == Some(&content) {
                continue;
            }
            handled = Some(content.clone());
            if !self.is_map_watched.load(Ordering::Relaxed) {
                self.reload(content);
            }
        }
    }

    pub(crate) fn expect(&self, digest: String, user: &str) {
        *self.expected.lock() = Some(AdmittedPolicy {
            digest,
            user: user.into(),
            time: Instant::now(),
        });
    }

    pub(crate) fn set_map_watched(&self, is_watched: bool) {
        self.is_map_watched.store(is_watched, Ordering::Relaxed);
    }

    /// Puts the text in force, or reports why it is refused.
    pub(crate) fn reload(&self, content: Result<String, LoadError>) {
        match content.and_then(|text| LoadedPolicy::parse(&text)) {
            Ok(loaded) => {
                let folder = self.current.load().folder.clone();
                self.apply(LoadedPolicy { folder, ..loaded });
            }
            Err(error) => self.announce(None, Some(&error)),
        }
    }

    fn is_new_valid_policy(&self, text: &str) -> bool {
        LoadedPolicy::parse(text).is_ok_and(|loaded| loaded.digest != self.current.load().digest)
    }

    fn apply(&self, loaded: LoadedPolicy) {
        self.settings.send_if_modified(|settings| {
            let is_modified = *settings != loaded.settings;
            settings.clone_from(&loaded.settings);
            is_modified
        });
        let replaced = self.current.swap(Arc::new(loaded));
        self.announce(Some(&replaced), None);
    }

    /// Reports the outcome of a load in the journal and in the health status.
    fn announce(&self, replaced: Option<&LoadedPolicy>, error: Option<&LoadError>) {
        let LoadedPolicy {
            policy,
            digest,
            diagnostic,
            ..
        } = &**self.current.load();
        let remark = diagnostic.as_ref().map_or_else(String::new, |diagnostic| {
            tracing::warn!(%diagnostic, "an entry of the policy has no effect");
            format!("; an entry has no effect: {diagnostic}")
        });
        if let Some(journal) = &self.journal {
            journal.set_cluster(&policy.cluster);
            let previous = replaced
                .map(|replaced| replaced.digest.clone())
                .filter(|previous| previous != digest);
            let admitted = self
                .expected
                .lock()
                .take_if(|admitted| admitted.digest == *digest);
            let by = admitted
                .filter(|admitted| previous.is_some() && admitted.time.elapsed() < TIME_TO_ARRIVE)
                .map(|admitted| bounded(&admitted.user, 512));
            journal.append(Body::Policy {
                digest: digest.clone(),
                mode: policy.mode,
                error: error.map(|error| bounded(&error.to_string(), 512)),
                previous,
                by,
            });
            if error.is_none()
                && policy.is_off() != replaced.is_some_and(|replaced| replaced.policy.is_off())
            {
                let (phase, cause) = if policy.is_off() {
                    (Phase::Begin, "the mode is off, so edits leave no record")
                } else {
                    (Phase::End, "the mode is no longer off")
                };
                journal.append(Body::Blind {
                    subject: "policy".into(),
                    phase,
                    cause: cause.into(),
                });
            }
        }
        self.health.report(match error {
            None => Component::up(
                "policy",
                format!(
                    "mode {}, {} rules, sha256 {digest:.12}{remark}",
                    word(policy.mode),
                    policy.rules.len()
                ),
            ),
            Some(error) => Component::down(
                "policy",
                format!("the reload was refused, and the last good policy stays in force: {error}"),
                "correct the file; `handsoff policy check FILE` tests it",
            ),
        });
    }
}
