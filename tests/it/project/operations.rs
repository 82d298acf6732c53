//! The manual's table of operations is generated from the built-in one.

use handsoff::testing::{built_in_operations, yaml_documents};
use serde::Deserialize;

use super::{assert_current, read};

const PAGE: &str = "docs/decisions.md";
const BEGIN: &str = "<!-- generated from src/policy/operations.yaml -->\n";
const END: &str = "<!-- end of generated table -->";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    what: String,
    #[serde(default)]
    kinds: Vec<String>,
    paths: Vec<String>,
}

fn cell(items: impl Iterator<Item = String>) -> String {
    let items: Vec<_> = items
        .map(|item| format!("`{}`", item.replace('|', "\\|")))
        .collect();
    if items.is_empty() {
        "any".into()
    } else {
        items.join(", ")
    }
}

fn short_path(path: &str) -> String {
    path.replace("/spec/template/metadata/annotations/", "template@")
        .replace("/metadata/annotations/", "@")
        .replace("~1", "/")
}

#[test]
fn the_manuals_table_of_operations_is_current() {
    let rows: Vec<Row> = yaml_documents(built_in_operations()).unwrap().remove(0);
    let mut table = String::from("| Operation | Kinds | Fields |\n|---|---|---|\n");
    for Row { what, kinds, paths } in rows {
        let fields = cell(paths.iter().map(|path| short_path(path)));
        table.extend([
            "| ",
            &what,
            " | ",
            &cell(kinds.into_iter()),
            " | ",
            &fields,
            " |\n",
        ]);
    }
    let page = read(PAGE);
    let (before, _) = page.split_once(BEGIN).unwrap();
    let (_, after) = page.split_once(END).unwrap();
    assert_current(PAGE, &[before, BEGIN, &table, END, after].concat());
}
