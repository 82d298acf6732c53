//! Imports point one way: down the table of the architecture page, and never in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::read;

const EFFECTS: [&str; 14] = [
    "tokio::",
    "kube::",
    "ureq::",
    "std::fs",
    "std::env",
    "std::process",
    "std::thread",
    "::now()",
    "async fn",
    "eprint",
    "output::",
    "files::read_text",
    "crate::cluster",
    "crate::runtime",
];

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

/// `fields` for `fields/pattern/jq`.
fn module_of(path: &str) -> &str {
    path.split('/').next().unwrap()
}

fn section_of_the_manual(heading: &str) -> String {
    let page = read("docs/architecture.md");
    let (_, rest) = page.split_once(&format!("## {heading}\n")).unwrap();
    rest.split("\n## ").next().unwrap().into()
}

fn modules_in_the_manual() -> Vec<String> {
    let section = section_of_the_manual("The modules");
    let names = section
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split('`').next());
    names.map(str::to_owned).collect()
}

/// The files under `src` that belong to a module and are not tests.
fn product_files() -> impl Iterator<Item = (String, String)> {
    rust_files("src").into_iter().filter(|(path, _)| {
        !["lib", "main", "fuzz"].contains(&&**path) && !path.split('/').any(|part| part == "tests")
    })
}

fn outside_tests(code: &str) -> &str {
    code.split("mod tests {").next().unwrap()
}

#[test]
fn only_the_places_that_the_manual_lists_do_io() {
    let section = section_of_the_manual("Where I/O is allowed");
    let places: BTreeSet<_> = section.split('`').skip(1).step_by(2).collect();
    let mut used = BTreeSet::new();
    for (path, code) in product_files() {
        let Some(effect) = EFFECTS
            .iter()
            .find(|effect| outside_tests(&code).contains(**effect))
        else {
            continue;
        };
        let place = places
            .iter()
            .find(|place| Path::new(&path).starts_with(place));
        used.insert(*place.unwrap_or_else(|| panic!("{path} must be pure, but uses {effect}")));
    }
    assert_eq!(used, places, "the manual lists a place that does no I/O");
}

#[test]
fn every_path_that_the_manual_names_exists() {
    let section = section_of_the_manual("Where to find a behaviour");
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for path in section
        .split('`')
        .skip(1)
        .step_by(2)
        .filter(|text| text.contains('/'))
    {
        assert!(root.join(path).exists(), "{path}");
    }
}

#[test]
fn imports_point_one_way_in_the_order_that_the_manual_gives() {
    let order = modules_in_the_manual();
    let rank = |module: &str| {
        let position = order.iter().position(|known| known == module);
        position.unwrap_or_else(|| panic!("{module} is not in the manual"))
    };
    let mut modules = BTreeSet::new();
    for (path, code) in product_files() {
        let module = module_of(&path);
        for used in paths_after("crate::", &code)
            .iter()
            .filter(|used| module_of(used) != "fuzz")
        {
            assert!(
                rank(module_of(used)) <= rank(module),
                "{path} imports {used}"
            );
        }
        assert!(
            path != module || !outside_tests(&code).contains("super::"),
            "{path} must name other modules from `crate::`"
        );
        modules.insert(module.to_owned());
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
