use serde_json::{Value, json};

use super::chain::Head;
use super::*;
use crate::decision::tests::Scene;
use crate::k8s::json::hash::sha256;

fn record(values: &str, kind: &str, old: &Value, change: &Value) -> (DecisionRecord, String) {
    let (group, kind) = kind.split_once('/').unwrap();
    let mut scene = Scene::new(group, kind, old, change);
    scene.policy = match values {
        "none" => "audit: {values: none}",
        "all" | "sealed" => "audit: {values: all}",
        _ => "{}",
    };
    scene.ring = (values == "sealed").then(|| ring(&[1]));
    let heard = scene.hear().unwrap();
    (heard.record, heard.denial)
}

fn line(record: DecisionRecord) -> Vec<u8> {
    let head = Head {
        stream: "s".repeat(36),
        seq: u64::MAX - 1,
        hash: "0".repeat(64),
    };
    head.next(
        "i".repeat(36),
        Timestamp::UNIX_EPOCH,
        &"\0".repeat(999),
        Body::Decision(Box::new(record)),
    )
    .finish()
    .0
}

#[test]
fn each_setting_keeps_what_it_says() {
    let container = json!({"image": "web:2", "command": "run", "port": 80, "tty": true, "resources": {"limits": {"cpu": "500m", "x": "text"}}});
    let kept = |values| {
        record(
            values,
            "apps/Deployment",
            &json!({"spec": {}}),
            &json!({"spec": {"main": container}}),
        )
        .0
        .changes
        .remove(0)
    };
    let safe = json!({"image": "web:2", "command": "***", "port": 80, "tty": true, "resources": {"limits": {"cpu": "500m", "x": "***"}}});
    for (values, new, masked) in [
        ("none", None, true),
        ("safe", Some(safe), true),
        ("all", Some(container.clone()), false),
    ] {
        let change = kept(values);
        assert_eq!(
            (change.op, &*change.path, change.new, change.masked),
            (Op::Add, "/spec/main", new, masked)
        );
    }
}

#[test]
fn a_record_has_the_forecast_and_the_version_before_the_write() {
    let recorded = |scene: Scene| json!(scene.under("mode: audit").hear().unwrap().record);
    let version = |number| json!({"metadata": {"resourceVersion": number}});
    let versions = json!({"oldObject": version("41"), "object": version("7")});
    let record = recorded(Scene::scaled().asked(&versions));
    assert_eq!(record["object"]["resourceVersion"], "41");
    assert_eq!(
        record["forecast"],
        json!({"fate": "undone", "when": "self-heal"})
    );

    let release = |spec| recorded(Scene::scaled().in_helm_release(&spec))["forecast"].take();
    assert_eq!(
        release(json!({"interval": "5m", "driftDetection": {"mode": "enabled"}})),
        json!({"fate": "undone", "when": "next-reconcile", "interval": "5m"})
    );
    assert_eq!(release(json!({"suspend": true})), json!({"fate": "waits"}));
}

#[test]
fn secrets_and_embedded_values_leave_only_paths_under_any_setting() {
    let hidden = json!({"password": "CANARY", "pin": 424_242, "users": [{"name": "CANARY"}]});
    let manifest = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {}, "data": hidden});
    for (kind, pointer, value) in [
        ("/Secret", "/data", &hidden),
        ("/Secret", "/metadata/annotations/note", &json!("CANARY")),
        ("/Secret", "/metadata/finalizers", &json!(["CANARY"])),
        ("/ConfigMap", "/data/values.yaml", &json!("CANARY")),
        (
            "apps/Deployment",
            "/spec/template/metadata/annotations/kubectl.kubernetes.io~1last-applied-configuration",
            &json!("CANARY"),
        ),
        (
            "helm.toolkit.fluxcd.io/HelmRelease",
            "/spec/values",
            &hidden,
        ),
        (
            "kustomize.toolkit.fluxcd.io/Kustomization",
            "/spec/postBuild/substitute",
            &hidden,
        ),
        (
            "argoproj.io/Application",
            "/spec/source/helm/valuesObject",
            &hidden,
        ),
        (
            "argoproj.io/Application",
            "/operation/sync/manifests",
            &json!(["CANARY"]),
        ),
        ("example.com/Bundle", "/spec/objects", &json!([manifest])),
    ] {
        // Once with the value appearing deep inside a new map, and once with everything above it in place.
        for filler in [None, Some(json!({"other": 1}))] {
            let (mut old, mut change) = (json!({}), json!({}));
            let pointer = json_patch::jsonptr::Pointer::parse(pointer).unwrap();
            pointer.assign(&mut change, value.clone()).unwrap();
            if let Some(filler) = filler {
                pointer.assign(&mut old, filler).unwrap();
            }
            for values in ["safe", "all", "sealed"] {
                let (mut record, denial) = record(values, kind, &old, &change);
                assert_eq!(ring(&[1]).unseal(&mut record), 0);
                let said = format!("{}{denial}", json!(record));
                assert!(
                    !record.changes.is_empty()
                        && !said.contains("CANARY")
                        && !said.contains("424242"),
                    "{said}"
                );
            }
        }
    }
}

