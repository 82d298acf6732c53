//! Helm's record of a release, which holds the manifests that it applied.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{ApplyMethod, RELEASE};
use crate::k8s::json::{Document, Node};
use crate::k8s::manifest::objects;
use crate::k8s::object::ObjectRef;

/// A tenant can write the record, and gzip shrinks a thousandfold.
const MAX_UNPACKED_MIB: u64 = 64;

const DEPLOYED: &str = "deployed";

pub(crate) struct ReleaseRecord {
    pub objects: Vec<Value>,
    pub namespace: String,
    /// Whether all of it was applied. A release that failed or is under way may have been applied in part.
    pub is_deployed: bool,
    /// The next upgrade keeps to it.
    pub method: ApplyMethod,
    /// The user's values, from all files and flags.
    pub values: Value,
    /// The chart as JSON. It lacks the charts that it depends on.
    pub chart: String,
}

/// The label selector for the Secrets of one release.
pub(crate) fn selector(release: &str) -> String {
    format!("owner=helm,name={release}")
}

/// Which of a release's Secrets is the latest.
pub(crate) fn version(metadata: Node<'_>) -> u64 {
    metadata
        .at("labels.version")
        .text()
        .parse()
        .unwrap_or_default()
}

/// The release, if this is the metadata of the Secret that has its deployed revision.
pub(crate) fn deployed_release(metadata: Node<'_>) -> Option<ObjectRef> {
    let labels = metadata.get("labels");
    (labels.get("owner").text() == "helm" && labels.get("status").text() == DEPLOYED).then(|| {
        RELEASE.named(
            &metadata.get("namespace").text(),
            &labels.get("name").text(),
        )
    })
}

impl ReleaseRecord {
    pub(crate) fn read(secret: Node<'_>) -> Result<Self, String> {
        let damaged = || "Helm's record of the release is damaged".to_owned();
        let encoded = BASE64_STANDARD
            .decode(&*secret.at("data.release").text())
            .map_err(|_| damaged())?;
        let packed = BASE64_STANDARD.decode(encoded).map_err(|_| damaged())?;
        let mut unpacked = flate2::read::GzDecoder::new(&packed[..]).take(MAX_UNPACKED_MIB << 20);
        let text = std::io::read_to_string(&mut unpacked);
        if unpacked.limit() == 0 {
            return Err(format!(
                "Helm's record of the release is larger than {MAX_UNPACKED_MIB} MiB"
            ));
        }
        let document = text.ok().and_then(Document::parse).ok_or_else(damaged)?;
        let release = document.root();
        Ok(Self {
            objects: objects(&release.get("manifest").text()).map_err(|_| damaged())?,
            namespace: release.get("namespace").to_text(),
            is_deployed: release.at("info.status").text() == DEPLOYED,
            method: if release.get("apply_method").text() == "ssa" {
                ApplyMethod::ServerSide
            } else {
                ApplyMethod::ClientSide
            },
            values: release.get("config").to_value().unwrap_or_default(),
            chart: release.get("chart").raw().into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use serde_json::json;

    use super::*;

    fn read(content: &[u8]) -> Result<ReleaseRecord, String> {
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed.write_all(content).unwrap();
        let release = BASE64_STANDARD.encode(BASE64_STANDARD.encode(packed.finish().unwrap()));
        ReleaseRecord::read(Document::from_value(&json!({"data": {"release": release}})).root())
    }

    #[test]
    fn a_record_gives_its_manifests_unless_it_is_damaged_or_unpacks_too_far() {
        let release = json!({"manifest": "---\nkind: Service\nmetadata: {name: web}\n", "info": {"status": "failed"}});
        let record = read(release.to_string().as_bytes()).unwrap();
        assert_eq!((record.objects.len(), record.is_deployed), (1, false));
        assert!(read(b"{").err().unwrap().contains("damaged"));
        assert!(
            read(&vec![b' '; 65 << 20])
                .err()
                .unwrap()
                .contains("larger than 64 MiB")
        );
    }
}
