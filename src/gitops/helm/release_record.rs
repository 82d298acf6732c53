//! Helm's record of a release, which holds the manifests that it applied.

use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::k8s::json::{Document, Node};
use crate::k8s::manifest::objects;

/// A tenant can write the record, and gzip shrinks a thousandfold.
const MAX_UNPACKED_MIB: u64 = 64;

pub(crate) struct ReleaseRecord {
    pub objects: Vec<Value>,
    pub namespace: String,
    /// Whether all of it was applied. A release that failed or is under way may have been applied in part.
    pub is_deployed: bool,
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
            is_deployed: release.at("info.status").text() == "deployed",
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
