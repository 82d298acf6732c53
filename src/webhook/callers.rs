//! Tells the API server's calls from anybody else's.
//!
//! A hosted API server can be given no client certificate, and no header. The one thing that it can be told in private is
//! the path to call, which only those know who may read the webhook configuration.

use std::time::{Duration, Instant};

use aws_lc_rs::constant_time::verify_slices_are_equal;
use tokio::sync::{Notify, watch};

/// How long a call to an unknown path waits. Another replica may have just changed the path.
const TIME_TO_LEARN: Duration = Duration::from_secs(1);
/// How long a path counts after it was replaced, since each API server hears of that in its own time.
const GRACE: Duration = Duration::from_secs(20);
/// The same, for a path that is no secret.
const PUBLIC_GRACE: Duration = Duration::from_secs(2);
pub(crate) const SECRET_PREFIX: &str = "/validate/";

#[derive(Debug, Clone, PartialEq, Eq)]
struct KnownPath {
    path: String,
    /// `None` while the webhook configuration has it.
    until: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Callers {
    /// It is not where a client certificate or a loopback address keeps others out.
    is_path_checked: bool,
    paths: watch::Sender<Vec<KnownPath>>,
    /// Asks for the webhook configuration to be read again.
    pub doubted: Notify,
}

fn includes(known: &[KnownPath], path: &str, now: Instant) -> bool {
    let mut valid = known
        .iter()
        .filter(|known| known.until.is_none_or(|until| now < until));
    valid.any(|known| verify_slices_are_equal(known.path.as_bytes(), path.as_bytes()).is_ok())
}

impl Callers {
    pub(crate) fn new(is_path_checked: bool) -> Self {
        Self {
            is_path_checked,
            ..Self::default()
        }
    }

    pub(crate) fn is_path_checked(&self) -> bool {
        self.is_path_checked
    }

    /// Takes note of the paths that the webhook configuration has now.
    pub(crate) fn register(&self, current: &[String], now: Instant) {
        self.paths.send_modify(|known| {
            known.retain(|known| {
                !current.contains(&known.path) && known.until.is_none_or(|until| now < until)
            });
            for replaced in &mut *known {
                let grace = if replaced.path.starts_with(SECRET_PREFIX) {
                    GRACE
                } else {
                    PUBLIC_GRACE
                };
                replaced.until.get_or_insert(now + grace);
            }
            known.extend(current.iter().map(|path| KnownPath {
                path: path.clone(),
                until: None,
            }));
        });
    }

    pub(super) async fn is_api_server(&self, path: &str) -> bool {
        if !self.is_path_checked || includes(&self.paths.borrow(), path, Instant::now()) {
            return true;
        }
        self.doubted.notify_one();
        let mut paths = self.paths.subscribe();
        let learned = async {
            paths
                .wait_for(|known| includes(known, path, Instant::now()))
                .await
                .is_ok()
        };
        tokio::time::timeout(TIME_TO_LEARN, learned)
            .await
            .unwrap_or(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_path_counts_only_for_its_grace() {
        let (callers, start) = (Callers::new(true), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        for (path, seconds) in [
            ("/", 0),
            ("/validate/1-a", 1),
            ("/validate/2-b", 2),
            ("/validate/2-b", 2),
        ] {
            callers.register(&[path.into()], at(seconds));
        }
        for (path, seconds, expected) in [
            ("/", 2, true),
            ("/", 3, false),
            ("/validate", 2, false),
            ("/validate/1-a", 21, true),
            ("/validate/1-a", 22, false),
            ("/validate/2-b", 9999, true),
            ("/validate/2-", 2, false),
        ] {
            assert_eq!(
                includes(&callers.paths.borrow(), path, at(seconds)),
                expected,
                "{path} at {seconds}"
            );
        }
    }
}
