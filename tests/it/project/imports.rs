//! Imports point one way: down the tables of the architecture page, and never in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::read;

const EFFECTS: [&str; 5] = ["tokio::", "kube::", "std::fs", "std::env", "::now()"];

/// Each Rust file under `folder`, by its path without the extension.
fn rust_files(folder: &str) -> BTreeMap<String, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
    let entries = walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap);
    entries
        .filter_map(|entry| {
            let name = entry
                .path()
                .strip_prefix(&root)
                .unwrap()
                .to_str()?
                .strip_suffix(".rs")?;
            Some((
                name.to_owned(),
                std::fs::read_to_string(entry.path()).unwrap(),
            ))
        })
        .collect()
}

/// The paths that follow `prefix` in `code`, with `/` between their parts.
fn paths_after(prefix: &str, code: &str) -> Vec<String> {
    let is_in_path = |c: char| c.is_alphanumeric() || c == '_' || c == ':';
    let paths = code
        .split(prefix)
        .skip(1)
        .filter_map(|rest| rest.split(|c| !is_in_path(c)).next());
    paths.map(|path| path.replace("::", "/")).collect()
}

/// `core/diff` for `core/diff/jq`.
fn module_of(path: &str) -> String {
    path.split('/').take(2).collect::<Vec<_>>().join("/")
}

fn modules_in_the_manual() -> Vec<String> {
    let page = read("docs/architecture.md");
    let (core, shell) = page.split_once("## The shell").unwrap();
    let rows = |layer: &str, text: &str| -> Vec<String> {
        let names = text
            .lines()
            .filter_map(|line| line.strip_prefix("| `")?.split('`').next());
        names.map(|name| format!("{layer}/{name}")).collect()
    };
    [rows("core", core), rows("shell", shell)].concat()
}

#[test]
fn imports_point_one_way_in_the_order_that_the_manual_gives() {
    let order = modules_in_the_manual();
    let rank = |module: &str| {
        let position = order.iter().position(|known| known == module);
        position.unwrap_or_else(|| panic!("{module} is not in the manual"))
    };
    let mut modules = BTreeSet::new();
    for (path, code) in rust_files("src") {
        if !path.contains('/') || path.split('/').any(|part| part == "tests") {
            continue;
        }
        let module = module_of(&path);
        for used in paths_after("crate::", &code) {
            assert!(
                rank(&module_of(&used)) <= rank(&module),
                "{path} imports {used}"
            );
        }
        if path == module {
            let outside_tests = code.split("mod tests {").next().unwrap();
            assert!(
                !outside_tests.contains("super::"),
                "{path} must name other modules from `crate::`"
            );
        }
        for effect in EFFECTS.iter().filter(|_| path.starts_with("core/")) {
            assert!(
                !code.contains(effect),
                "{path} is in the core but uses {effect}"
            );
        }
        modules.insert(module);
    }
    assert_eq!(
        modules.len(),
        order.len(),
        "the manual names a module that does not exist"
    );
}

#[test]
fn no_two_files_of_a_module_import_each_other() {
    let files = rust_files("src");
    let imports = |file: &str, sibling: &str| {
        let name = sibling.rsplit('/').next().unwrap();
        let code = &files[file];
        let in_a_group = |line: &str| line.split([' ', '{', ',', '}']).any(|word| word == name);
        code.contains(&format!("super::{name}::"))
            || code
                .lines()
                .filter(|line| line.starts_with("use super::{"))
                .any(in_a_group)
    };
    let folder = |file: &str| file.rsplit_once('/').map(|(folder, _)| folder.to_owned());
    for left in files.keys() {
        for right in files
            .keys()
            .filter(|right| left < *right && folder(left) == folder(right))
        {
            assert!(
                !(imports(left, right) && imports(right, left)),
                "{left} and {right} import each other"
            );
        }
    }
}

#[test]
fn only_the_test_of_the_released_paths_uses_the_aliases() {
    for folder in ["tests/it", "tests/testbed", "benches", "examples"] {
        for (path, code) in rust_files(folder) {
            for used in paths_after(concat!("handsoff", "::"), &code) {
                assert!(used.starts_with("testing/"), "{folder}/{path} uses {used}");
            }
        }
    }
}
