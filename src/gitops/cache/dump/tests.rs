use super::*;

const SECRET: &str =
    "apiVersion: v1\nkind: Secret\nmetadata:\n  name: a\n  namespace: shop\ndata:\n  key: CANARY\n";

fn names(text: &str) -> Result<String, String> {
    let mut dump = Dump::new(Settings::default());
    dump.add(text).map_err(|error| error.to_string())?;
    Ok(dump
        .objects()
        .map(|(object, _)| object.to_string())
        .collect())
}

#[test]
fn a_dump_reads_the_same_however_it_was_saved() {
    let object = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a", "namespace": "shop"}});
    for text in [
        SECRET.to_owned(),
        format!("\u{feff}# note\n---\n{SECRET}---\n---\n").replace('\n', "\r\n"),
        format!("\u{feff}{object:#}\n{object}"),
        format!("[{object}]"),
        format!("kind: List\nitems:\n- {object}\n"),
        json!({"apiVersion": "v1", "kind": "SecretList", "items": [{"metadata": object["metadata"]}]}).to_string(),
        "{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: shop}}".to_owned(),
        "---\n{\n  apiVersion: \"v1\",\n  kind: \"Secret\",\n  metadata: {name: \"a\", namespace: \"shop\",},\n}\n"
            .to_owned(),
    ] {
        let text = crate::text::files::text_of(text.as_bytes()).unwrap();
assert_eq!(names(&text).as_deref(), Ok("Secret shop/a"), "{text}");
    }
}

#[test]
fn a_bad_dump_names_the_cause() {
    for (text, cause) in [
        (format!("{SECRET}{SECRET}"), "line 8: a key stands twice"),
        (SECRET.replace("CANARY", "[CANARY"), "a syntax error"),
        (
            format!("{SECRET}---\nkey: CANARY\n"),
            "document 2 holds something that is not a Kubernetes object: it needs kind",
        ),
        (SECRET.replace("name: a", "x: y"), "it needs metadata.name"),
        (r#"{"kind": "CANARY"#.into(), "not valid JSON at line 1"),
        (format!("a: {}", "[".repeat(5000)), "not valid YAML"),
    ] {
        let error = names(&text).unwrap_err();
        assert!(
            error.contains(cause) && !error.contains("CANARY"),
            "{error}"
        );
    }
}

#[test]
fn a_damaged_dump_never_panics_or_echoes_a_value() {
    let mut random = fastrand::Rng::with_seed(5);
    let mut refused = 0;
    for _ in 0..3000 {
        let mut text = SECRET.to_owned();
        for _ in 0..random.u8(1..4) {
            let piece = random
                .choice([
                    "\n", ": ", "- ", "*", "&", "!!int ", "!x ", "\"", "{", "[", "\t", "---\n",
                    "<<: ", "|", "\0",
                ])
                .unwrap();
            text.insert_str(random.usize(..=text.len()), piece);
        }
        if let Err(error) = names(&text) {
            assert!(!error.contains("CANARY"), "{error}");
            refused += 1;
        }
    }
    assert!(refused > 500, "the damage is too mild to test anything");
}

#[test]
fn every_key_is_plain_text_and_anchors_are_followed() {
    let key = "$serde_json::private::RawValue";
    let metadata = json!({"name": "a", "labels": {key: "["}, "annotations": {key: "["}});
    for text in [
        json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}).to_string(),
        format!(
            "apiVersion: v1\nkind: Node\nmetadata:\n  name: a\n  labels: &l\n    {key}: '['\n  annotations:\n    <<: *l\n"
        ),
    ] {
        let mut dump = Dump::new(Settings::default());
        dump.add(&text).unwrap();
        let (_, kept) = dump.objects().next().unwrap();
        assert_eq!(kept.to_value().as_ref(), Some(&metadata), "{text}");
    }
}
