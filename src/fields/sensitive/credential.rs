//! Recognizes what looks like a credential, by its content or by its name.

use serde_json::Value;

use super::secret_text::may_hold_secret;
use crate::fields::field::{Field, Part};

const WORDS: [&str; 13] = [
    "apikey",
    "auth",
    "authorization",
    "credential",
    "credentials",
    "dsn",
    "pass",
    "passphrase",
    "passwd",
    "pw",
    "pwd",
    "secret",
    "token",
];
/// These make `key` a credential.
const KEY_KINDS: [&str; 11] = [
    "access",
    "account",
    "api",
    "app",
    "encryption",
    "license",
    "master",
    "private",
    "session",
    "signing",
    "ssh",
];
/// A name that ends in one of these is about a credential, and holds none.
const ABOUT: [&str; 22] = [
    "dir", "enabled", "endpoint", "expiry", "file", "header", "host", "issuer", "length",
    "lifetime", "method", "mode", "name", "path", "port", "provider", "ref", "seconds", "timeout",
    "ttl", "type", "url",
];
/// Fields of Kubernetes under which a credential is named, and not given.
const REFERENCES: [&str; 6] = [
    "configMapKeyRef",
    "imagePullSecrets",
    "secret",
    "secretKeyRef",
    "secretRef",
    "serviceAccountToken",
];
const TOKEN_PREFIXES: [&str; 14] = [
    "AIza",
    "AKIA",
    "ASIA",
    "eyJ",
    "gho_",
    "ghp_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "hvs.",
    "sk-",
    "sk_live_",
    "xoxb-",
    "xoxp-",
];

/// The words of `dbPassword`, `DB_PASSWORD` or `db.password`, in lower case.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for (previous, letter) in std::iter::once(' ').chain(name.chars()).zip(name.chars()) {
        spaced.extend((previous.is_lowercase() && letter.is_uppercase()).then_some(' '));
        spaced.push(letter.to_ascii_lowercase());
    }
    spaced
        .split(|c: char| !c.is_ascii_alphabetic())
        .filter(|word| !word.is_empty())
        .map(str::to_owned)
        .collect()
}

fn is_credentials_name(name: &str) -> bool {
    let words = words(name);
    let names_one = words.iter().any(|word| {
        WORDS.contains(&&**word) || word.ends_with("password") || word.ends_with("token")
    }) || words
        .windows(2)
        .any(|pair| pair[1] == "key" && KEY_KINDS.contains(&&*pair[0]));
    names_one && words.last().is_some_and(|last| !ABOUT.contains(&&**last))
}

fn can_be_one(text: &str) -> bool {
    !["", "true", "false", "null", "{}", "[]", "|", "|-", ">"]
        .contains(&text.trim_matches([' ', '"', '\'', ',']))
}

fn is_token(word: &str) -> bool {
    let has = |test: fn(&u8) -> bool| word.bytes().filter(test).count() >= 3;
    let is_random = word.len() >= 24
        && !word.contains(['.', '/', '-', '_'])
        && has(u8::is_ascii_uppercase)
        && has(u8::is_ascii_lowercase)
        && has(u8::is_ascii_digit);
    is_random || (word.len() >= 20 && TOKEN_PREFIXES.iter().any(|prefix| word.starts_with(prefix)))
}

/// Looks at the text as a whole, at its words, and at each `name=value` or `name: value` in it.
pub(crate) fn holds_credential(text: &str) -> bool {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || "-_./+".contains(c);
    let is_assigned = |(at, _): (usize, &str)| {
        let name = text[..at]
            .trim_end_matches([' ', '"', '\''])
            .rsplit(|c| !is_in_word(c))
            .next()
            .unwrap_or_default();
        is_credentials_name(name) && can_be_one(text[at + 1..].lines().next().unwrap_or_default())
    };
    may_hold_secret(text)
        || text.contains("hooks.slack.com/")
        || text.split(|c| !is_in_word(c)).any(is_token)
        || text.match_indices([':', '=']).any(is_assigned)
}

