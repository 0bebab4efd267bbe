//! The plan: every buffer, task and transfer, made from the flows before any has a time or an address.

mod constants;
mod cut;
mod global;
mod groups;
mod lasting;
mod operands;
mod pattern;

pub use cut::plan;
pub use global::{BlockId, ConstantBlock, GlobalLayout};
pub use groups::ArrayGroup;
pub use pattern::{Extent, Pattern};

use super::flow::{EdgeId, StopId, Way, Ways};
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
    /// The ways of each edge that some block takes.
    pub taken: IndexVec<EdgeId, Ways>,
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
    /// The calls that fill it, by the first byte that each writes.
    pub writers: Range<CallId>,
    /// For constants, which can always be loaded again.
    pub block: Option<BlockId>,
    pub lasting: Option<Lasting>,
}

/// What a buffer holds before a sample starts. It has one place for good.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lasting {
    /// A state's buffers are its tiles, in order.
    State(StateId),
    /// The constants that are at this address of global memory too.
    Constants { address: u64 },
}

/// A byte of a buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Spot {
    pub buffer: BufferId,
    pub core: CoreId,
    pub offset: u32,
}

/// What the scheduler orders.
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
    pub first_group: usize,
    /// By the index of the slot.
    pub slots: Box<[Option<Spot>]>,
}

/// One block's way along an edge.
#[derive(Debug, Clone, Copy)]
pub struct Transfer {
    pub edge: EdgeId,
    pub carry: Carry,
    pub pattern: PatternId,
}

#[derive(Debug, Clone, Copy)]
pub enum Carry {
    Copy { from: Spot, to: Spot },
    Mesh { from: Spot, to: Spot },
    Load { address: u64, to: Spot },
    Store { from: Spot, address: u64 },
    Fill { byte: i8, to: Spot },
}

/// A task, a load or a store, with the transfers that bring its operands.
#[derive(Debug, Clone)]
pub struct Job {
    pub fetches: Range<CallId>,
    /// `None` where the result is there from the start.
    pub call: Option<CallId>,
    pub core: CoreId,
    pub wave: WaveId,
    /// It may overhang the tensor's last column.
    pub block: Block,
    pub result: Option<BufferId>,
    /// Otherwise the result is one term of a sum.
    pub is_final: bool,
}

/// Jobs that can run side by side.
#[derive(Debug, Clone)]
pub struct Wave {
    pub layer: LayerId,
    pub jobs: Range<JobId>,
    /// The transfers that bring the constants which its cores lack.
    pub supplies: Range<CallId>,
    /// The wave before it, and then the last that it reads of each layer, latest layer first.
    pub needs: Vec<WaveId>,
}

/// A call's use of a buffer.
#[derive(Debug, Clone, Copy)]
pub struct Use {
    pub spot: Spot,
    pub writes: bool,
}

impl Plan {
    #[inline]
    pub fn uses(&self, call: CallId) -> impl Iterator<Item = Use> + Clone {
        let (slots, carry) = match self.calls[call].work {
            Work::Task(task) => (&self.tasks[task].slots[..], None),
            Work::Transfer(transfer) => (&[][..], Some(transfer.carry)),
        };
        let ends = [carry.and_then(Carry::from), carry.and_then(Carry::to)];
        let all = 0..if carry.is_some() { ends.len() } else { slots.len() };
        all.filter_map(move |nth| match carry {
            Some(_) => Some(Use { spot: ends[nth]?, writes: nth == 1 }),
            None => Some(Use { spot: slots[nth]?, writes: nth <= Slot::Scratch.index() }),
        })
    }

    /// Those of its uses that are in one core's scratchpad.
    #[inline]
    pub fn uses_on(&self, call: CallId, core: CoreId) -> impl Iterator<Item = Use> + Clone {
        self.uses(call).filter(move |one| one.spot.core == core)
    }

    /// The same, less the buffers that last.
    #[inline]
    pub fn passing_uses_on(&self, call: CallId, core: CoreId) -> impl Iterator<Item = Use> + Clone {
        self.uses_on(call, core).filter(|one| self.buffers[one.spot.buffer].lasting.is_none())
    }

    /// For the mesh, the sender and then the receiver.
    #[inline]
    pub fn cores(&self, call: CallId) -> impl Iterator<Item = CoreId> + use<> {
        let (first, second) = match self.calls[call].work {
            Work::Task(task) => (self.tasks[task].core, None),
            Work::Transfer(Transfer { carry: Carry::Mesh { from, to }, .. }) => {
                (from.core, Some(to.core))
            }
            Work::Transfer(transfer) => (transfer.carry.core(), None),
        };
        std::iter::once(first).chain(second)
    }

    pub fn start_of(&self, buffer: BufferId) -> Spot {
        Spot { buffer, core: self.buffers[buffer].core, offset: 0 }
    }

    /// On all cores together. Each becomes at least one instruction.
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
    pub fn transfer(&self) -> Option<Transfer> {
        match self.work {
            Work::Transfer(transfer) => Some(transfer),
            Work::Task(_) => None,
        }
    }

    /// Of the buffer that it fills.
    #[inline]
    pub fn first_byte(&self) -> u32 {
        self.transfer().and_then(|transfer| transfer.carry.to()).map_or(0, |to| to.offset)
    }
}

impl Task {
    #[inline]
    pub fn spot(&self, slot: Slot) -> Option<Spot> {
        *self.slots.get(slot.index())?
    }
}

impl Spot {
    pub fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes as u32, ..self }
    }
}

impl Carry {
    #[inline]
    pub fn from(self) -> Option<Spot> {
        match self {
            Self::Copy { from, .. } | Self::Mesh { from, .. } | Self::Store { from, .. } => {
                Some(from)
            }
            Self::Load { .. } | Self::Fill { .. } => None,
        }
    }

    #[inline]
    pub fn to(self) -> Option<Spot> {
        match self {
            Self::Copy { to, .. } | Self::Mesh { to, .. } => Some(to),
            Self::Load { to, .. } | Self::Fill { to, .. } => Some(to),
            Self::Store { .. } => None,
        }
    }

    pub fn spots_mut(&mut self) -> impl Iterator<Item = &mut Spot> {
        let (first, second) = match self {
            Self::Copy { from, to } | Self::Mesh { from, to } => (from, Some(to)),
            Self::Load { to, .. } | Self::Fill { to, .. } => (to, None),
            Self::Store { from, .. } => (from, None),
        };
        std::iter::once(first).chain(second)
    }

    /// For the mesh, the sender.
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

    pub fn way(self) -> Way {
        match self {
            Self::Copy { .. } => Way::Copy,
            Self::Mesh { .. } => Way::Mesh,
            Self::Load { .. } => Way::Load,
            Self::Store { .. } => Way::Store,
            Self::Fill { .. } => Way::Fill,
        }
    }
}

/// The ids of a range, in order.
pub fn ids<I: index_vec::Idx>(
    range: &Range<I>,
) -> impl DoubleEndedIterator<Item = I> + Clone + use<I> {
    (range.start.index()..range.end.index()).map(I::from_usize)
}
