//! Recognizes text that holds a manifest or a credential, whichever field it stands in.
//!
//! Nothing is parsed, because a template or a broken manifest leaks as much as a valid one. A false alarm costs a
//! record one value.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

pub(super) fn may_hold_secret(text: &str) -> bool {
    holds_manifest(text)
        || text.contains("PRIVATE KEY")
        || holds_url_with_credentials(text)
        || encodes_secret(text)
}

/// A Secret, any other manifest, or a kubeconfig, in YAML, JSON or a template for them.
fn holds_manifest(text: &str) -> bool {
    let has = |word| text.contains(word);
    has("kind") && (has("Secret") || has("apiVersion") && (has("metadata") || has("users")))
}

fn holds_url_with_credentials(text: &str) -> bool {
    text.split("://").skip(1).any(|after_scheme| {
        let mut words = after_scheme.split(|c: char| c.is_whitespace() || c == '"');
        let url = words.next().unwrap_or_default();
        let authority = url.split('/').next().unwrap_or_default();
        match (authority.rsplit_once('@'), authority.rsplit_once(':')) {
            // A token may stand in the place of the user.
            (Some((user, _)), _) => user != "git",
            // What is no port is the start of a password with a slash in it.
            (None, Some((_, port))) => url.contains('@') && port.parse::<u16>().is_err(),
            (None, None) => false,
        }
    })
}

/// Looks into base64. What is also compressed, as Helm's record of a release is, counts as secret unseen.
fn encodes_secret(text: &str) -> bool {
    const MIN_LENGTH: usize = 16;
    const GZIP_IN_BASE64: &str = "H4sI";
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    let is_allowed = |byte: u8| is_digit(&byte) || b"=\r\n".contains(&byte);
    if text.len() < MIN_LENGTH || !text.bytes().all(is_allowed) {
        return false;
    }
    let digits: Vec<u8> = text.bytes().filter(is_digit).collect();
    text.starts_with(GZIP_IN_BASE64)
        || BASE64_STANDARD_NO_PAD
            .decode(digits)
            .is_ok_and(|bytes| may_hold_secret(&String::from_utf8_lossy(&bytes)))
}
