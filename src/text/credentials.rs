//! Keeps credentials out of error messages. A URL that is mistyped, or given in the wrong place, is taken for a file
//! name or a stray argument, and messages quote those.

use super::MASK;

/// Masks the credentials in a message about this process's arguments.
pub(crate) fn hide(message: &str) -> String {
    let arguments = std::env::args_os().filter_map(|argument| argument.into_string().ok());
    hide_with(message, arguments)
}

/// Arguments are looked for whole, because a password may hold a space. Words cover what came from elsewhere.
fn hide_with(message: &str, arguments: impl Iterator<Item = String>) -> String {
    let mut message = message.to_owned();
    for argument in arguments {
        let value = match argument.split_once('=') {
            Some((flag, value)) if flag.starts_with('-') => value,
            _ => argument.trim_start_matches('@'),
        };
        if let Some(start) = secret_start(value)
            .into_iter()
            .chain(path_start(value))
            .min()
        {
            message = message.replace(value, &format!("{}{MASK}", &value[..start]));
        }
    }
    let hide_word = |piece: &str| {
        let word = piece
            .trim_end()
            .trim_end_matches([':', ',', '\'', '"', '`']);
        match secret_start(word) {
            Some(start) => format!("{}{MASK}{}", &word[..start], &piece[word.len()..]),
            None => piece.to_owned(),
        }
    };
    message
        .split_inclusive([' ', '\n'])
        .map(hide_word)
        .collect()
}

/// Where the text may begin to be secret. It is not known where that ends, because the URL is not well formed.
pub(crate) fn secret_start(text: &str) -> Option<usize> {
    const KEYWORD: &str = "password=";
    let keyword = text.to_ascii_lowercase().find(KEYWORD);
    let query = text.find(":/").and_then(|_| text.find(['?', '#']));
    [
        user_start(text),
        keyword.map(|at| at + KEYWORD.len()),
        query.map(|at| at + 1),
    ]
    .into_iter()
    .flatten()
    .min()
}

/// Tells `postgres:/u:pass@host` and `u:pass@host/db` from the user `oidc:dev@example.com` and from an image's digest.
fn user_start(text: &str) -> Option<usize> {
    let (before, after) = text.rsplit_once('@')?;
    let has_scheme = before.contains(":/") || before.contains("//") || before.contains("postgres");
    let is_address = before.contains(':') && after.contains(['/', ':']);
    if after.starts_with("sha256:") || !(has_scheme || is_address) {
        return None;
    }
    Some(after_separator(before, before.find([':', '/'])?))
}

/// The path of an HTTP URL is the credential of many a webhook.
fn path_start(text: &str) -> Option<usize> {
    let host = after_separator(text, text.find([':', '/'])?);
    let path = host + text[host..].find('/')? + 1;
    (text.starts_with("http") && text.contains(":/") && path < text.len()).then_some(path)
}

/// The position after the colons and slashes that begin at `at`.
fn after_separator(text: &str, at: usize) -> usize {
    text.len() - text[at..].trim_start_matches([':', '/']).len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistyped_url_is_quoted_without_its_credentials() {
        for (argument, shown) in [
            ("postgres:/u:PASS@host/x", "postgres:/***"),
            ("postgres//u:PASS@host", "postgres//***"),
            ("postgres:u:PASS@host", "postgres:***"),
            ("Postgres://u:a@PASS?b PASS/@host/x", "Postgres://***"),
            ("u:PASS@host:5432", "u:***"),
            ("https:/PASS@host", "https:/***"),
            ("https://host/hooks/PASS", "https://host/***"),
            ("postgres:/host/x?sslkey=PASS", "postgres:/host/x?***"),
            ("host=db Password='a PASS'", "host=db Password=***"),
            ("oidc:dev@example.com", "oidc:dev@example.com"),
            ("reg:5000/web@sha256:00", "reg:5000/web@sha256:00"),
            ("secret://ns/seal/keys", "secret://ns/seal/keys"),
            ("logs/a@b/10:00.log", "logs/a@b/10:00.log"),
        ] {
            for given in [argument.to_owned(), format!("--key={argument}")] {
                let message = hide_with(&format!("error: {argument}: no"), [given].into_iter());
                assert_eq!(message, format!("error: {shown}: no"));
            }
        }
        let from_a_file = hide_with("at 'https://u:PASS@host', no", std::iter::empty());
        assert_eq!(from_a_file, "at 'https://***', no");
    }
}
