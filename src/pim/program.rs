//! A scheduled plan, with the addresses of each routine's tasks as grids over their lanes and turns.

use super::grid::{Grid, Interval};
use super::kernel::{Routine, Slot};
use super::plan::{RoutineId, Task};
use super::{Draft, Flows, Plan, Schedule, Spot, TaskId};
use crate::chip::{Cells, CoreId};
use crate::{Error, Result};
use index_vec::{IndexVec, index_vec};
use rustc_hash::FxHashSet;

/// What every core does for one sample.
pub struct Program {
    pub flows: Flows,
    pub plan: Plan,
    pub schedule: Schedule,
    pub launches: IndexVec<RoutineId, Launch>,
    turns: IndexVec<TaskId, Turn>,
}

/// Where a routine runs.
pub struct Launch {
    pub lanes: Vec<Lane>,
    /// By the index of the slot: where it starts for each turn of each lane, if it is used.
    pub bases: Vec<Option<Grid>>,
}

pub struct Lane {
    pub core: CoreId,
    /// How often it runs the routine.
    pub turns: usize,
}

#[derive(Clone, Copy, Default)]
struct Turn {
    lane: usize,
    turn: usize,
}

/// Over the grids of all kernels.
#[derive(Debug, Clone, Copy, Default)]
pub struct GridSizes {
    /// Steps times lanes.
    pub cells: u64,
    pub stored: u64,
}

impl Program {
    pub fn new(Draft { flows, plan, schedule }: Draft) -> Result<Self> {
        let mut runs: IndexVec<RoutineId, Vec<TaskId>> = index_vec![vec![]; plan.routines.len()];
        plan.tasks.iter_enumerated().for_each(|(id, task)| runs[task.routine].push(id));
        let turns = index_vec![Turn::default(); plan.tasks.len()];
        let mut program = Self { flows, plan, schedule, launches: IndexVec::new(), turns };
        for mut tasks in runs {
            let all = &program.plan.tasks;
            tasks.sort_by_key(|&task| all[task].lane);
            let lanes: Vec<&[TaskId]> =
                tasks.chunk_by(|&a, &b| all[a].lane == all[b].lane).collect();
            program.launches.push(program.launch(&lanes)?);
            for (lane, tasks) in lanes.iter().enumerate() {
                tasks
                    .iter()
                    .zip(0..)
                    .for_each(|(&task, turn)| program.turns[task] = Turn { lane, turn });
            }
        }
        Ok(program)
    }

    /// Where each of a task's slots starts, by the index of the slot.
    pub fn bases(&self, task: TaskId) -> impl Iterator<Item = Option<i64>> {
        let Turn { lane, turn } = self.turns[task];
        let grids = &self.launches[self.plan.tasks[task].routine].bases;
        grids.iter().map(move |grid| Some(grid.as_ref()?.at(turn, lane)))
    }

    #[inline]
    pub fn address(&self, spot: Spot) -> Result<u32> {
        let missing = || Error::Internal(format!("{} has no address", spot.buffer));
        Ok(self.schedule.addresses[spot.buffer].ok_or_else(missing)? + spot.offset)
    }

    pub fn routine(&self, task: TaskId) -> &Routine {
        &self.plan.routines[self.plan.tasks[task].routine]
    }

    /// An operand is a slot's base plus a walk. Those that differ only by a constant count as one.
    pub fn grid_sizes(&self, cells: Cells) -> GridSizes {
        let mut sizes = GridSizes::default();
        for (routine, launch) in self.plan.routines.iter().zip(&self.launches) {
            let walks = routine.kernels.iter().flat_map(|kernel| &kernel.walks);
            sizes.stored +=
                launch.bases.iter().flatten().chain(walks).map(|g| g.stored() as u64).sum::<u64>();
            let tasks: usize = launch.lanes.iter().map(|lane| lane.turns).sum();
            for kernel in &routine.kernels {
                let addresses = kernel.body.iter().flat_map(|op| op.addresses(cells));
                let operands: FxHashSet<_> = addresses.map(|at| (at.slot, at.walk)).collect();
                sizes.cells += (operands.len() * kernel.steps * tasks) as u64;
            }
        }
        sizes
    }

    fn launch(&self, lanes: &[&[TaskId]]) -> Result<Launch> {
        let firsts: Vec<&Task> = lanes.iter().map(|tasks| &self.plan.tasks[tasks[0]]).collect();
        let base = |slot: Slot| match slot {
            Slot::Groups => Ok(self.has_groups(firsts[0]).then(|| first_groups(&firsts))),
            _ => firsts[0].spot(slot).map(|_| self.starts(lanes, slot)).transpose(),
        };
        let lane =
            |(first, tasks): (&&Task, &&[TaskId])| Lane { core: first.core, turns: tasks.len() };
        Ok(Launch {
            bases: Slot::all().take(firsts[0].slots.len()).map(base).collect::<Result<_>>()?,
            lanes: firsts.iter().zip(lanes).map(lane).collect(),
        })
    }

    fn has_groups(&self, task: &Task) -> bool {
        self.plan.routines[task.routine].uses(super::Unit::Matrix)
    }

    fn starts(&self, lanes: &[&[TaskId]], slot: Slot) -> Result<Grid> {
        let start = |&task: &TaskId| {
            let unbound = || Error::Internal(format!("a task lacks its {slot}"));
            Ok(self.address(self.plan.tasks[task].spot(slot).ok_or_else(unbound)?)?.into())
        };
        let columns: Result<Vec<Vec<i64>>> =
            lanes.iter().map(|tasks| tasks.iter().map(start).collect()).collect();
        Ok(Grid::from_columns(&columns?, 0))
    }
}

fn first_groups(lanes: &[&Task]) -> Grid {
    let alike = lanes.chunk_by(|a, b| a.first_group == b.first_group);
    Grid::from_intervals(
        alike.map(|lanes| Interval { lanes: lanes.len(), value: lanes[0].first_group as i64 }),
    )
}
