//! The timing simulator. It reads only programs and a chip; `docs/timing.md` has its rules.
//!
//! It computes no values and never steps through cycles. Programs have no branches, so all that does not
//! depend on time is found once, before the clock starts, and a run only works out when each *op*, an
//! instruction that is not scalar, starts and ends. Prices come from [`pimc_target::Costs`]; what is
//! simulated here is the waiting.
//!
//! 1. `decode` turns each program into ops. `registers` finds their addresses, `class` their prices,
//!    and `footprint` and `hazards` the earlier ops that each must wait for.
//! 2. `pipeline` runs one core until it needs another, and `fabric`, the event loop, joins the cores.
//!    `links` moves messages where links contend, and `ties` orders equal times as pimsim-nn does.
//! 3. `record` keeps what a run did. From that come `analysis`, `timeline` and `trace`. `energy` and
//!    `control` add up the energy.
//!
//! [`chain`] joins the times of a model's segments, `steps` adds what a model with state does between
//! its samples, and [`fit`] checks programs against another chip.

mod analysis;
pub mod chain;
mod class;
mod control;
mod decode;
mod energy;
mod fabric;
mod figures;
pub mod fit;
mod footprint;
mod hazards;
mod links;
mod pipeline;
mod record;
mod registers;
mod steps;
#[cfg(test)]
mod tests;
mod ties;
mod timeline;
mod trace;

pub use analysis::{Analysis, CauseShare, CoreBusy, CriticalPath, LayerSpan, PathSpan};
pub use energy::ComponentEnergy;
pub use figures::Figures;
pub use record::Cause;
pub use steps::Steps;

use crate::functional::works_on_sample;
use decode::Decoded;
use pimc_base::{Monitor, Result};
use pimc_bundle::{DebugInfo, Manifest, Programs};
use pimc_target::isa::Instruction;
use pimc_target::{GroupUse, Target};
use record::{Log, NoRecord, Recorder};
use serde::Serialize;

/// Whose rules time a program.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum TimingModel {
    /// Honours every true dependency and charges in full
    Strict,
    /// Reproduces the pimsim-nn simulator, undercharges included
    PimsimNn,
}

/// Programs that come as streams, so that their instructions need never be in memory at once.
pub trait ProgramSource: Sync {
    /// What they run on. It has at least their cores.
    fn target(&self) -> &Target;

    /// For each core, its array groups.
    fn groups(&self) -> &[Vec<GroupUse>];

    /// Gives `take` all of a core's instructions, some at a time.
    fn stream(&self, core: usize, take: &mut dyn FnMut(&[Instruction]) -> Result<()>)
    -> Result<()>;

    /// Whether the programs keep state in the scratchpads, so that samples cannot overlap.
    fn keeps_state(&self) -> bool {
        false
    }

    /// Once a core has been streamed: ascending, an instruction and the layer that runs from there.
    fn layer_spans(&self, _core: usize) -> Vec<(u32, u32)> {
        Vec::new()
    }
}

impl ProgramSource for Programs {
    fn target(&self) -> &Target {
        &self.target
    }

    fn groups(&self) -> &[Vec<GroupUse>] {
        &self.groups
    }

    fn stream(
        &self,
        core: usize,
        take: &mut dyn FnMut(&[Instruction]) -> Result<()>,
    ) -> Result<()> {
        take(&self.cores[core])
    }
}

/// Simulates the programs once for their latency and energy, and repeated for their interval.
pub fn measure(
    programs: &dyn ProgramSource,
    model: TimingModel,
    monitor: &Monitor,
) -> Result<Figures> {
    let decoded = Decoded::new(programs, model, monitor)?;
    let spans = |core| programs.layer_spans(core);
    Ok(figures(&decoded, programs.keeps_state(), &mut NoRecord, spans)?.0)
}

/// The figures, and where the time goes. Without a manifest, work on padding cannot be told from
/// work on the sample.
pub fn analyse(
    programs: &Programs,
    debug: Option<&DebugInfo>,
    manifest: Option<&Manifest>,
    model: TimingModel,
    monitor: &Monitor,
) -> Result<Analysis> {
    let decoded = Decoded::new(programs, model, monitor)?;
    let mut log = Log::new(&decoded)?;
    let spans = |core| debug.and_then(|debug| debug.spans.get(core)).cloned().unwrap_or_default();
    let keeps_state = manifest.is_some_and(|manifest| !manifest.state.is_empty());
    let (figures, last) = figures(&decoded, keeps_state, &mut log, spans)?;
    let on_sample = debug.and(manifest).and_then(|manifest| works_on_sample(programs, manifest));
    Ok(Analysis::new(&decoded, debug, on_sample.as_deref(), log, last, figures))
}

/// Also gives the end of the single run, from which `recorder` can trace the critical path back.
fn figures<R: Recorder + Send>(
    decoded: &Decoded,
    keeps_state: bool,
    recorder: &mut R,
    layer_spans: impl Fn(usize) -> Vec<(u32, u32)>,
) -> Result<(Figures, record::Moment<R::Mark>)> {
    let repeated = |rounds| fabric::simulate(decoded, rounds, &mut NoRecord).map(|end| end.at);
    let (last, interval_ns) = if keeps_state {
        let last = fabric::simulate(decoded, 1, recorder)?;
        (last, ns(last.at))
    } else {
        let ((once, twice), four_times) =
            rayon::join(|| (fabric::simulate(decoded, 1, recorder), repeated(2)), || repeated(4));
        let last = once?;
        let twice = twice?;
        // Filling and draining the pipeline of layers is in both runs, and cancels.
        (last, ns(four_times?.saturating_sub(twice)) / 2.0)
    };
    let control_pj = control::energy_pj(decoded)?;
    let energy = energy::by_component(decoded, &control_pj, ns(last.at));
    let leakage_mw = decoded.leakage().total();
    let strict = decoded.programs.target();
    let omitted_mw = strict.leakage(strict.core_count()).total() - leakage_mw;
    let (layer_pj, group_layers) = energy::by_layer(decoded, &control_pj, layer_spans);
    let figures = Figures {
        omitted_leakage_pj: omitted_mw * ns(last.at),
        layer_pj,
        group_layers,
        ..Figures::new(ns(last.at), interval_ns, energy, leakage_mw)
    };
    Ok((figures, last))
}

/// Picoseconds. Whole numbers keep clock edges exact. The event loop uses bare ones, and not the
/// saturating [`pimc_target::Time`], since decoding has shown that no sum overflows.
type Ps = u64;

fn ps(ns: f64) -> Ps {
    pimc_target::Time::from_ns(ns).ps()
}

fn ns(time: Ps) -> f64 {
    time as f64 / 1000.0
}
