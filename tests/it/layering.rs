//! The folders of `src/` import one another in one direction, as docs/architecture.md lists them.

use crate::support::repo;
use std::fs;
use std::path::Path;

/// The folders in the order of the page's table.
fn layers() -> Vec<String> {
    let page = fs::read_to_string(repo("docs/architecture.md")).unwrap();
    let table = page.split("| Folder | Its job |").nth(1).unwrap().split("\n\n").next().unwrap();
    let names = table.lines().filter_map(|row| row.strip_prefix("| `")?.split_once("/`"));
    names.map(|(name, _)| name.to_owned()).collect()
}

/// The first name of each path in the code that starts at the crate's root. `depth` is the number
/// of `super`s that lead there.
fn imports(code: &str, depth: usize) -> Vec<String> {
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let code = String::from_iter(lines).replace(&"super::".repeat(depth), "crate::");
    let name = |rest: &str| rest.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    let paths = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').map(str::trim).collect(),
        None => vec![rest],
    });
    paths.map(name).collect()
}

#[test]
fn imports_are_found_in_all_their_forms() {
    let code =
        "/// [`crate::a`]\nuse crate::{b, c::D};\nuse super::super::e;\nlet x = crate::f::g();";
    assert_eq!(imports(code, 2), ["b", "c", "e", "f"]);
}

#[test]
fn the_page_lists_every_folder_and_no_file_lies_loose() {
    let entries = fs::read_dir(repo("src")).unwrap();
    let mut found =
        Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    let mut listed = [layers(), vec!["lib.rs".into(), "main.rs".into()]].concat();
    found.sort();
    listed.sort();
    assert_eq!(found, listed);
}

#[test]
fn a_folder_imports_only_those_above_it_and_an_interface_only_what_is_public() {
    let layers = layers();
    let interfaces = layers.iter().position(|layer| layer == "commands").unwrap();
    let exports = fs::read_to_string(repo("src/lib.rs")).unwrap();
    for (place, layer) in layers.iter().enumerate() {
        for entry in walkdir::WalkDir::new(Path::new(&repo("src")).join(layer)) {
            let entry = entry.unwrap();
            if entry.path().extension().is_none_or(|extension| extension != "rs") {
                continue;
            }
            let depth = entry.depth() + usize::from(entry.file_name() != "mod.rs");
            let code = fs::read_to_string(entry.path()).unwrap();
            // A test module in a file lies one level deeper.
            let (code, tests) = code.split_once("mod tests {").unwrap_or((&code, ""));
            for name in [imports(code, depth), imports(tests, depth + 1)].concat() {
                let is_allowed = if place < interfaces {
                    layers[..=place].contains(&name)
                } else {
                    // `compile` is a function too. Its module is reached only by a longer path.
                    let is_private = exports.contains(&format!("\nmod {name};"));
                    let is_reached = is_private && code.contains(&format!("crate::{name}::"));
                    !is_reached && !layers[place + 1..].contains(&name)
                };
                assert!(is_allowed, "{} imports crate::{name}", entry.path().display());
            }
        }
    }
}