fn is_credential(name: &str, value: &Value) -> bool {
    match value {
        Value::String(text) => {
            holds_credential(text) || (is_credentials_name(name) && can_be_one(text))
        }
        Value::Number(_) => is_credentials_name(name),
        Value::Array(items) => {
            // A flag's value may be the next argument.
            let follows_flag = |pair: &[Value]| {
                pair[0]
                    .as_str()
                    .is_some_and(|flag| flag.starts_with('-') && is_credential(flag, &pair[1]))
            };
            items.iter().any(|item| is_credential(name, item)) || items.windows(2).any(follows_flag)
        }
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, _)| !REFERENCES.contains(&&***key) || !fields[*key].is_object())
            .any(|(key, field)| {
                is_credential(
                    value["name"]
                        .as_str()
                        .filter(|_| key == "value")
                        .unwrap_or(key),
                    field,
                )
            }),
        Value::Bool(_) | Value::Null => false,
    }
}

/// Whether `value`, as the value of `field`, looks like a credential or holds one.
fn looks_like_credential(field: &Field, value: &Value) -> bool {
    let name = match &field.0[..] {
        [.., Part::Keyed(key), Part::Name(last)] if last == "value" => {
            key.get("name").and_then(Value::as_str).unwrap_or_default()
        }
        [.., Part::Name(last)] => last,
        _ => "",
    };
    is_credential(name, value)
}

/// Whether the field's value in `object` looks like a credential. The argument before it may be its flag.
pub(crate) fn is_credential_in(field: &Field, object: &Value) -> bool {
    let flag = match &field.0[..] {
        [list @ .., Part::Position(position)] => position
            .checked_sub(1)
            .and_then(|before| Field(list.to_vec()).get(object)?.get(before)?.as_str()),
        _ => None,
    };
    field.get(object).is_some_and(|value| {
        looks_like_credential(field, value)
            || flag.is_some_and(|flag| flag.starts_with('-') && is_credential(flag, value))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_argument_is_known_by_the_flag_before_it() {
        let object = json!({"args": ["--token", "x", "--level", "x"]});
        let is_one = |position| {
            is_credential_in(
                &Field::named(["args"]).child(Part::Position(position)),
                &object,
            )
        };
        assert_eq!([0, 1, 2, 3].map(is_one), [false, true, false, false]);
    }

    #[test]
    fn a_credential_is_known_by_its_name_or_its_content_and_a_reference_to_one_is_not() {
        let looks = |value: &Value| looks_like_credential(&Field::named(["spec"]), value);
        for value in [
            json!({"name": "DB_PASSWORD", "value": "x"}),
            json!({"PGPASSWORD": "x"}),
            json!({"stripeApiKey": "x"}),
            json!({"URL": "postgres://app:hunter2@db/shop"}),
            json!({"tls": "-----BEGIN EC PRIVATE KEY-----"}),
            json!({"app.ini": "[db]\nhost = db\npassword = x\n"}),
            json!({"args": ["--token", "x"]}),
            json!({"args": ["--db-pass=x"]}),
            json!({"X": format!("ghp_{}", "a".repeat(30))}),
            json!({"X": "q8Zr2LmV0sT7xYb4NcW1dEfG"}),
        ] {
            assert!(looks(&value), "{value}");
        }
        for value in [
            json!({"name": "DB_PASSWORD", "valueFrom": {"secretKeyRef": {"name": "db", "key": "password"}}}),
            json!({"name": "tls", "secret": {"secretName": "tls"}}),
            json!({"TOKEN_TTL": "1h", "PASSWORD_FILE": "/run/password", "AUTH": "true", "bypass": "on"}),
            json!({"automountServiceAccountToken": false, "image": "shop/web@sha256:0123456789abcdef0123456789abcdef"}),
        ] {
            assert!(!looks(&value), "{value}");
        }
    }
}