#[test]
fn a_manifest_or_a_credential_in_any_text_is_never_kept() {
    let base64 = |text: &str| base64::Engine::encode(&base64::prelude::BASE64_STANDARD, text);
    let secret = json!({"kind": "Secret", "stringData": {"a": "CANARY"}});
    let yaml = "apiVersion: v1\r\nkind:   'Secret'\r\nstringData: {a: CANARY}\r\n";
    let kept = |values, kind, change: &Value| {
        let old = json!({"data": {"other": "x"}, "spec": {"other": "x"}});
        let (mut record, denial) = record(values, kind, &old, change);
        assert_eq!(
            (ring(&[1]).unseal(&mut record), record.changes.len()),
            (0, 1)
        );
        format!("{}{denial}", json!(record))
    };
    let hidden = [
        json!(yaml),
        json!(secret.to_string()),
        json!(json!({"inner": secret.to_string()}).to_string()),
        json!(base64(yaml)),
        json!(base64(&base64(yaml))),
        json!("H4sIAAAAAAAACANARY=="),
        json!("apiVersion: v1\nkind: Config\nusers: [{user: {token: CANARY}}]"),
        json!("-----BEGIN EC PRIVATE KEY-----\nCANARY"),
        json!("url = postgres://app:CANARY@db/shop"),
        json!("https://u:CANARY/x@host/x"),
        json!("https://CANARY@host/x"),
        secret,
    ];
    let harmless = [
        json!("ssh://git@host/x"),
        json!("oci://host:5000/web@sha256:00"),
        json!("one of a kind"),
        json!(base64("nothing to hide here")),
        json!({"kind": "Secret", "name": "tls"}),
    ];
    for (value, is_kept) in hidden
        .iter()
        .map(|it| (it, false))
        .chain(harmless.iter().map(|it| (it, true)))
    {
        for (kind, change) in [
            ("/ConfigMap", json!({"data": {"a": value}})),
            ("example.com/Thing", json!({"data": {"a": value}})),
            ("example.com/Thing", json!({"spec": {"a": [{"b": value}]}})),
            ("apps/Deployment", json!({"spec": {"args": [value]}})),
            (
                "/Service",
                json!({"metadata": {"annotations": {"a": value}}}),
            ),
        ] {
            for values in ["all", "sealed"] {
                let said = kept(values, kind, &change);
                assert_eq!(said.contains(&value.to_string()), is_kept, "{said}");
                assert!(!said.contains("CANARY"), "{said}");
            }
        }
    }
}

