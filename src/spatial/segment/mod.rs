//! Cutting a model that is larger than the chip into segments, above the mapper.
//!
//! A *unit* is a node of the graph with the work that is fused into it. A segment is a run of
//! consecutive units, and becomes a graph of its own, with a port for each tensor that crosses a cut.

mod bound;
mod cuts;
mod extract;
mod pins;
mod prices;
mod split;
mod units;

pub use bound::lower_bounds;
pub use pins::{Pins, mapping_file};
pub use split::is_piece_of;
pub use units::Units;

use crate::graph::Graph;
use crate::options::{Lever, Options, Replication};
use crate::spatial::{Candidates, Planner};
use pimc_base::Result;
use pimc_base::error::Resource;
use pimc_base::limits::{MAX_CORES, MAX_SEGMENTS};
use pimc_base::text::counted;
use pimc_target::{Chip, Target};
use prices::Prices;
use std::ops::Range;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Segment {
    pub units: Range<usize>,
    pub chip: usize,
}

/// Segments in the order in which they run. Their chips count up from 0.
pub type Cuts = Vec<Segment>;

pub struct Partition {
    pub units: Units,
    pub target: Target,
    /// Those that the estimator prefers, and then the greedy ones if they differ.
    pub candidates: Vec<Cuts>,
}

/// Which runs of units a chip can hold.
struct Room<'a> {
    units: &'a Units,
    candidates: &'a Candidates<'a>,
    crossbars_per_core: usize,
}

/// `options` has the pins of the layers, and a policy.
pub fn partition(
    graph: &Graph,
    chip: &Chip,
    weight_bits: u32,
    options: &Options,
    pins: &Pins,
) -> Result<Partition> {
    let core = &chip.plain_core(weight_bits)?;
    let units = split::until_all_fit(graph, core, chip.cores(), options)?;
    let candidates = Candidates::unpacked(&units.network, core, options)?;
    let room =
        Room { units: &units, candidates: &candidates, crossbars_per_core: core.crossbars() };
    let pinned = pins.cuts(&units, options.chips)?;
    let cores = chip.cores().unwrap_or_else(|| room.fewest_cores(pinned.as_ref(), options.chips));
    let target = chip.resolve(weight_bits, cores)?;
    let candidates = match pinned {
        Some(cuts) => vec![cuts],
        None => cuts_to_try(&room, &target, options)?,
    };
    candidates.iter().try_for_each(|cuts| require_runnable(cuts, chip))?;
    Ok(Partition { units, target, candidates })
}

/// Whether the weights are too many for the target, whatever is pinned.
pub fn is_too_large(graph: &Graph, target: &Target, options: &Options) -> Result<bool> {
    let core = target.plain_core();
    let units = Units::new(graph.clone(), core);
    let unpinned = options.unpinned();
    let candidates = Candidates::unpacked(&units.network, core, &unpinned)?;
    let needed = candidates.cores_for(&units.layers(&(0..units.len())), core.crossbars());
    Ok(needed.is_none_or(|needed| needed > target.core_count()))
}

/// How many segments take turns on a chip.
pub fn turns_on(cuts: &[Segment], chip: usize) -> usize {
    cuts.iter().filter(|segment| segment.chip == chip).count()
}

/// How many chips they take. A whole model takes one.
pub fn chips(cuts: &[Segment]) -> usize {
    cuts.last().map_or(1, |last| last.chip + 1)
}

pub fn reprograms(cuts: &[Segment]) -> bool {
    cuts.windows(2).any(|pair| pair[0].chip == pair[1].chip)
}

fn cuts_to_try(room: &Room, target: &Target, options: &Options) -> Result<Vec<Cuts>> {
    let reach = room.reach(target.core_count());
    if let Some(unit) = (0..reach.len()).find(|&unit| reach[unit] == unit) {
        return Err(Resource::Cores.lacking(format!(
            "`{}` alone is larger than the chip with this mapping",
            room.units.name(unit)
        )));
    }
    let chips = options.chips.min(reach.len());
    let greedy = cuts::greedy(&reach, chips);
    require_runnable(&greedy, target.chip())?;
    if !options.uses(Lever::ChosenCuts) {
        return Ok(vec![greedy]);
    }
    let planner = Planner::new(room.candidates, target, Replication::Balanced, target.core_count());
    let prices = Prices::new(&planner, room.units, &reach, &greedy, options);
    let chosen = cuts::cheapest(&prices, chips, options.objective, reprograms(&greedy));
    let other = chosen.filter(|chosen| *chosen != greedy && chosen.len() <= MAX_SEGMENTS);
    Ok(other.into_iter().chain([greedy]).collect())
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

impl Room<'_> {
    fn holds(&self, units: Range<usize>, cores: usize) -> bool {
        let needed = self.candidates.cores_for(&self.units.layers(&units), self.crossbars_per_core);
        needed.is_some_and(|needed| needed <= cores)
    }

    /// For each unit, the end of the longest segment that starts with it.
    fn reach(&self, cores: usize) -> Vec<usize> {
        let mut end = 0;
        let reach_from = |start: usize| {
            end = end.max(start);
            // Packing is a heuristic, so a part of what fitted may not.
            while end > start && !self.holds(start..end, cores) {
                end -= 1;
            }
            while end < self.units.len() && self.holds(start..end + 1, cores) {
                end += 1;
            }
            end
        };
        (0..self.units.len()).map(reach_from).collect()
    }

    /// On which no chip needs reprogramming, or else the pinned segments fit.
    fn fewest_cores(&self, pinned: Option<&Cuts>, chips: usize) -> usize {
        let suffice = |cores: usize| match pinned {
            Some(cuts) => cuts.iter().all(|segment| self.holds(segment.units.clone(), cores)),
            None => {
                let reach = self.reach(cores);
                (0..chips).fold(0, |at, _| reach.get(at).copied().unwrap_or(at)) == reach.len()
            }
        };
        1 + Vec::from_iter(1..MAX_CORES).partition_point(|&cores| !suffice(cores))
    }
}
