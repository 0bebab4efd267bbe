//! The notice for a mapping file that leaves most crossbars idle.

use super::mapper::Mapper;
use super::space::Space;
use crate::options::Options;
use crate::spatial::policy::{Offer, Strategy};
use crate::spatial::spec::LayerPins;
use crate::spatial::{Candidates, Mapping};
use pimc_base::Result;

/// The pins are to blame only if the policy alone would use far more.
pub fn notice(mapper: &Mapper, options: &Options, mapping: &Mapping) -> Result<Option<String>> {
    let Mapper { candidates, policy, target, .. } = mapper;
    let used = mapping.crossbars(candidates.network, target)?;
    let all = target.crossbars();
    if policy.profile().offer != Offer::Search || !candidates.has_pins() || 2 * used >= all {
        return Ok(None);
    }
    let could = match crossbars_without_pins(mapper, options) {
        // Pins may be all that lets the model fit.
        Err(error) if error.does_not_fit() => return Ok(None),
        outcome => outcome?,
    };
    if 2 * used >= could {
        return Ok(None);
    }
    Ok(Some(format!(
        "with this mapping, {} of the chip's {all} crossbars are idle; without it, {could} would be at work",
        all - used
    )))
}

fn crossbars_without_pins(pinned: &Mapper, options: &Options) -> Result<usize> {
    let Candidates { network, core, .. } = pinned.candidates;
    // The pins may have put another policy in the place of the one that was asked for.
    let options = &Options { policy: Some(pinned.policy.clone()), ..options.clone() };
    let free = Mapper::new(network, core, pinned.target.chip(), options, &LayerPins::default())?;
    let mapping = free.map(&Strategy::plain(Space::new(&free).likely_cores()))?;
    mapping.map_or(Ok(0), |mapping| mapping.crossbars(network, &free.target))
}
