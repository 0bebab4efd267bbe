//! What one run of a compiled model costs, also where its first chips stand for many.

use super::segments::InSegments;
use super::{Compiled, Form};
use pimc_base::Result;
use pimc_bundle::Manifest;
use pimc_sim::timing::{Figures, Steps};
use pimc_target::Charge;

/// One run of a model's programs.
#[derive(Debug, Clone, Copy)]
pub struct StepCosts {
    pub latency_ns: f64,
    /// How long after one run the next can start, if it needs none of that one's outputs.
    pub interval_ns: f64,
    pub dynamic_pj: f64,
    /// Of all its chips.
    pub leakage_mw: f64,
    /// Unknown where not all was compiled.
    pub lower_bound_ns: Option<f64>,
    pub chips: usize,
    /// Of one chip.
    pub cores: usize,
    /// To bring what stays in the scratchpads there, before the first run.
    pub loading: Charge,
    /// To bring its outputs to another chip.
    pub sending: Charge,
}

/// Says that the first segments of a compiled model come several times in the real one. Each has a
/// chip of its own.
#[derive(Debug, Clone, Copy)]
pub struct Repeats {
    pub segments: usize,
    pub times: usize,
}

impl Compiled {
    pub(crate) fn step_costs(&self, repeats: Option<Repeats>) -> Result<StepCosts> {
        let report = self.report();
        let latency_ns = report.timing.latency_ns;
        let leakage_pj = report.efficiency.as_ref().map_or(0.0, |own| own.leakage_pj);
        let bounds = report.timing.bounds.iter().map(|bound| bound.latency_ns);
        let mut costs = StepCosts {
            latency_ns,
            interval_ns: latency_ns,
            dynamic_pj: report.timing.energy_pj - leakage_pj,
            leakage_mw: if latency_ns > 0.0 { leakage_pj / latency_ns } else { 0.0 },
            lower_bound_ns: bounds.reduce(f64::max),
            chips: report.pipeline.as_ref().map_or(1, |pipeline| pipeline.chips),
            cores: self.first().target.core_count(),
            loading: self.loading(repeats),
            sending: self.sending(),
        };
        // Each chip then has all that it needs for its next run as soon as it has ended this one.
        let is_pipeline = report.segments.len() == costs.chips
            && report.state.as_ref().is_none_or(|state| state.global_bytes == 0);
        if let (Some(repeats), Form::InSegments(all)) = (repeats, &self.form) {
            costs.add_repeats(all, repeats)?;
        }
        if is_pipeline {
            let stages = report.segments.iter().map(|own| own.turn.link_ns + own.turn.run_ns);
            costs.interval_ns = stages.fold(0.0, f64::max);
        }
        Ok(costs)
    }

    fn sending(&self) -> Charge {
        let outputs = self.parts().into_iter().flat_map(|part| {
            let ports = part
                .manifest
                .outputs
                .iter()
                .filter(|port| self.manifest().model_outputs.contains(&port.name));
            ports.map(|port| part.manifest.port_bytes(port))
        });
        let transfer = self.first().target.shared_costs().between_chips(outputs.sum());
        Charge { ns: transfer.batch_ns(1), pj: transfer.energy_pj }
    }

    fn manifest(&self) -> &Manifest {
        match &self.form {
            Form::Whole(whole) => &whole.artifacts.manifest,
            Form::InSegments(all) => &all.manifest,
        }
    }

    /// Chips load side by side.
    fn loading(&self, repeats: Option<Repeats>) -> Charge {
        let mut all = Charge::default();
        for (index, part) in self.parts().into_iter().enumerate() {
            let bytes = part.manifest.resident.iter().map(|own| own.region.bytes).sum();
            let constants = part.target.shared_costs().read_global(bytes);
            let context = Steps::loading(&[&part.manifest], &part.target);
            let times = repeats.filter(|own| index < own.segments).map_or(1, |own| own.times);
            all.ns = all.ns.max(constants.ns + context.ns);
            all.pj += (constants.pj + context.pj) * times as f64;
        }
        all
    }
}

impl StepCosts {
    /// Chips run one after another, so a repeat costs what the chain loses without those segments.
    fn add_repeats(
        &mut self,
        all: &InSegments,
        Repeats { segments, times }: Repeats,
    ) -> Result<()> {
        let [with, without] = [all.figures_from(0)?, all.figures_from(segments)?];
        let more =
            |figure: fn(&Figures) -> f64| (times - 1) as f64 * (figure(&with) - figure(&without));
        self.latency_ns += more(|own| own.latency_ns);
        self.interval_ns = self.latency_ns;
        self.dynamic_pj += more(|own| own.energy_pj - own.leakage_pj());
        self.leakage_mw += more(|own| own.leakage_pj() / own.latency_ns);
        self.chips += (times - 1) * segments;
        self.lower_bound_ns = None;
        Ok(())
    }
}
