//! SHA-256, and the canonical JSON that hashes and signatures cover.

use serde::Serialize;

use super::{Document, Node};

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes))
}

/// Returns canonical JSON (RFC 8785). Hashes and signatures cover this form, so that they stay valid when a log shipper
/// reorders keys.
pub(crate) fn canonical(value: &impl Serialize) -> Vec<u8> {
    canonical_text(&serde_json::to_string(value).unwrap_or_default())
}

/// Makes the output of `serde_json` canonical. It already writes strings and small integers as the RFC requires, so
/// those are copied and only the keys are sorted. That is faster than `serde_json_canonicalizer`, which buffers every
/// field. A test checks that the two agree.
pub(crate) fn canonical_text(json: &str) -> Vec<u8> {
    let mut text = Vec::with_capacity(json.len());
    write_canonical(Document::parse(json).unwrap_or_default().root(), &mut text);
    text
}

fn write_canonical(node: Node<'_>, text: &mut Vec<u8>) {
    let raw = node.raw();
    if node.is_object() {
        let mut fields = Vec::with_capacity(24);
        fields.extend(node.entries().map(|(key, value)| (key.text(), key, value)));
        // The RFC sorts by UTF-16, which for ASCII is the order of the bytes.
        if fields.iter().all(|(name, ..)| name.is_ascii()) {
            fields.sort_unstable_by(|left, right| left.0.cmp(&right.0));
        } else {
            fields
                .sort_unstable_by(|left, right| left.0.encode_utf16().cmp(right.0.encode_utf16()));
        }
        text.push(b'{');
        for (position, (_, key, value)) in fields.into_iter().enumerate() {
            if position > 0 {
                text.push(b',');
            }
            text.extend_from_slice(key.raw().as_bytes());
            text.push(b':');
            write_canonical(value, text);
        }
        text.push(b'}');
    } else if node.is_list() {
        text.push(b'[');
        for (position, item) in node.items().enumerate() {
            if position > 0 {
                text.push(b',');
            }
            write_canonical(item, text);
        }
        text.push(b']');
    } else if raw.starts_with(['"', 't', 'f', 'n']) || raw.parse::<i32>().is_ok() {
        // A string, `true`, `false`, `null` or a small integer is canonical already.
        text.extend_from_slice(raw.as_bytes());
    } else {
        let _ = serde_json_canonicalizer::to_writer(&node.to_value(), text);
    }
}
