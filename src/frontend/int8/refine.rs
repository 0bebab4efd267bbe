//! Finds the tensors for which one range of 8 bits is not enough.
//!
//! The plain integer graph is measured first, and is usually good enough. If it is not, every
//! tensor gets every *upgrade* of some kinds (more bits, a range for each channel), which shows
//! what can be gained at all. Upgrades are then taken back for as long as the result holds: half of
//! them at once, then quarters and so on, as in delta debugging. That takes far fewer trials than
//! one at a time, and also finds tensors that help only together.
//!
//! The upgrades that cost most for their likely gain are taken back first, so a search that runs
//! out of its budget has kept the right ones. A second search of the same kind then rescues the
//! small channels of outputs.

use super::bench::{OutputErrors, TestBench, multiply_adds, weights};
use super::survey::ChannelRanges;
use crate::frontend::Model;
use crate::graph::quantize::{self, Equalization, QuantizeOptions, Refinement, Refinements};
use crate::graph::{Graph, NodeId, Op, Step};
use pimc_base::fidelity::Errors;
use pimc_base::{Monitor, Result};
use std::collections::VecDeque;

/// The plain graph stays if every output has this signal-to-noise ratio.
const ENOUGH_DB: f64 = 18.0;
/// Its furthest value must also lie this far above its peak error.
const ENOUGH_PEAK_DB: f64 = 23.0;
/// Otherwise the search aims this much higher, since other samples will do a little worse.
const AIM_DB: f64 = 9.0;
/// Upgrades are taken back while the result stays this near to the aim, or else to the best that
/// was seen.
const NEAR_BEST_DB: f64 = 1.0;
/// A larger set of kinds must gain this much over a smaller one to be preferred.
const WORTHWHILE_DB: f64 = 2.0;
/// The work of all trials together, in the unit of [`TestBench::work`].
const BUDGET: f64 = 2e10;
const FEWEST_TRIALS: usize = 8;
const MOST_TRIALS: usize = 300;

/// What the search works with. `real` is the graph to refine. The refinements of `options` stay.
pub struct RefinementSearch<'a> {
    pub model: &'a Model,
    pub real: &'a Graph,
    pub options: QuantizeOptions<'a>,
    pub bench: &'a TestBench,
    pub channels: &'a ChannelRanges,
    pub monitor: &'a Monitor,
}

#[derive(Clone, Copy, PartialEq)]
enum UpgradeKind {
    /// 16 or 32 bits.
    Bits(u8),
    /// A scale for each channel.
    ByChannel,
    /// 16 bits with little headroom, which gains one or two, at the risk of saturation.
    Tight,
}

/// One thing that can be done for one tensor.
#[derive(Clone, Copy)]
struct Upgrade {
    node: NodeId,
    kind: UpgradeKind,
}

/// How good an integer graph's outputs are.
#[derive(Clone)]
struct Score {
    /// How far above enough each output's ratio and peak error are, up to [`AIM_DB`]. Each is held
    /// on its own, so that one which cannot be mended is no excuse for the others.
    margins_db: Vec<f64>,
    /// Channels of outputs that are swamped since they are small beside the others.
    swamped: usize,
}

