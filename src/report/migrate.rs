//! Bringing a stored report to the present layout. No other code knows the older one.

use super::Report;
use super::data::Tensor;

pub(super) fn upgrade(report: &mut Report) {
    report.tensors.iter_mut().for_each(put_ddr_first);
}

/// A report from pimc 0.1.0 lists a loaded tensor's DDR stop second, after the stop that it feeds.
fn put_ddr_first(tensor: &mut Tensor) {
    let [fed, ddr, ..] = &tensor.flow[..] else { return };
    if ddr.level != "DDR" || !ddr.from.is_empty() || !fed.from.contains(&1) {
        return;
    }
    tensor.flow.swap(0, 1);
    for from in tensor.flow.iter_mut().flat_map(|stop| &mut stop.from).filter(|from| **from < 2) {
        *from = 1 - *from;
    }
}