#[test]
fn a_record_stays_under_16_kib_whatever_it_is_about() {
    let many: Value = (0..3000)
        .map(|key| {
            (
                format!("{key}{}", "\u{1}".repeat(300)),
                json!("v".repeat(5000)),
            )
        })
        .collect();
    let mut scene = Scene::new(
        "",
        "ConfigMap",
        &json!({"data": {}}),
        &json!({"data": many}),
    );
    scene.policy = "audit: {values: all}";
    scene.request["userInfo"] =
        json!({"username": "\u{1}".repeat(9000), "groups": vec!["\"".repeat(9000); 500]});
    let long = "\u{1}".repeat(9000);
    let source = json!({"repoURL": long, "path": long, "targetRevision": long, "helm": {"valueFiles": [long]}});
    let record = scene
        .manager(&json!({"spec": {"source": source}}))
        .hear()
        .unwrap()
        .record;
    assert!(record.changes_cut && !record.changes.is_empty());
    assert!(line(record).len() <= MAX_LINE_BYTES);
}

#[test]
fn the_hash_covers_canonical_json_and_the_line_reads_back() {
    let (bytes, head) = Head::begin("s".into())
        .next(
            "i".into(),
            Timestamp::UNIX_EPOCH,
            "",
            Body::Stop(Checkpoint::default()),
        )
        .finish();
    let canonical = r#"{"id":"i","schema":"handsoff.dev/audit/v1","seq":1,"stream":"s","time":"1970-01-01T00:00:00.000Z","type":"stop"}"#;
    assert_eq!(
        serde_json::from_slice::<Record>(&bytes).unwrap().hash,
        sha256(canonical.as_bytes())
    );
    assert_eq!(head.hash, sha256(canonical.as_bytes()));

    let mut random = fastrand::Rng::with_seed(13);
    for _ in 0..300 {
        let odd = json!({"\u{1f600}": 1e21, "\u{fb33}": 0.000_001, "big": u64::MAX, "half": random.f64(), "x": crate::k8s::json::tests::random_value(&mut random, 3)});
        let written = record(
            "all",
            "example.com/Thing",
            &json!({}),
            &json!({"spec": odd}),
        )
        .0;
        let mut read: Value = serde_json::from_slice(&line(written.clone())).unwrap();
        assert_eq!(
            serde_json::from_value::<Record>(read.clone()).unwrap().body,
            Body::Decision(Box::new(written))
        );
        let hash = read.as_object_mut().unwrap().remove("hash").unwrap();
        assert_eq!(
            hash,
            sha256(&serde_json_canonicalizer::to_vec(&read).unwrap())
        );
        let edges = json!([odd, -0.0, 1.0, i64::MIN, 1 << 30, "\u{7f}\u{1f}\u{2028}/", {"a\n": null, "a\"": 1, "a#": 2}]);
        assert_eq!(
            crate::k8s::json::hash::canonical(&edges),
            serde_json_canonicalizer::to_vec(&edges).unwrap()
        );
    }
}

/// Each key is one byte, repeated.
fn ring(keys: &[u8]) -> seal::KeyRing {
    let lines = keys
        .iter()
        .map(|&byte| base64::Engine::encode(&base64::prelude::BASE64_STANDARD, [byte; 32]));
    let saved = format!(
        "\u{feff}# keys\r\n{} # last\r\n",
        lines.collect::<Vec<_>>().join("\r\n")
    );
    seal::KeyRing::parse(&crate::text::files::text_of(saved.as_bytes()).unwrap()).unwrap()
}

#[test]
fn sealed_values_open_with_any_key_of_the_ring_and_no_other() {
    let mut sealed = record(
        "sealed",
        "/ConfigMap",
        &json!({"data": {"a": "CANARY-old"}}),
        &json!({"data": {"a": "CANARY-new"}}),
    )
    .0;
    assert!(!json!(sealed).to_string().contains("CANARY"));
    assert_eq!(
        (
            ring(&[2]).unseal(&mut sealed),
            ring(&[2, 1]).unseal(&mut sealed)
        ),
        (1, 0)
    );
    let ChangeRecord {
        old, new, masked, ..
    } = sealed.changes.remove(0);
    assert_eq!(
        (old, new, masked),
        (Some(json!("CANARY-old")), Some(json!("CANARY-new")), false)
    );
    for (text, error) in [
        ("# none", seal::RingError::Empty),
        ("\nc2hvcnQ=", seal::RingError::BadKey(2)),
    ] {
        assert_eq!(seal::KeyRing::parse(text).err(), Some(error));
    }
}
