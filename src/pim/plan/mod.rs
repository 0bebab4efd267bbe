//! The plan: every buffer, task and transfer, made from the flows before any has a time or an address.
//!
//! A layer's result is cut into tiles, and each tile is a *job* for one lane: a *task* that computes
//! it, with the *transfers* that bring the task's operands. Tasks and transfers are the *calls* that
//! the scheduler orders. One job for each lane of a layer is a *wave*.
//!
//! | File | What it adds to the plan |
//! |---|---|
//! | [`builder`] | Any one buffer, transfer, task or wave |
//! | [`jobs`] | The jobs of each layer |
//! | [`operands`] | The views and transfers that bring a job's operands |
//! | [`relay`] | In a step, operands that cores pass on to each other |
//! | [`constants`] | The same for its constants |
//! | [`persistent`] | State, and the constants that stay beside it |
//! | [`pattern`] | How a transfer is cut into instructions |
//! | [`groups`], [`global`] | The numbers of array groups, and the layout of global memory |

mod builder;
mod constants;
mod global;
mod groups;
mod jobs;
mod operands;
mod pattern;
mod persistent;
mod relay;
#[cfg(test)]
mod tests;

pub use global::{BlockId, ConstantBlock, GlobalLayout};
pub use groups::ArrayGroup;
pub use jobs::plan;
pub use pattern::{Chunk, Pattern};

use super::flow::{EdgeId, StopId, Transport, Transports};
use super::kernel::{Routine, Slot};
use crate::spatial::{Block, LayerId, StateId};
use index_vec::IndexVec;
use pimc_target::{CoreId, Node, Operation, SharedCosts};
use std::ops::Range;

index_vec::define_index_type! {
    pub struct BufferId = u32;
    DISPLAY_FORMAT = "b{}";
}

index_vec::define_index_type! {
    pub struct CallId = u32;
    DISPLAY_FORMAT = "c{}";
}

index_vec::define_index_type! {
    pub struct TaskId = u32;
}

index_vec::define_index_type! {
    pub struct RoutineId = u32;
    DISPLAY_FORMAT = "r{}";
}

index_vec::define_index_type! {
    pub struct PatternId = u32;
}

index_vec::define_index_type! {
    pub struct JobId = u32;
}

index_vec::define_index_type! {
    pub struct WaveId = u32;
}

#[derive(Debug, Clone, Default)]
pub struct Plan {
    pub buffers: IndexVec<BufferId, Buffer>,
    pub calls: IndexVec<CallId, Call>,
    pub tasks: IndexVec<TaskId, Task>,
    pub routines: IndexVec<RoutineId, Routine>,
    pub patterns: IndexVec<PatternId, Pattern>,
    pub jobs: IndexVec<JobId, Job>,
    /// A layer's waves are adjacent, and in order.
    pub waves: IndexVec<WaveId, Wave>,
    pub groups: IndexVec<CoreId, Vec<ArrayGroup>>,
    pub global: GlobalLayout,
    /// For each edge, those of its transports that some block takes.
    pub taken: IndexVec<EdgeId, Transports>,
}

/// Dense bytes in one core's scratchpad.
#[derive(Debug, Clone)]
pub struct Buffer {
    pub core: CoreId,
    pub bytes: usize,
    /// Its last bytes, which an `mvmul` claims but nothing writes.
    pub overhang: usize,
    pub stop: StopId,
    /// The layer that it was made for.
    pub layer: LayerId,
    /// The calls that fill it, in the order of the first byte that each writes.
    pub writers: Range<CallId>,
    /// The constants that it holds, which need no spill since they can be loaded again.
    pub constants: Option<BlockId>,
    pub persistent: Option<Persistent>,
}

/// What a buffer holds that persists from one sample to the next. It has one address for good.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Persistent {
    /// A state's buffers are its tiles, in order.
    State(StateId),
    /// The same, for an input that no sample overwrites.
    Context(StateId),
    /// The constants that are at this address of global memory too.
    Constants { address: u64 },
}

/// A byte of a buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Location {
    pub buffer: BufferId,
    pub core: CoreId,
    pub offset: u32,
}

