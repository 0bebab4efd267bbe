//! Each file of tests/stages holds flags, a small model, and the text of every stage of its compile.
//! `PIMC_BLESS=1` rewrites the text.

use crate::support::onnx::Net;
use crate::support::{Sandbox, repo};
use std::fs;

const VIEWS: [&str; 5] =
    ["network.txt", "mapping.json", "flows.txt", "kernels.txt", "schedule.txt"];
const HEADING: &str = "\n== ";

fn expected(case: &str) -> String {
    let input = case.split(HEADING).next().unwrap();
    let (flags, model) = input.split_once('\n').unwrap();
    let sandbox = Sandbox::new();
    sandbox.write("m.onnx", Net::parse(model).encode());
    sandbox
        .line(&format!("m.onnx --verify --emit network,mapping,flows,kernels,schedule {flags}"))
        .ok();
    let view = |name| format!("{HEADING}{name}\n{}", sandbox.read(&format!("m.pimc/{name}")));
    format!("{input}{}", VIEWS.map(view).concat())
}

#[test]
fn every_stage_prints_what_its_file_expects() {
    let cases: Vec<_> =
        fs::read_dir(repo("tests/stages")).unwrap().map(|e| e.unwrap().path()).collect();
    assert!(!cases.is_empty());
    for path in cases {
        let written = fs::read_to_string(&path).unwrap();
        let found = expected(&written);
        if std::env::var_os("PIMC_BLESS").is_some() {
            fs::write(&path, found).unwrap();
        } else {
            let first_change = written.lines().zip(found.lines()).find(|(a, b)| a != b);
            assert!(
                written == found,
                "{}: {first_change:?}; PIMC_BLESS=1 accepts it",
                path.display()
            );
        }
    }
}

#[test]
fn the_trace_in_the_docs_is_the_compilers() {
    let case = fs::read_to_string(repo("tests/stages/convolution.txt")).unwrap();
    let page = fs::read_to_string(repo("docs/architecture.md")).unwrap();
    let blocks: Vec<_> =
        page.split("```trace\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    assert_eq!(blocks.len(), VIEWS.len());
    for excerpt in blocks.iter().flat_map(|block| block.split("...\n")) {
        assert!(case.contains(excerpt), "docs/architecture.md is out of date:\n{excerpt}");
    }
}
