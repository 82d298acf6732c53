//! Generated files and documented structure stay equal to the code.

use std::path::Path;

pub fn read(path: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap_or_default()
}

/// With `UPDATE=1`, writes the file instead.
#[track_caller]
pub fn assert_generated(path: &str, content: &impl serde::Serialize) {
    let content = serde_json::to_string_pretty(content).unwrap() + "\n";
    if std::env::var_os("UPDATE").is_some() {
        std::fs::write(Path::new(env!("CARGO_MANIFEST_DIR")).join(path), &content).unwrap();
    }
    assert!(read(path) == content, "{path} is stale; run `UPDATE=1 cargo test project`");
}

#[test]
fn the_policy_schema_is_current() {
    assert_generated("docs/schemas/policy.json", &handsoff::policy::Policy::json_schema());
}

#[test]
fn every_policy_in_the_manual_is_valid() {
    let pages = ["docs/policy.md", "docs/rollout.md"].map(read).concat();
    let policies: Vec<_> = pages.split("```yaml\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    assert!(policies.len() > 2);
    for policy in policies {
        assert_eq!(handsoff::policy::Policy::parse(policy).err(), None, "{policy}");
    }
}

#[test]
fn imports_point_one_way_in_the_order_that_the_manual_gives() {
    let page = read("docs/architecture.md");
    let order: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("| `")?.split('`').next()).collect();
    let first_of_shell = order.iter().position(|module| *module == "sync").unwrap();
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut modules = std::collections::BTreeSet::new();
    for file in walkdir::WalkDir::new(&source).into_iter().flatten().filter(|entry| entry.path().is_file()) {
        let path = file.path().strip_prefix(&source).unwrap().display().to_string();
        let module = path.split(['/', '.']).next().unwrap().to_owned();
        if ["lib", "main"].contains(&&*module) || path.ends_with("tests.rs") {
            continue;
        }
        let rank = |module: &str| {
            order.iter().position(|known| *known == module).unwrap_or_else(|| panic!("{module} is not in the manual"))
        };
        let code = std::fs::read_to_string(file.path()).unwrap();
        for used in code
            .split("crate::")
            .skip(1)
            .filter_map(|rest| rest.split(|c: char| !c.is_alphanumeric() && c != '_').next())
        {
            assert!(rank(used) <= rank(&module), "{path} imports {used}");
        }
        for effect in ["tokio::", "kube::", "std::fs", "std::env", "::now()"] {
            assert!(
                rank(&module) >= first_of_shell || !code.contains(effect),
                "{path} is in the core but uses {effect}"
            );
        }
        modules.insert(module);
    }
    assert_eq!(modules.len(), order.len(), "the manual names a module that does not exist");
}
