//! Checks a scheduled program, and times it.
//!
//! Its instructions are generated straight into the timing simulator, and not kept. What remains of
//! them is an [`Outline`] of each core: its counts, and where each layer's code lies.

use crate::codegen::{self, Outline, Sink};
use crate::pim::{ArrayGroup, Persistent, Program, ScheduledPlan};
use index_vec::IndexVec;
use pimc_base::{Monitor, Result};
use pimc_sim::timing;
use pimc_sim::timing::{Figures, ProgramSource, TimingModel};
use pimc_target::{CoreId, GroupUse, Target};
use std::sync::OnceLock;

/// A program with what unrolling and simulating it has shown.
pub struct TimedProgram {
    pub program: Program,
    pub outlines: IndexVec<CoreId, Outline>,
    pub figures: Figures,
}

/// The program as the simulator reads it.
struct Streams<'a> {
    monitor: &'a Monitor,
    program: &'a Program,
    target: &'a Target,
    groups: Vec<Vec<GroupUse>>,
    outlines: Vec<OnceLock<Outline>>,
}

impl TimedProgram {
    /// `further_check` runs beside the simulator, which does not keep all threads busy.
    pub fn new(
        scheduled: ScheduledPlan,
        target: &Target,
        monitor: &Monitor,
        further_check: impl FnOnce(&Program) -> Result<()> + Send,
    ) -> Result<Self> {
        let program = Program::new(scheduled)?;
        monitor.check()?;
        program.check(target)?;
        let groups = target.cores().map(|(id, core)| {
            let used = |group: &ArrayGroup| GroupUse {
                crossbars: group.crossbars(core.cells()),
                rows: group.rows.len(),
                columns: group.columns,
                activity: None,
            };
            program.plan.groups[id].iter().map(used).collect()
        });
        let streams = Streams {
            monitor,
            program: &program,
            target,
            groups: groups.collect(),
            outlines: program.plan.groups.iter().map(|_| OnceLock::new()).collect(),
        };
        let (figures, checked) = rayon::join(
            || timing::measure(&streams, TimingModel::Strict, monitor),
            || further_check(&program),
        );
        checked?;
        let figures = figures?;
        let outlines: IndexVec<_, Outline> =
            streams.outlines.into_iter().filter_map(OnceLock::into_inner).collect();
        target.require_instruction_memory(outlines.iter().map(|one| one.instructions.into()))?;
        Ok(Self { program, outlines, figures })
    }
}

impl ProgramSource for Streams<'_> {
    fn target(&self) -> &Target {
        self.target
    }

    fn groups(&self) -> &[Vec<GroupUse>] {
        &self.groups
    }

    fn stream(&self, core: usize, take: &mut Sink) -> Result<()> {
        let mut checked = |code: &[_]| {
            self.monitor.check()?;
            self.target.require_encodable(CoreId::new(core), code)?;
            take(code)
        };
        let outline = codegen::unroll(self.program, CoreId::new(core), &mut checked)?;
        self.outlines[core].get_or_init(|| outline);
        Ok(())
    }

    fn keeps_state(&self) -> bool {
        let mut buffers = self.program.plan.buffers.iter();
        buffers.any(|buffer| matches!(buffer.persistent, Some(Persistent::State(_))))
    }

    fn layer_spans(&self, core: usize) -> Vec<(u32, u32)> {
        let spans = self.outlines[core].get().into_iter().flat_map(|outline| &outline.spans);
        spans.map(|span| (span.start, span.layer.raw())).collect()
    }
}
