//! Reads YAML. Errors give the cause and the line but never a value, because the text may hold Secrets.

use serde::de::DeserializeOwned;
use serde_saphyr::Error;

/// Deeper than any real manifest, and shallow enough for the stack.
const MAX_DEPTH: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}{cause}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct YamlError {
    pub line: Option<u64>,
    pub cause: String,
}

/// Every document that is not empty.
pub fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, YamlError> {
    read(text, serde_saphyr::options! { strict_booleans: true })
}

/// Like [`documents`], but as Kubernetes and Helm read: YAML 1.1, in which `no` is false and `0400` is octal, and of a
/// repeated key the last.
pub(super) fn manifest_documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, YamlError> {
    read(
        text,
        serde_saphyr::options! { legacy_octal_numbers: true, duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins },
    )
}

fn read<T: DeserializeOwned>(
    text: &str,
    mut options: serde_saphyr::Options,
) -> Result<Vec<T>, YamlError> {
    options.with_snippet = false;
    options.budget = serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_documents: usize::MAX,
            // These limits stop aliases from multiplying a small file. Nothing else yields more nodes than bytes.
            max_nodes: text.len() * 2 + 100_000,
            max_events: text.len() * 4 + 200_000,
            max_total_scalar_bytes: text.len() * 2 + (16 << 20),
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| describe(&error))
}

fn describe(error: &Error) -> YamlError {
    let cause = match error.without_snippet() {
        Error::AliasError { error, .. } => return describe(error),
        Error::SerdeUnknownField { field, expected, .. } => {
            let key: String = field.escape_debug().take(60).collect();
            format!("unknown key `{key}`; {}", suggest(field, expected))
        }
        Error::SerdeUnknownVariant { variant, expected, .. } => {
            format!("unknown value; {}", suggest(variant, expected))
        }
        Error::SerdeMissingField { field, .. } => format!("the key `{field}` is required"),
        Error::SerdeInvalidType { expected, .. } | Error::SerdeInvalidValue { expected, .. } => {
            format!("expected {expected}")
        }
        Error::Unexpected { expected, .. } => format!(
            "expected {}",
            expected.trim_end_matches(" start").replace("sequence", "a list").replace("mapping", "keys and values")
        ),
        Error::InvalidScalar { ty, .. } => format!("expected a value of type {ty}"),
        Error::InvalidBooleanStrict { .. } => "expected true or false".into(),
        Error::NullIntoString { .. } => "expected text, but there is no value".into(),
        Error::DuplicateMappingKey { .. } => "a key stands twice; documents need `---` between them".into(),
        Error::UnknownAnchor { .. } => "an alias has no anchor; text that starts with `*` needs quotes".into(),
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } | Error::AliasExpansionLimitExceeded { .. } => {
            format!("it nests deeper than {MAX_DEPTH} levels, or its aliases expand too far")
        }
        // Raised by our own field types, whose messages hold no value.
        Error::Message { msg, .. } => msg.clone(),
        _ => "a syntax error; check indentation (no tabs), quotes and brackets, and quote text that starts with `*`"
            .into(),
    };
    YamlError {
        line: error.location().map(|location| location.line()),
        cause,
    }
}

/// Suggests the expected word that is closest to `given`, or lists them all if none is close.
fn suggest(given: &str, expected: &[&str]) -> String {
    let given: String = given
        .chars()
        .take(60)
        .flat_map(char::to_lowercase)
        .collect();
    let distances = expected.iter().map(|word| {
        (
            strsim::damerau_levenshtein(&given, &word.to_lowercase()),
            word,
        )
    });
    match distances
        .min()
        .filter(|(distance, word)| *distance <= word.len().div_ceil(3))
    {
        Some((_, word)) => format!("did you mean `{word}`?"),
        None => format!("expected one of {}", expected.join(", ")),
    }
}
