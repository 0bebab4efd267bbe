//! Finds the tensors for which one range of 8 bits is not enough.
//!
//! The plain integer graph is measured on calibration samples first, and is usually good enough.
//! If it is not, every tensor gets every *remedy* (more bits, a range for each channel), which shows
//! what can be gained at all. Remedies are then taken back for as long as the result holds: half of
//! them at once, then quarters and so on, as in delta debugging. Those that cost most for their
//! likely gain go first, so a search that runs out of its budget has kept the right ones.

use super::calibration::ChannelRanges;
use super::measure::{Findings, TestBench, multiply_adds, weights};
use crate::frontend::Model;
use crate::graph::quantize::{self, Equalization, Refinements, Terms};
use crate::graph::{Graph, NodeId, Op, Step};
use pimc_base::fidelity::Errors;
use pimc_base::{Monitor, Result};
use pimc_bundle::Refinement;
use std::collections::VecDeque;

/// The plain graph stays if every output has this signal-to-noise ratio, and its peak error this one.
const ENOUGH_DB: f64 = 18.0;
const ENOUGH_PEAK_DB: f64 = 23.0;
/// Otherwise the search aims this much higher, since other samples will do a little worse.
const AIM_DB: f64 = 9.0;
/// Remedies are taken back while the result stays this near to the aim, or to the best that the
/// weights' rounding allows.
const NEAR_BEST_DB: f64 = 1.0;
/// A whole kind of remedy must gain this much to be considered.
const WORTHWHILE_DB: f64 = 2.0;
/// The work of all trials together, in the unit of [`TestBench::work`], and the limits of their count.
const BUDGET: f64 = 2e10;
const TRIALS: [usize; 2] = [8, 300];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// 16 or 32 of them.
    Bits(u8),
    ByChannel,
    /// 16 bits with little headroom, which gains one or two, at the risk of saturation.
    Tight,
}

#[derive(Clone, Copy)]
struct Remedy {
    node: NodeId,
    kind: Kind,
}

#[derive(Clone)]
struct Score {
    /// How far above enough each output's ratio and peak error are, up to [`AIM_DB`]. Each is held
    /// on its own, so that one which cannot be mended is no excuse for the others.
    margins_db: Vec<f64>,
    /// Channels of outputs that are swamped since they are small beside the others.
    swamped: usize,
}

pub struct Search<'a> {
    pub model: &'a Model,
    pub real: &'a Graph,
    pub terms: Terms<'a>,
    pub bench: &'a TestBench,
    pub channels: &'a ChannelRanges,
    pub monitor: &'a Monitor,
}

