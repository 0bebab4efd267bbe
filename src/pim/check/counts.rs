//! Every operation runs once, on its own core.

use super::{Activity, broken};
use crate::pim::kernel::Routine;
use crate::pim::plan::RoutineId;
use crate::pim::{CallId, Plan, Program, Unit, Work};
use index_vec::IndexVec;
use pimc_base::Result;
use pimc_target::CoreId;
use rustc_hash::FxHashMap;

/// The operations on each unit.
pub type Counts = [u64; Unit::ALL.len()];

/// Checks that `core` runs all of `calls` and nothing else, and says when it runs each.
pub fn check(
    program: &Program,
    core: CoreId,
    calls: &[CallId],
    by_routine: &IndexVec<RoutineId, Counts>,
) -> Result<Vec<Activity>> {
    let plan = &program.plan;
    let places: FxHashMap<CallId, u32> = calls.iter().copied().zip(0..).collect();
    let mut activities: Vec<_> = calls.iter().map(|&call| Activity { call, runs: 0..=0 }).collect();
    let mut done = vec![Counts::default(); calls.len()];
    for (index, run) in program.schedule.orders[core].iter().enumerate() {
        let Some(&place) = places.get(&run.call) else {
            return Err(broken(format!("{core} runs {}, a call of another core", run.call)));
        };
        let done = &mut done[place as usize];
        let runs = &mut activities[place as usize].runs;
        let first = if *done == Counts::default() { index } else { *runs.start() };
        *runs = first..=index;
        done[run.unit as usize] += u64::from(run.count);
    }
    for (&call, done) in calls.iter().zip(done) {
        let expected = match plan.calls[call].work {
            Work::Task(task) => by_routine[plan.tasks[task].routine],
            Work::Transfer(transfer) => {
                let mut counts = Counts::default();
                counts[Unit::Transfer as usize] = plan.patterns[transfer.pattern].len() as u64;
                counts
            }
        };
        if done != expected {
            return Err(broken(format!("{core} does not run each operation of {call} once")));
        }
    }
    Ok(activities)
}

/// The operations of each routine, if its order of steps leaves none out.
pub fn by_routine(plan: &Plan) -> Result<IndexVec<RoutineId, Counts>> {
    let count = |(id, routine): (RoutineId, &Routine)| {
        if !runs_each_step_once(routine) {
            return Err(broken(format!("{id} does not run each of its steps once")));
        }
        let mut counts = Counts::default();
        for kernel in &routine.kernels {
            kernel.body.iter().for_each(|op| counts[op.unit() as usize] += kernel.steps as u64);
        }
        Ok(counts)
    };
    plan.routines.iter_enumerated().map(count).collect()
}

fn runs_each_step_once(routine: &Routine) -> bool {
    let mut done = vec![0; routine.kernels.len()];
    for run in &routine.runs {
        if done[run.kernel.index()] != run.steps.start {
            return false;
        }
        done[run.kernel.index()] = run.steps.end;
    }
    routine.kernels.iter().map(|kernel| kernel.steps).eq(done)
}
