//! The report's account of the experts that were not chosen.

use crate::frontend::Model;
use crate::report::Report;
use crate::report::data::Layer;
use crate::report::experts::Experts;

/// `report` has its layers' energies. `None` for a model without experts.
pub fn experts(model: &Model, report: &Report) -> Option<Experts> {
    let experts = model.experts.as_ref()?;
    let unchosen_pj = |layer: &Layer| {
        let share = layer.onnx_nodes.iter().find_map(|name| experts.unchosen_shares.get(name))?;
        Some(share * layer.energy_pj?)
    };
    Some(Experts {
        routers: experts.routers,
        count: experts.count,
        chosen_per_token: experts.chosen,
        unchosen_share: experts.unchosen_multiply_adds / report.multiply_adds.total() as f64,
        unchosen_energy_pj: report.layers.iter().filter_map(unchosen_pj).sum(),
    })
}