/// A task or a transfer: what the scheduler orders.
#[derive(Debug, Clone, Copy)]
pub struct Call {
    pub layer: LayerId,
    pub work: Work,
}

#[derive(Debug, Clone, Copy)]
pub enum Work {
    Task(TaskId),
    Transfer(Transfer),
}

/// One run of a routine, which makes one tile.
#[derive(Debug, Clone)]
pub struct Task {
    pub routine: RoutineId,
    pub core: CoreId,
    /// Which copy or slice of the layer runs it.
    pub lane: usize,
    /// The number, on its core, of its lane's first array group.
    pub first_group: usize,
    /// By the index of the slot.
    pub slots: Box<[Option<Location>]>,
}

/// The move of one block along an edge of a flow.
#[derive(Debug, Clone, Copy)]
pub struct Transfer {
    pub edge: EdgeId,
    pub movement: Movement,
    pub pattern: PatternId,
}

/// Where a transfer's first byte comes from, and where it goes.
#[derive(Debug, Clone, Copy)]
pub enum Movement {
    Copy { from: Location, to: Location },
    Mesh { from: Location, to: Location },
    Load { address: u64, to: Location },
    Store { from: Location, address: u64 },
    Fill { byte: i8, to: Location },
}

/// A task, a load or a store, with the transfers that bring its operands.
#[derive(Debug, Clone)]
pub struct Job {
    pub fetches: Range<CallId>,
    /// `None` where the result is there from the start.
    pub call: Option<CallId>,
    pub core: CoreId,
    pub wave: WaveId,
    /// The part of the layer that it makes. It may overhang the tensor's last column.
    pub block: Block,
    pub result: Option<BufferId>,
    /// Whether the result is the layer's. Otherwise it is one slice's term of a sum.
    pub is_final: bool,
}

/// Jobs that can run side by side.
#[derive(Debug, Clone)]
pub struct Wave {
    pub layer: LayerId,
    pub jobs: Range<JobId>,
    /// The transfers that bring the constants which its cores lack.
    pub constant_transfers: Range<CallId>,
    /// The wave before it, and then the last that it reads of each layer, latest layer first.
    pub needs: Vec<WaveId>,
}

/// A call's use of a buffer.
#[derive(Debug, Clone, Copy)]
pub struct Use {
    pub location: Location,
    pub writes: bool,
}

impl Plan {
    /// Each slot of a task, or the source and the destination of a transfer.
    #[inline]
    pub fn uses(&self, call: CallId) -> impl Iterator<Item = Use> + Clone {
        let (slots, ends) = match self.calls[call].work {
            Work::Task(task) => (&self.tasks[task].slots[..], [None; 2]),
            Work::Transfer(Transfer { movement, .. }) => {
                (&[][..], [movement.from(), movement.to()])
            }
        };
        // One flat loop, since this is hot and chained iterators are slow.
        let is_task = !slots.is_empty();
        (0..slots.len().max(ends.len())).filter_map(move |nth| {
            if is_task {
                Some(Use { location: slots[nth]?, writes: nth <= Slot::Scratch.index() })
            } else {
                Some(Use { location: ends[nth]?, writes: nth == 1 })
            }
        })
    }

    /// Those of its uses that are in one core's scratchpad.
    #[inline]
    pub fn uses_on(&self, call: CallId, core: CoreId) -> impl Iterator<Item = Use> + Clone {
        self.uses(call).filter(move |one| one.location.core == core)
    }

    /// The core that runs it or, for a message, the sender and then the receiver.
    #[inline]
    pub fn cores(&self, call: CallId) -> impl Iterator<Item = CoreId> + use<> {
        let (first, second) = match self.calls[call].work {
            Work::Task(task) => (self.tasks[task].core, None),
            Work::Transfer(Transfer { movement: Movement::Mesh { from, to }, .. }) => {
                (from.core, Some(to.core))
            }
            Work::Transfer(transfer) => (transfer.movement.core(), None),
        };
        std::iter::once(first).chain(second)
    }

    pub fn start_of(&self, buffer: BufferId) -> Location {
        Location { buffer, core: self.buffers[buffer].core, offset: 0 }
    }