impl Search<'_> {
    /// `plain` has the findings on the graph without any, unless that overflows.
    pub fn refinements(&self, plain: Option<&Findings>) -> Result<Refinements> {
        let mut chosen = Vec::new();
        let mut score = plain.map(Score::of);
        if score.as_ref().is_none_or(|plain| !plain.is_enough())
            && let Some((remedies, better)) = self.for_outputs(score.as_ref())?
        {
            chosen = remedies;
            score = Some(better);
        }
        if let Some(score) = score.filter(|score| score.swamped > 0) {
            chosen = self.for_channels(chosen, &score)?;
        }
        Ok(self.as_refinements(&chosen))
    }

    /// Nothing if no remedies are worth their cost.
    fn for_outputs(&self, plain: Option<&Score>) -> Result<Option<(Vec<Remedy>, Score)>> {
        let all = self.remedies();
        // Gains move a tensor's unevenness into its readers' weights, so more is not always better.
        const STARTS: [&[Kind]; 7] = [
            &[Kind::ByChannel],
            &[Kind::ByChannel, Kind::Bits(16)],
            &[Kind::Bits(16)],
            &[Kind::ByChannel, Kind::Bits(16), Kind::Bits(32)],
            &[Kind::Bits(16), Kind::Bits(32)],
            &[Kind::Bits(16), Kind::Tight],
            &[Kind::ByChannel, Kind::Bits(16), Kind::Tight],
        ];
        let mut best: Option<(Vec<Remedy>, Score)> = None;
        for kinds in STARTS {
            let rival = best.as_ref().map(|(_, score)| score).or(plain);
            if kinds.contains(&Kind::Tight) && rival.is_some_and(Score::is_enough) {
                break;
            }
            let remedies =
                Vec::from_iter(all.iter().copied().filter(|own| kinds.contains(&own.kind)));
            let Some(score) = self.trial(&remedies)? else { continue };
            let meets_aim = score.margins_db.iter().all(|&margin| margin >= AIM_DB);
            if meets_aim
                || rival.is_none_or(|rival| score.total_db() >= rival.total_db() + WORTHWHILE_DB)
            {
                best = Some((remedies, score));
            }
            if meets_aim {
                break;
            }
        }
        let Some((remedies, best)) = best else { return Ok(None) };
        self.fewest(&[], remedies, best.clone(), |score| score.is_near(&best)).map(Some)
    }

    /// Small channels get only the remedies that give the crossbars no more to read.
    fn for_channels(&self, chosen: Vec<Remedy>, start: &Score) -> Result<Vec<Remedy>> {
        let is_cheap = |remedy: &Remedy| match remedy.kind {
            Kind::ByChannel => true,
            Kind::Tight => false,
            Kind::Bits(bits) => bits == 16 && self.matrix_work(remedy.node) == 0.0,
        };
        let cheap = Vec::from_iter(self.remedies().into_iter().filter(is_cheap));
        let Some(best) = self.trial(&[&chosen[..], &cheap].concat())? else { return Ok(chosen) };
        let swamped = best.swamped;
        let holds = |score: &Score| score.swamped <= swamped && score.is_near(start);
        if swamped > start.swamped / 2 || !holds(&best) {
            return Ok(chosen);
        }
        Ok([self.fewest(&chosen, cheap, best, holds)?.0, chosen].concat())
    }

    /// Takes back remedies for as long as the score `holds`, which it does with all of them.
    fn fewest(
        &self,
        fixed: &[Remedy],
        remedies: Vec<Remedy>,
        mut score: Score,
        holds: impl Fn(&Score) -> bool,
    ) -> Result<(Vec<Remedy>, Score)> {
        let mut is_kept = vec![true; remedies.len()];
        let kept = |is_kept: &[bool]| {
            Vec::from_iter(
                remedies.iter().zip(is_kept).filter(|(_, kept)| **kept).map(|(one, _)| *one),
            )
        };
        let mut needed_runs = VecDeque::from_iter(std::iter::once(0..remedies.len()));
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
                        needed_runs.extend(Some(half).filter(|half| half.len() > 1));
                    }
                }
                self.monitor.progress("refinement trials", budget - trials, budget)?;
            }
        }
        Ok((kept(&is_kept), score))
    }

    fn affordable_trials(&self) -> usize {
        let of_node =
            |id: NodeId| 30.0 * weights(self.real, id) + 3e3 * self.real[id].shape.c as f64;
        let rounding: f64 = self.real.order().into_iter().map(of_node).sum();
        ((BUDGET / (rounding + self.bench.work(self.real))) as usize).clamp(TRIALS[0], TRIALS[1])
    }

    /// Nothing if these remedies would overflow.
    fn trial(&self, remedies: &[Remedy]) -> Result<Option<Score>> {
        self.monitor.check()?;
        let refinements = &self.as_refinements(remedies);
        let Ok(rounded) = quantize::quantize(self.real, Terms { refinements, ..self.terms }) else {
            return Ok(None);
        };
        Ok(Some(Score::of(&self.bench.measure(self.model, &rounded.graph, self.monitor)?)))
    }

    fn as_refinements(&self, remedies: &[Remedy]) -> Refinements {
        let mut refinements = Refinements::new();
        for &Remedy { node, kind } in remedies {
            let own: &mut Refinement = refinements.entry(self.real[node].name.clone()).or_default();
            match kind {
                Kind::Bits(bits) => own.bits = own.bits.max(Some(bits)),
                Kind::Tight => own.tight = true,
                Kind::ByChannel => own.channels = self.channels[node.index()].clone(),
            }
        }
        refinements
    }

    /// All that could change anything, with the least promising first.
    fn remedies(&self) -> Vec<Remedy> {
        let mut remedies = Vec::new();
        for (node, bits) in quantize::calibrated_tensors(self.real, self.terms) {
            let ranges = &self.channels[node.index()];
            let elements = self.real[node].shape.elements() as f64;
            let noise = rounding_noise(ranges, bits);
            if bits == 8 {
                let cost = elements + self.matrix_work(node) / 64.0;
                remedies.push((noise / cost, Remedy { node, kind: Kind::Bits(16) }));
            }
            if !ranges.is_empty() {
                let cost = elements + self.matrix_work(node) / 64.0;
                remedies
                    .push((rounding_noise(ranges, 16) / cost, Remedy { node, kind: Kind::Tight }));
            }
            if self.may_carry(node) {
                let noise = rounding_noise(ranges, 16);
                let cost = 8.0 * elements + self.matrix_work(node) / 64.0;
                remedies.push((noise / cost, Remedy { node, kind: Kind::Bits(32) }));
            }
            if self.is_no_cache(node) && Equalization::fitted(ranges, 16).is_some() {
                let is_port = matches!(self.real[node].op, Op::Input) || self.real.is_output(node);
                let cost = if is_port { 4.0 * elements } else { elements / 4.0 };
                remedies.push((noise / cost, Remedy { node, kind: Kind::ByChannel }));
            }
        }
        remedies.sort_by(|a, b| a.0.total_cmp(&b.0));
        remedies.into_iter().map(|(_, remedy)| remedy).collect()
    }

    fn may_carry(&self, node: NodeId) -> bool {
        match &self.real[node].op {
            Op::Input | Op::Concat(_) | Op::Gather(_) => self.is_no_cache(node),
            Op::Map(expr) => expr.steps.iter().any(Step::is_function),
            _ => false,
        }
    }

    /// A cache is extended in place, which needs its entries in the form of its ports.
    fn is_no_cache(&self, node: NodeId) -> bool {
        let caches = self.terms.state.iter().filter(|pair| pair.grows.is_some());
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
    fn of(findings: &Findings) -> Self {
        // An output that is zero throughout has no ratio, and nothing to lose.
        let margin = |db: Option<f64>, enough: f64| db.map_or(AIM_DB, |db| AIM_DB.min(db - enough));
        let margins = |errors: &Errors| {
            [margin(errors.whole.db(), ENOUGH_DB), margin(errors.peak_db(), ENOUGH_PEAK_DB)]
        };
        let swamped = |errors: &Errors| errors.channels.swamped(&errors.whole, ENOUGH_DB + AIM_DB);
        Self {
            margins_db: findings.values().flat_map(margins).collect(),
            swamped: findings.values().map(swamped).sum(),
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
