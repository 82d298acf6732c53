//! No secret in a repository's URL is shown.

use super::without_secrets;

const PIECES: [&str; 20] = [
    "§", "§", "§", "@", "?", "#", "/", ":", "://", "@sha256:", "git", "git@", "%40", "&", "=", " ",
    "\n", "\\", "abc", "é",
];

fn random_secret(random: &mut fastrand::Rng) -> String {
    (0..random.usize(1..8))
        .map(|_| random.choice(PIECES).unwrap())
        .collect()
}

#[test]
fn no_part_of_a_password_survives() {
    let mut random = fastrand::Rng::with_seed(4);
    let mut named = 0;
    for _ in 0..20_000 {
        let scheme = random
            .choice(["https://", "git+ssh://", "oci://", ""])
            .unwrap();
        let user = random.choice(["u", "git", "", "me@example.com"]).unwrap();
        let place = random
            .choice(["host", "host/x", "host:22/x", "host/x@sha256:0f"])
            .unwrap();
        let password = random_secret(&mut random);
        // A scheme named like the user cannot be told from one.
        if scheme.is_empty() && password.starts_with("//") {
            continue;
        }
        let url = format!("{scheme}{user}:{password}@{place}");
        let shown = without_secrets(&url);
        if shown == format!("{scheme}{place}") {
            named += 1;
        } else {
            assert_eq!(shown, format!("{scheme}…"), "{url}");
            assert!(password.contains(['?', '#']), "{url}");
        }
    }
    assert!(named > 10_000, "{named}");
}

#[test]
fn no_part_of_a_query_survives() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..20_000 {
        let credentials = match random.u8(..3) {
            0 => String::new(),
            1 => "§@".into(),
            _ => format!("u:{}@", random_secret(&mut random)),
        };
        let url = format!(
            "https://{credentials}host/x?token={}§",
            random_secret(&mut random)
        );
        let shown = without_secrets(&url);
        assert!(
            ["https://host/x", "https://…"].contains(&&*shown),
            "{url} gave {shown}"
        );
    }
}

#[test]
fn characters_that_split_a_url_do_not_split_a_secret() {
    for (url, shown) in [
        ("https://u:a@PASS?b@host/x", "https://…"),
        ("https://u:a@sha256:PASS@host/x", "https://host/x"),
        ("u:PASS://b@host/x", "host/x"),
        ("https://TOKEN#b@host/x", "https://…"),
    ] {
        assert_eq!(without_secrets(url), shown);
    }
}