    /// The operations on all cores together. Each becomes at least one instruction.
    pub fn operations(&self) -> u64 {
        let each: IndexVec<RoutineId, u64> =
            self.routines.iter().map(Routine::operations).collect();
        let of = |(id, call): (CallId, &Call)| match call.work {
            Work::Task(task) => each[self.tasks[task].routine],
            Work::Transfer(one) => {
                (self.patterns[one.pattern].len() * self.cores(id).count()) as u64
            }
        };
        self.calls.iter_enumerated().map(of).sum()
    }
}

impl Call {
    #[inline]
    pub fn is_task(&self) -> bool {
        matches!(self.work, Work::Task(_))
    }

    #[inline]
    pub fn transfer(&self) -> Option<Transfer> {
        match self.work {
            Work::Transfer(transfer) => Some(transfer),
            Work::Task(_) => None,
        }
    }

    /// The first byte that it writes, of the buffer that it fills.
    #[inline]
    pub fn first_byte(&self) -> u32 {
        self.transfer().and_then(|transfer| transfer.movement.to()).map_or(0, |to| to.offset)
    }
}

impl Task {
    #[inline]
    pub fn location(&self, slot: Slot) -> Option<Location> {
        *self.slots.get(slot.index())?
    }
}

impl Location {
    pub fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u32, ..self }
    }
}

impl Movement {
    #[inline]
    pub fn from(self) -> Option<Location> {
        match self {
            Self::Copy { from, .. } | Self::Mesh { from, .. } | Self::Store { from, .. } => {
                Some(from)
            }
            Self::Load { .. } | Self::Fill { .. } => None,
        }
    }

    #[inline]
    pub fn to(self) -> Option<Location> {
        match self {
            Self::Copy { to, .. } | Self::Mesh { to, .. } => Some(to),
            Self::Load { to, .. } | Self::Fill { to, .. } => Some(to),
            Self::Store { .. } => None,
        }
    }

    pub fn locations_mut(&mut self) -> impl Iterator<Item = &mut Location> {
        let (first, second) = match self {
            Self::Copy { from, to } | Self::Mesh { from, to } => (from, Some(to)),
            Self::Load { to, .. } | Self::Fill { to, .. } => (to, None),
            Self::Store { from, .. } => (from, None),
        };
        std::iter::once(first).chain(second)
    }

    /// The core that runs it. For a message, that is the sender.
    #[inline]
    pub fn core(self) -> CoreId {
        match self {
            Self::Copy { from, .. } | Self::Mesh { from, .. } | Self::Store { from, .. } => {
                from.core
            }
            Self::Load { to, .. } | Self::Fill { to, .. } => to.core,
        }
    }

    /// What one of its cores does to move `bytes`.
    #[inline]
    pub fn operation(self, shared: &SharedCosts, core: CoreId, bytes: usize) -> Operation {
        let route = |to: Node| shared.route(core, to);
        match self {
            Self::Copy { .. } => Operation::Copy { bytes },
            Self::Fill { .. } => Operation::Fill { bytes },
            Self::Load { .. } => Operation::Load { bytes, route: route(Node::GLOBAL) },
            Self::Store { .. } => Operation::Store { bytes, route: route(Node::GLOBAL) },
            Self::Mesh { from, to } if from.core == core => {
                Operation::Send { bytes, route: route(to.core.into()) }
            }
            Self::Mesh { from, .. } => Operation::Recv { bytes, route: route(from.core.into()) },
        }
    }

    pub fn transport(self) -> Transport {
        match self {
            Self::Copy { .. } => Transport::Copy,
            Self::Mesh { .. } => Transport::Mesh,
            Self::Load { .. } => Transport::Load,
            Self::Store { .. } => Transport::Store,
            Self::Fill { .. } => Transport::Fill,
        }
    }
}

/// The ids of a range, in order.
pub fn ids<I: index_vec::Idx>(
    range: &Range<I>,
) -> impl DoubleEndedIterator<Item = I> + Clone + use<I> {
    (range.start.index()..range.end.index()).map(I::from_usize)
}
