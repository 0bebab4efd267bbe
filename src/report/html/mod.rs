//! Self-contained pages. Their data is embedded as JSON, and drawn by the scripts beside this file.

mod placement;
mod scope;

pub use placement::BundlePage;

use serde::Serialize;

/// The page of one bundle.
pub fn report_page(placement: &BundlePage) -> serde_json::Result<String> {
    let script = concat!(
        include_str!("data.js"),
        include_str!("scope.js"),
        include_str!("heat.js"),
        include_str!("stages.js"),
        include_str!("segments.js"),
        include_str!("state.js"),
        include_str!("traffic.js"),
        include_str!("mesh.js"),
        include_str!("timeline.js"),
        include_str!("details.js"),
        include_str!("flows.js"),
        include_str!("components.js"),
        include_str!("report.js"),
    );
    page(include_str!("report.html"), script, placement)
}

/// The page of a sweep, whose JSON `sweep.js` draws.
pub fn sweep_page(sweep: &impl Serialize) -> serde_json::Result<String> {
    let script = concat!(include_str!("plot.js"), include_str!("sweep.js"));
    page(include_str!("sweep.html"), script, sweep)
}

fn page(body: &str, script: &str, data: &impl Serialize) -> serde_json::Result<String> {
    let shared = concat!(
        include_str!("common.js"),
        include_str!("table.js"),
        include_str!("ticks.js"),
        include_str!("view.js"),
    );
    let script = [shared, script].concat();
    // With no `<`, nothing in the data can end its element. It goes in last, so that a name which
    // looks like a placeholder stays as it is.
    Ok(include_str!("page.html")
        .replacen("{script}", &script, 1)
        .replacen("{body}", body, 1)
        .replacen("{style}", include_str!("page.css"), 1)
        .replacen("{data}", &serde_json::to_string(data)?.replace('<', "\\u003c"), 1))
}
