//! What CI systems read.

use super::{shell, workspace};
use crate::support::repo;
use quick_xml::events::Event;

/// Each element's name and attributes, as in `testcase name=m.onnx `.
fn elements(xml: &str) -> Vec<String> {
    let mut reader = quick_xml::Reader::from_str(xml);
    let mut found = Vec::new();
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) | Event::Empty(tag) => found.push(tag.replace('"', "") + " "),
            Event::Eof => return found,
            _ => {}
        }
    }
}

#[test]
#[cfg(unix)]
fn junit_counts_errors_apart_and_has_all_that_the_schemas_require() {
    let sandbox = workspace();
    sandbox.write("broken.onnx", "<html>");
    let check = "TMPDIR=absent $0 check m.onnx broken.onnx --verify --junit junit.xml";
    shell(&sandbox, check).fails(1, "2 of 2");
    let required = [
        "testsuites",
        "testsuite name= package= id= hostname= timestamp=20 time= tests=2 failures=1 errors=1",
        "properties",
        "testcase name=m.onnx classname= time=",
        "error type=",
        "testcase name=broken.onnx classname= time=",
        "failure type=",
        "system-out",
        "system-err",
    ];
    let found = elements(&sandbox.read("junit.xml"));
    assert_eq!(found.len(), required.len(), "{found:?}");
    for (element, required) in found.iter().zip(required) {
        let mut words = required.split(' ');
        assert_eq!(element.split(' ').next(), words.next());
        assert!(words.all(|word| element.contains(&format!(" {word}"))), "{element}");
    }
}

/// A pull request from a fork gets no variables or secrets, and `actions/cache` alone saves
/// nothing once a step has failed.
#[test]
fn the_documented_workflow_needs_no_settings_and_saves_its_cache_before_the_check() {
    let page = std::fs::read_to_string(repo("docs/ci.md")).unwrap();
    let workflow = page.split("```yaml").nth(1).unwrap().split("```").next().unwrap();
    assert!(!workflow.contains("vars.") && !workflow.contains("secrets."));
    assert!(workflow.find("actions/cache/save").unwrap() < workflow.find("pimc check").unwrap());
}
