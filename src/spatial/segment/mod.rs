//! Cutting a model that is larger than the chip into segments, each of which is then mapped alone.
//!
//! - `fused` sees the graph as a list of *ops*: nodes with the work that is fused into them. A segment
//!   is a run of consecutive ops.
//! - `split` first cuts any layer that is itself larger than the chip into pieces.
//! - `spread` does the same to a layer that would hold up a pipeline of chips.
//! - `prices` estimates each segment that could be made, and `cuts` chooses among them.
//! - `pinned` takes the cuts from a mapping file instead, and `stages` finds some to pin.
//! - `extract` makes a segment a graph of its own, with a port for each tensor that crosses a cut.
//! - `bound` has the lower bounds that hold wherever the cuts fall.

mod bound;
mod cuts;
mod extract;
mod fused;
mod pinned;
mod prices;
mod split;
mod spread;
mod stages;

pub use bound::lower_bounds;
pub use fused::FusedGraph;
pub use pinned::layer_pins;
pub use split::is_piece_of;
pub use stages::Stager;

use super::policy::{Problem, Replication};
use super::spec::{LayerPins, MappingSpec};
use super::{Candidates, Lever, Settings};
use crate::graph::Graph;
use fused::indices;
use pimc_base::error::Resource;
use pimc_base::limits::{MAX_CORES, MAX_SEGMENTS};
use pimc_base::text::counted;
use pimc_base::{Error, Result};
use pimc_target::{Chip, CoreId, Target};
use prices::CutPrices;
use std::ops::Range;

/// A model that is ready to be cut, and the cuts that are worth compiling.
pub struct Segmentation {
    /// With its large layers in pieces.
    pub fused: FusedGraph,
    /// Each chip is one of these.
    pub target: Target,
    /// Those that the estimator prefers, and then the greedy ones if they differ.
    pub candidates: Vec<Cuts>,
}

/// Segments in the order in which they run. Their chips count up from 0.
pub type Cuts = Vec<Segment>;

/// Consecutive ops that are on the crossbars of one chip at the same time.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Segment {
    pub ops: Range<usize>,
    pub chip: usize,
}

impl Segmentation {
    /// A chip with no core count gets the fewest cores on which nothing is reprogrammed.
    pub fn new(
        graph: &Graph,
        chip: &Chip,
        weight_bits: u32,
        settings: &Settings,
        spec: &MappingSpec,
    ) -> Result<Self> {
        let core = &chip.plain_core(weight_bits)?;
        let fused = split::until_all_fit(graph, core, chip.cores(), settings)?;
        let named =
            spec.segments.iter().flat_map(|pin| pin.layers.names().chain([pin.from.name()]));
        let mut fused = split::into_named_halves(fused, &Vec::from_iter(named), core);
        // Pins name whole layers, which must then stay so.
        if let Some(cores) = chip.cores()
            && spec.layers.is_empty()
            && !spec.has_cuts()
        {
            fused = spread::slow_layers(fused, &chip.resolve(weight_bits, cores)?, settings)?;
        }
        let candidates = Candidates::unpacked(&fused.network, core, settings, &spec.layers)?;
        let fit = Fit { fused: &fused, candidates: &candidates };
        let pinned = pinned::cuts(spec, &fused, settings.chips)?;
        let cores =
            chip.cores().unwrap_or_else(|| fit.fewest_cores(pinned.as_ref(), settings.chips));
        let target = chip.resolve(weight_bits, cores)?;
        let candidates = match pinned {
            Some(cuts) => vec![cuts],
            None => cuts_to_try(&fit, &target, settings)?,
        };
        candidates.iter().try_for_each(|cuts| require_runnable(cuts, chip))?;
        Ok(Self { fused, target, candidates })
    }

    /// What `attempt` gives for the cuts with the lowest score, or the last refusal if none fit.
    pub fn best<'a, T>(
        &'a self,
        score: impl Fn(&T) -> f64,
        mut attempt: impl FnMut(&'a [Segment]) -> Result<T>,
    ) -> Result<T> {
        let mut best = Err(Error::Internal("no cuts were proposed".into()));
        for cuts in &self.candidates {
            match attempt(cuts) {
                Ok(new) if best.as_ref().is_ok_and(|best| score(best) <= score(&new)) => {}
                Ok(new) => best = Ok(new),
                Err(refusal) if refusal.does_not_fit() => best = best.or(Err(refusal)),
                Err(error) => return Err(error),
            }
        }
        best
    }
}

/// Whether the weights are too many for the target, whatever is pinned.
pub fn is_too_large(graph: &Graph, target: &Target, settings: &Settings) -> Result<bool> {
    let core = target.plain_core();
    let fused = FusedGraph::new(graph.clone(), core);
    let candidates = Candidates::unpacked(&fused.network, core, settings, &LayerPins::default())?;
    Ok(!Fit { fused: &fused, candidates: &candidates }.holds(0..fused.len(), target.core_count()))
}

