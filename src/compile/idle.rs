//! The notice for a mapping file that leaves most crossbars idle.

use super::space::Space;
use crate::options::{Options, Replication};
use crate::spatial::{Candidates, Mapping, Planner, Strategy};
use pimc_base::Result;
use pimc_target::Target;

/// The pins are to blame only if the policy alone would use far more.
pub fn notice(
    candidates: &Candidates,
    target: &Target,
    policy: Replication,
    mapping: &Mapping,
) -> Result<Option<String>> {
    let network = candidates.network;
    let used = mapping.crossbars(network, target.plain_core().cells())?;
    let all = target.crossbars();
    if policy != Replication::Balanced || !candidates.has_pins() || 2 * used >= all {
        return Ok(None);
    }
    let options = Options { mapping: None, ..candidates.options.clone() };
    // Pins may be all that lets the model fit.
    let Some(free) = Candidates::new(network, candidates.core, &options)
        .ok()
        .filter(|free| free.fewest_cores() <= target.core_count())
    else {
        return Ok(None);
    };
    let cores = Space::new(&free, target, policy).likely_cores();
    let unpinned = Planner::new(&free, target, policy, cores).map(&Strategy::plain(cores))?;
    let could = unpinned
        .map_or(Ok(0), |mapping| mapping.crossbars(network, target.plain_core().cells()))?;
    Ok((2 * used < could).then(|| {
        format!("with this mapping, {} of the chip's {all} crossbars are idle; without it, {could} would be at work", all - used)
    }))
}
