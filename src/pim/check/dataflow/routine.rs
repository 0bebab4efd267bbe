//! Runs a routine once, in its own order, and keeps what every task of it must then observe.
//!
//! A schedule may reorder a task's operations between units, but not within one. So what an
//! operation depends on can be said in counts: "the first five `mvmul`s have run".

use super::intervals::IntervalMap;
use crate::pim::check::broken;
use crate::pim::kernel::Routine;
use crate::pim::plan::RoutineId;
use crate::pim::{Address, Instance, Op, Slot, Unit};
use pimc_base::Result;
use smallvec::{SmallVec, smallvec};
use std::ops::Range;

const UNITS: usize = Unit::ALL.len();

#[derive(Default)]
pub struct Summary {
    /// For each unit, in the order of its operations.
    pub effects: [Vec<Effect>; UNITS],
    pub operations: u64,
    /// It writes this many bytes of its result, with no gaps.
    pub result_bytes: usize,
    /// How far it reaches into its scratch buffer, and into its lane's array groups.
    pub scratch_bytes: usize,
    pub groups: usize,
}

/// What an operation needs or does, beyond its task's private memory.
pub struct Effect {
    /// The index of the operation among its unit's.
    pub operation: u32,
    pub kind: EffectKind,
}

pub enum EffectKind {
    /// This operation of another unit touches the same bytes, and must have run.
    Follows(OperationId),
    /// It reads these bytes of an operand, or of the constants.
    Reads(Slot, Range<u32>),
    /// It is the last to write these bytes of the result.
    Completes(Range<u32>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OperationId {
    pub unit: Unit,
    pub index: u32,
}

/// The bytes that one operation touches at one address.
pub struct Footprint {
    pub slot: Slot,
    pub bytes: Range<usize>,
}

/// Who last touched each byte of the result, or of the scratch buffer.
#[derive(Default)]
struct History {
    writers: IntervalMap<Option<OperationId>>,
    /// For each unit, the count of its operations up to the last reader.
    readers: [IntervalMap<u32>; UNITS],
}

#[derive(Default)]
struct Interpreter {
    summary: Summary,
    result: History,
    scratch: History,
    done: [u32; UNITS],
    /// For each unit, how many of each other unit's operations it is already known to follow.
    followed: [[u32; UNITS]; UNITS],
}

/// Fails if the routine reads a byte of its own before it has written it, writes where it may only
/// read, or leaves a gap in its result.
pub fn summarize(id: RoutineId, routine: &Routine) -> Result<Summary> {
    let mut interpreter = Interpreter::default();
    for instance in routine.unrolled() {
        let located =
            |what| broken(format!("{id} of {}, `{}`: {what}", routine.layer, instance.op));
        interpreter.run(instance).map_err(located)?;
    }
    let Interpreter { mut summary, result, .. } = interpreter;
    for (bytes, writer) in result.writers.filled() {
        let Some(writer) = writer.filter(|_| bytes.start == summary.result_bytes) else {
            let gap = summary.result_bytes;
            return Err(broken(format!("{id} of {} never writes result+{gap}", routine.layer)));
        };
        summary.result_bytes = bytes.end;
        let kind = EffectKind::Completes(bytes.start as u32..bytes.end as u32);
        summary.effects[writer.unit as usize].push(Effect { operation: writer.index, kind });
    }
    // Stable, so that an operation reads before it writes.
    summary.effects.iter_mut().for_each(|all| all.sort_by_key(|effect| effect.operation));
    Ok(summary)
}

/// What an operation writes, and what it reads. A strided read counts with the elements that it
/// skips. An `mvmul` touches only its matrix's rows and columns, whatever the crossbars' size.
pub fn footprints(instance: Instance) -> (Footprint, SmallVec<[Footprint; 2]>) {
    let from = |address: Address, first: i64, bytes: usize| {
        let start = (instance.offset(address) + first) as usize;
        Footprint { slot: address.slot, bytes: start..start.saturating_add(bytes) }
    };
    let at = |address: Address, bytes: usize| from(address, 0, bytes);
    match *instance.op {
        Op::Mvmul { to, from, matrix, widths, .. } => (
            at(to, matrix.columns * widths.output_bytes()),
            smallvec![at(from, matrix.rows * widths.input_bytes())],
        ),
        Op::Elementwise { to, left, right, len, widths, .. } => {
            let mut reads = smallvec![at(left, len * widths.input_bytes())];
            if let Some(right) = right {
                SmallVec::push(&mut reads, at(right, len * widths.input_bytes()));
            }
            (at(to, len * widths.output_bytes()), reads)
        }
        Op::Dot { to, left, right, len, widths } => {
            let bytes = len * widths.input_bytes();
            (at(to, widths.output_bytes()), smallvec![at(left, bytes), at(right, bytes)])
        }
        Op::Mean { to, from, len, widths } => {
            (at(to, widths.output_bytes()), smallvec![at(from, len * widths.input_bytes())])
        }
        Op::Pick { to, from: first, len, stride, bits } => {
            let width = bits.div_ceil(8) as usize;
            let last = i64::from(stride) * ((len - 1) * width) as i64;
            let read = from(first, last.min(0), last.unsigned_abs() as usize + width);
            (at(to, len * width), smallvec![read])
        }
        Op::Copy { to, from, bytes } => (at(to, bytes), smallvec![at(from, bytes)]),
        Op::Fill { to, bytes, .. } => (at(to, bytes), smallvec![]),
    }
}

/// The instance of an operation, for a message.
pub fn find(routine: &Routine, id: OperationId) -> Option<Instance<'_>> {
    routine.unrolled().filter(|instance| instance.op.unit() == id.unit).nth(id.index as usize)
}

impl Interpreter {
    fn run(&mut self, instance: Instance) -> Result<(), String> {
        let unit = instance.op.unit();
        let id = OperationId { unit, index: self.done[unit as usize] };
        let (write, reads) = footprints(instance);
        // For each unit, the count of its operations that must come first.
        let mut earlier = [0; UNITS];
        for read in reads {
            self.read(id, read, &mut earlier)?;
        }
        self.write(id, write, &mut earlier)?;
        for other in Unit::ALL.into_iter().filter(|&other| other != unit) {
            let count = earlier[other as usize];
            if count > self.followed[unit as usize][other as usize] {
                self.followed[unit as usize][other as usize] = count;
                self.note(id, EffectKind::Follows(OperationId { unit: other, index: count - 1 }));
            }
        }
        if let Op::Mvmul { group, .. } = *instance.op {
            self.summary.groups = self.summary.groups.max(instance.offset(group) as usize + 1);
        }
        self.done[unit as usize] += 1;
        self.summary.operations += 1;
        Ok(())
    }

