//! Serves the journal, read-only, to `handsoff audit`.
//!
//! It asks for no credential, so it listens only on loopback. The API server forwards that port to those whom RBAC
//! allows, and nobody on the Pod network can reach it.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;

use super::segment::Segment;
use crate::audit::sidecar::sink_status::SinkStatuses;

/// The Pod's annotation that holds the port.
pub(crate) const PORT_ANNOTATION: &str = "handsoff.dev/journal-port";
/// The most that one request returns. It is far more than the longest line.
const MAX_PART_BYTES: u64 = 1 << 20;

/// Each segment's size, by its name.
pub(crate) type Sizes = BTreeMap<String, u64>;

pub(crate) fn router(folder: PathBuf) -> axum::Router {
    axum::Router::new()
        .route("/keys", get(public_keys))
        .route("/segments", get(list))
        .route("/segments/{name}/{offset}", get(read))
        .with_state(folder)
}

fn status_of(error: &io::Error) -> StatusCode {
    match error.kind() {
        io::ErrorKind::NotFound => StatusCode::NOT_FOUND,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

async fn public_keys(State(folder): State<PathBuf>) -> String {
    let status = tokio::task::block_in_place(|| SinkStatuses::read(&folder));
    status
        .map(|status| status.public_keys.concat())
        .unwrap_or_default()
}

async fn list(State(folder): State<PathBuf>) -> Result<axum::Json<Sizes>, StatusCode> {
    let segments = tokio::task::block_in_place(|| Segment::list(&folder))
        .map_err(|error| status_of(&error))?;
    Ok(axum::Json(
        segments
            .iter()
            .map(|segment| (segment.name(), segment.size))
            .collect(),
    ))
}

/// Returns whole lines from `offset` on.
async fn read(
    State(folder): State<PathBuf>,
    Path((name, offset)): Path<(String, u64)>,
) -> Result<Vec<u8>, StatusCode> {
    // The file's name is built again from the parsed parts, so that no other file can be named.
    let segment = Segment::named(name.as_ref()).ok_or(StatusCode::NOT_FOUND)?;
    let whole = Segment {
        size: u64::MAX,
        ..segment
    };
    let mut lines = tokio::task::block_in_place(|| whole.read(&folder, offset, MAX_PART_BYTES))
        .map_err(|error| status_of(&error))?;
    lines.truncate(memchr::memrchr(b'\n', &lines).map_or(0, |at| at + 1));
    Ok(lines)
}
