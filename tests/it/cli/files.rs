//! Files that could be misread give the right result, or a message that names the cause.

use crate::testbed::sandbox::{Sandbox, run};

/// Each row is `EXIT STATUS | TEXT | SCRIPT`. `$V1` is the folder with a signed stream and its key.
const ROWS: &str = r#"
1 | an empty list could mean | check 'rules: [{namespaces: [], mode: "off"}]'
1 | an empty list could mean | check 'rules: [{kinds: , mode: "off"}]'
1 | an empty list could mean | check 'rules: [{managers: [], mode: "off"}]'
1 | an empty list could mean | check 'ignore: [{kinds: [], paths: [/spec]}]'
1 | an empty list could mean | check 'unlock: {approval: {namespaces: []}}'
1 | a key without a value | check 'unlock: {approval: }'
1 | a key without a value | check 'rules: [{namespaceSelector: , mode: "off"}]'
0 | warn | check 'unlock: {approval: {}}'
0 | warn | check 'audit: {persistence: {enabled: false}}'
1 | valeus | check 'audit: {valeus: all}'
0 | b.jsonl.zst was not read | mkdir logs && cp $V1/stream.jsonl logs/a.jsonl && echo x > logs/b.jsonl.zst && handsoff audit log logs
0 | c.log holds no audit record | iconv -t UTF-16LE $V1/stream.jsonl > logs/c.log && handsoff audit log logs
0 | the records begin at | handsoff audit log $V1/stream.jsonl --since 2020-01-01
0 | the records begin at | handsoff audit changes $V1/stream.jsonl --since 2020-01-01
0 | signatures checked | handsoff audit keygen --out other && { printf %s "$(cat other.pub)"; cat $V1/*.pub; } > both && verify $V1/stream.jsonl both
0 | signatures checked | { cat other.pub; printf '\xef\xbb\xbf'; cat $V1/*.pub; } > both && verify $V1/stream.jsonl both
0 | signatures checked | sed -E 's/^(.*)"time":"([^"]*)Z",(.*)$/{"timestamp":"\2000000Z","jsonPayload":\1\3}/' $V1/stream.jsonl > gke && grep -q jsonPayload gke && verify gke both
1 | Not proven | grep -v '"signature"' $V1/stream.jsonl | grep -v sidecar > bare; handsoff audit verify bare --key both
2 | anybody who reaches | handsoff serve
"#;

#[test]
fn no_file_is_misread() {
    let sandbox = Sandbox::new();
    let functions = format!(
        r#"V1={}/tests/fixtures/audit-v1; check() {{ echo "$1" > p.yaml; handsoff policy check p.yaml; }}
        verify() {{ handsoff audit verify $1 --key $2 --allow-unsigned; }}"#,
        env!("CARGO_MANIFEST_DIR")
    );
    for row in ROWS.trim().lines() {
        let [code, text, script] = row.splitn(3, " | ").collect::<Vec<_>>()[..] else {
            panic!("{row}");
        };
        let output = run(&mut sandbox.shell(&format!("{functions}; {script}")), "");
        let said = output.stdout + &output.stderr;
        assert!(
            output.code.to_string() == code && said.contains(text),
            "{row}\nexit {}: {said}",
            output.code
        );
    }
}