    fn read(
        &mut self,
        id: OperationId,
        Footprint { slot, bytes }: Footprint,
        earlier: &mut [u32; UNITS],
    ) -> Result<(), String> {
        if bytes.end > u32::MAX as usize {
            return Err(format!("reads before the start of {slot}"));
        }
        let Some(history) = self.history(slot) else {
            self.note(id, EffectKind::Reads(slot, bytes.start as u32..bytes.end as u32));
            return Ok(());
        };
        for (run, writer) in history.writers.runs(bytes.clone()) {
            let unwritten = || format!("reads {slot}+{}, which nothing has written", run.start);
            writer.ok_or_else(unwritten)?.add_to(earlier);
        }
        history.readers[id.unit as usize].set(bytes, id.index + 1);
        Ok(())
    }

    fn write(
        &mut self,
        id: OperationId,
        Footprint { slot, bytes }: Footprint,
        earlier: &mut [u32; UNITS],
    ) -> Result<(), String> {
        if slot == Slot::Scratch {
            self.summary.scratch_bytes = self.summary.scratch_bytes.max(bytes.end);
        }
        let history = self.history(slot).ok_or_else(|| format!("writes {slot}"))?;
        let writers = history.writers.runs(bytes.clone()).filter_map(|(_, writer)| writer);
        writers.for_each(|writer| writer.add_to(earlier));
        for other in (0..UNITS).filter(|&other| other != id.unit as usize) {
            for (_, count) in history.readers[other].runs(bytes.clone()) {
                earlier[other] = earlier[other].max(count);
            }
        }
        history.writers.set(bytes, Some(id));
        Ok(())
    }

    /// `None` for a slot that a task may only read.
    fn history(&mut self, slot: Slot) -> Option<&mut History> {
        match slot {
            Slot::Result => Some(&mut self.result),
            Slot::Scratch => Some(&mut self.scratch),
            _ => None,
        }
    }

    fn note(&mut self, id: OperationId, kind: EffectKind) {
        self.summary.effects[id.unit as usize].push(Effect { operation: id.index, kind });
    }
}

impl OperationId {
    /// Raises a count of each unit's operations until it takes in this one.
    fn add_to(self, counts: &mut [u32; UNITS]) {
        let count = &mut counts[self.unit as usize];
        *count = (self.index + 1).max(*count);
    }
}