impl RefinementSearch<'_> {
    /// `plain` has the errors of the graph without any. It is `None` if that graph overflows.
    pub fn refinements(&self, plain: Option<&OutputErrors>) -> Result<Refinements> {
        let mut chosen = Vec::new();
        let mut score = plain.map(Score::of);
        if score.as_ref().is_none_or(|plain| !plain.is_enough())
            && let Some((upgrades, better)) = self.for_outputs(score.as_ref())?
        {
            chosen = upgrades;
            score = Some(better);
        }
        // A word whose score hardly varies is not one whose score matters.
        if let Some(score) = score.filter(|score| score.swamped > 0 && !self.model.takes_tokens()) {
            chosen = self.for_channels(chosen, &score)?;
        }
        Ok(self.as_refinements(&chosen))
    }

    /// The upgrades that bring whole outputs to the aim, and their score. `None` if none are worth
    /// their cost.
    fn for_outputs(&self, plain: Option<&Score>) -> Result<Option<(Vec<Upgrade>, Score)>> {
        let all = self.upgrades();
        // The sets of kinds to start from, cheapest first. A scale for each channel moves a
        // tensor's unevenness into its readers' weights, so more is not always better.
        const STARTS: [&[UpgradeKind]; 7] = [
            &[UpgradeKind::ByChannel],
            &[UpgradeKind::ByChannel, UpgradeKind::Bits(16)],
            &[UpgradeKind::Bits(16)],
            &[UpgradeKind::ByChannel, UpgradeKind::Bits(16), UpgradeKind::Bits(32)],
            &[UpgradeKind::Bits(16), UpgradeKind::Bits(32)],
            &[UpgradeKind::Bits(16), UpgradeKind::Tight],
            &[UpgradeKind::ByChannel, UpgradeKind::Bits(16), UpgradeKind::Tight],
        ];
        let mut best: Option<(Vec<Upgrade>, Score)> = None;
        for kinds in STARTS {
            let to_beat = best.as_ref().map(|(_, score)| score).or(plain);
            if kinds.contains(&UpgradeKind::Tight) && to_beat.is_some_and(Score::is_enough) {
                break;
            }
            let upgrades =
                Vec::from_iter(all.iter().copied().filter(|own| kinds.contains(&own.kind)));
            let Some(score) = self.trial(&upgrades)? else { continue };
            let meets_aim = score.margins_db.iter().all(|&margin| margin >= AIM_DB);
            if meets_aim
                || to_beat
                    .is_none_or(|to_beat| score.total_db() >= to_beat.total_db() + WORTHWHILE_DB)
            {
                best = Some((upgrades, score));
            }
            if meets_aim {
                break;
            }
        }
        let Some((upgrades, best)) = best else { return Ok(None) };
        self.fewest(&[], upgrades, best.clone(), |score| score.is_near(&best)).map(Some)
    }

    /// Adds upgrades for the small channels of outputs, if that rescues at least half of them. It
    /// takes only those that give the crossbars no more to read.
    fn for_channels(&self, chosen: Vec<Upgrade>, start: &Score) -> Result<Vec<Upgrade>> {
        let is_cheap = |upgrade: &Upgrade| match upgrade.kind {
            UpgradeKind::ByChannel => true,
            UpgradeKind::Tight => false,
            UpgradeKind::Bits(bits) => bits == 16 && self.matrix_work(upgrade.node) == 0.0,
        };
        let cheap = Vec::from_iter(self.upgrades().into_iter().filter(is_cheap));
        let Some(best) = self.trial(&[&chosen[..], &cheap].concat())? else { return Ok(chosen) };
        let swamped = best.swamped;
        let holds = |score: &Score| score.swamped <= swamped && score.is_near(start);
        if swamped > start.swamped / 2 || !holds(&best) {
            return Ok(chosen);
        }
        Ok([self.fewest(&chosen, cheap, best, holds)?.0, chosen].concat())
    }

    /// Takes back as many of `upgrades` as it can while the score `holds`, which it must with all
    /// of them. Those of `fixed` stay.
    fn fewest(
        &self,
        fixed: &[Upgrade],
        upgrades: Vec<Upgrade>,
        mut score: Score,
        holds: impl Fn(&Score) -> bool,
    ) -> Result<(Vec<Upgrade>, Score)> {
        let mut is_kept = vec![true; upgrades.len()];
        let kept = |is_kept: &[bool]| {
            Vec::from_iter(
                upgrades.iter().zip(is_kept).filter(|(_, kept)| **kept).map(|(one, _)| *one),
            )
        };
        // Each of these ranges holds at least one upgrade that is needed.
        let mut needed_runs = VecDeque::from_iter(std::iter::once(0..upgrades.len()));
        let budget = self.affordable_trials();
        let mut trials = budget;
        while let Some(run) = needed_runs.pop_front().filter(|_| trials > 0) {
            let middle = run.start.midpoint(run.end);
            for half in [run.start..middle, middle..run.end] {
                is_kept[half.clone()].fill(false);
                trials = trials.saturating_sub(1);
                match self.trial(&[fixed, &kept(&is_kept)].concat())?.filter(&holds) {
                    Some(without) => score = without,
                    None => {
                        is_kept[half.clone()].fill(true);
                        if half.len() > 1 {
                            needed_runs.push_back(half);
                        }
                    }
                }
                self.monitor.progress("refinement trials", budget - trials, budget)?;
            }
        }
        Ok((kept(&is_kept), score))
    }

    /// A trial rounds all weights, plans each channel's multipliers, and measures the result.
    fn affordable_trials(&self) -> usize {
        let of_node =
            |id: NodeId| 30.0 * weights(self.real, id) + 3e3 * self.real[id].shape.c as f64;
        let rounding: f64 = self.real.order().into_iter().map(of_node).sum();
        ((BUDGET / (rounding + self.bench.work(self.real))) as usize)
            .clamp(FEWEST_TRIALS, MOST_TRIALS)
    }

    /// The score with these upgrades. `None` if the graph has no integer form with them.
    fn trial(&self, upgrades: &[Upgrade]) -> Result<Option<Score>> {
        self.monitor.check()?;
        let refinements = &self.as_refinements(upgrades);
        let Ok(rounded) =
            quantize::quantize(self.real, QuantizeOptions { refinements, ..self.options })
        else {
            return Ok(None);
        };
        Ok(Some(Score::of(&self.bench.measure(self.model, &rounded.graph, self.monitor)?)))
    }

    fn as_refinements(&self, upgrades: &[Upgrade]) -> Refinements {
        let mut refinements = self.options.refinements.clone();
        for &Upgrade { node, kind } in upgrades {
            let own: &mut Refinement = refinements.entry(node).or_default();
            match kind {
                UpgradeKind::Bits(bits) => own.bits = own.bits.max(Some(bits)),
                UpgradeKind::Tight => own.tight = true,
                UpgradeKind::ByChannel => own.channels = self.channels[node.index()].clone(),
            }
        }
        refinements
    }

    /// Every upgrade that could change anything, sorted by the noise that it might remove for its
    /// cost, with the least first.
    fn upgrades(&self) -> Vec<Upgrade> {
        let mut upgrades = Vec::new();
        for (node, bits) in quantize::calibrated_tensors(self.real, self.options) {
            if self.options.refinements.contains_key(&node) {
                continue;
            }
            let ranges = &self.channels[node.index()];
            let elements = self.real[node].shape.elements() as f64;
            let noise = rounding_noise(ranges, bits);
            let wide_noise = rounding_noise(ranges, 16);
            // Costs count elements of vector work, against which a crossbar's multiply-adds are cheap.
            let matrix_cost = self.matrix_work(node) / 64.0;
            let mut offer =
                |kind, noise: f64, cost: f64| upgrades.push((noise / cost, Upgrade { node, kind }));
            if bits == 8 {
                offer(UpgradeKind::Bits(16), noise, elements + matrix_cost);
            }
            if !ranges.is_empty() {
                offer(UpgradeKind::Tight, wide_noise, elements + matrix_cost);
            }
            if self.can_use_32_bits(node) {
                offer(UpgradeKind::Bits(32), wide_noise, 8.0 * elements + matrix_cost);
            }
            if self.is_no_cache(node) && Equalization::fitted(ranges, 16).is_some() {
                let is_port = matches!(self.real[node].op, Op::Input) || self.real.is_output(node);
                let cost = if is_port { 4.0 * elements } else { elements / 4.0 };
                offer(UpgradeKind::ByChannel, noise, cost);
            }
        }
        upgrades.sort_by(|a, b| a.0.total_cmp(&b.0));
        upgrades.into_iter().map(|(_, upgrade)| upgrade).collect()
    }

    /// Whether 32 bits would change anything for this node.
    fn can_use_32_bits(&self, node: NodeId) -> bool {
        match &self.real[node].op {
            Op::Input | Op::Concat(_) | Op::Gather(_) => self.is_no_cache(node),
            Op::Map(expr) => expr.steps.iter().any(Step::is_function),
            _ => false,
        }
    }

    /// A cache is extended in place, which needs its entries in the form of its ports.
    fn is_no_cache(&self, node: NodeId) -> bool {
        let caches = self.options.state.iter().filter(|pair| pair.grows.is_some());
        let mut ports = caches.filter_map(|pair| self.real.state_ports(pair));
        ports.all(|ports| node != ports.input.node && node != ports.output.node)
    }

    /// The multiply-adds that read a tensor, and that 16 bits would make slower.
    fn matrix_work(&self, node: NodeId) -> f64 {
        self.real.consumers(node).into_iter().map(|reader| multiply_adds(self.real, reader)).sum()
    }
}