/// How many segments take turns on a chip.
pub fn turns_on(cuts: &[Segment], chip: usize) -> usize {
    cuts.iter().filter(|segment| segment.chip == chip).count()
}

/// How many chips they take. A whole model takes one.
pub fn chips(cuts: &[Segment]) -> usize {
    cuts.last().map_or(1, |last| last.chip + 1)
}

/// Whether some chip has more than one segment.
pub fn reprograms(cuts: &[Segment]) -> bool {
    cuts.windows(2).any(|pair| pair[0].chip == pair[1].chip)
}

/// The greedy cuts, and those that the estimator prefers if it is asked and finds any.
struct Proposals {
    greedy: Cuts,
    chosen: Option<(Cuts, CutPrices)>,
}

fn cuts_to_try(fit: &Fit, target: &Target, settings: &Settings) -> Result<Vec<Cuts>> {
    let Proposals { greedy, chosen } = propose(fit, target, settings)?;
    let other = chosen.map(|(cuts, _)| cuts).filter(|cuts| *cuts != greedy);
    Ok(other.into_iter().chain([greedy]).collect())
}

fn propose(fit: &Fit, target: &Target, settings: &Settings) -> Result<Proposals> {
    let furthest_end = fit.furthest_ends(target.core_count());
    if let Some(op) = (0..furthest_end.len()).find(|&op| furthest_end[op] == op) {
        return Err(Resource::Cores.lacking(format!(
            "`{}` alone is larger than the chip with this mapping",
            fit.fused.name(op)
        )));
    }
    let chips = settings.chips.min(furthest_end.len());
    let greedy = cuts::greedy(&furthest_end, chips);
    require_runnable(&greedy, target.chip())?;
    if !settings.uses(Lever::ChosenCuts) {
        return Ok(Proposals { greedy, chosen: None });
    }
    settings.monitor.check()?;
    let cores = CoreId::all_of(0..target.core_count());
    let problem = Problem::new(fit.candidates, target, &cores, &*Replication::Balanced.policy());
    let prices = CutPrices::new(&problem, target, fit.fused, &furthest_end, &greedy);
    let chosen = cuts::cheapest(&prices, chips, settings.objective, reprograms(&greedy));
    let chosen = chosen.filter(|cuts| cuts.len() <= MAX_SEGMENTS).map(|cuts| (cuts, prices));
    Ok(Proposals { greedy, chosen })
}

fn require_runnable(cuts: &[Segment], chip: &Chip) -> Result<()> {
    let count = cuts.len();
    let chips = chips(cuts);
    if count > MAX_SEGMENTS {
        let cause =
            format!("the model would take {count} segments, and the limit is {MAX_SEGMENTS}");
        return Err(Resource::Chips.short_of(count as u64, MAX_SEGMENTS as u64, cause));
    }
    if reprograms(cuts) && !chip.can_be_reprogrammed() {
        let cause = format!(
            "the model takes {count} segments, and has {} that cannot be reprogrammed",
            counted(chips, "chip"),
        );
        return Err(Resource::Chips.short_of(count as u64, chips as u64, cause));
    }
    Ok(())
}

/// Which runs of ops a chip can hold, with one copy of each layer unless more are pinned.
struct Fit<'a> {
    fused: &'a FusedGraph,
    candidates: &'a Candidates<'a>,
}

impl Fit<'_> {
    fn holds(&self, ops: Range<usize>, cores: usize) -> bool {
        self.candidates.fit(&indices(&self.fused.layers(&ops)), cores)
    }

    /// For each op, the end of the longest segment that starts with it. The window slides, so each end
    /// is found from the one before.
    fn furthest_ends(&self, cores: usize) -> Vec<usize> {
        let mut end = 0;
        let end_from = |start: usize| {
            end = end.max(start);
            // Packing is a heuristic, so a part of what fitted may not.
            while end > start && !self.holds(start..end, cores) {
                end -= 1;
            }
            while end < self.fused.len() && self.holds(start..end + 1, cores) {
                end += 1;
            }
            end
        };
        (0..self.fused.len()).map(end_from).collect()
    }

    /// On which the pinned segments fit or, with none, one segment for each chip does.
    fn fewest_cores(&self, pinned: Option<&Cuts>, chips: usize) -> usize {
        let suffice = |cores: usize| match pinned {
            Some(cuts) => cuts.iter().all(|segment| self.holds(segment.ops.clone(), cores)),
            None => {
                let ends = self.furthest_ends(cores);
                (0..chips).fold(0, |at, _| ends.get(at).copied().unwrap_or(at)) == ends.len()
            }
        };
        1 + Vec::from_iter(1..MAX_CORES).partition_point(|&cores| !suffice(cores))
    }
}