/// The squared ratio of a tensor's step to a channel's spread, on average over those that vary.
fn rounding_noise(ranges: &[[f32; 2]], bits: u8) -> f64 {
    let hull = ranges.iter().fold([0.0, 0.0], |all, own| [own[0].min(all[0]), own[1].max(all[1])]);
    let step = f64::from(hull[1] - hull[0]) / f64::from(bits).exp2();
    let spreads =
        ranges.iter().map(|[min, max]| f64::from(max - min)).filter(|&spread| spread > 0.0);
    spreads.map(|spread| (step / spread).powi(2).min(1.0)).sum::<f64>() / ranges.len().max(1) as f64
}

impl Score {
    fn of(outputs: &OutputErrors) -> Self {
        // An output that is zero throughout has no ratio, and nothing to lose.
        let margin = |db: Option<f64>, enough: f64| db.map_or(AIM_DB, |db| AIM_DB.min(db - enough));
        let margins = |errors: &Errors| {
            [margin(errors.whole.db(), ENOUGH_DB), margin(errors.peak_db(), ENOUGH_PEAK_DB)]
        };
        let swamped = |errors: &Errors| errors.channels.swamped(&errors.whole, ENOUGH_DB + AIM_DB);
        Self {
            margins_db: outputs.values().flat_map(margins).collect(),
            swamped: outputs.values().map(swamped).sum(),
        }
    }

    fn is_enough(&self) -> bool {
        self.margins_db.iter().all(|&margin| margin >= 0.0)
    }

    fn total_db(&self) -> f64 {
        self.margins_db.iter().sum()
    }

    fn is_near(&self, other: &Self) -> bool {
        self.margins_db
            .iter()
            .zip(&other.margins_db)
            .all(|(own, other)| *own >= other - NEAR_BEST_DB)
    }
}
