//! One order of all cores' operations, in which each `send` meets its `recv`.

use super::broken;
use crate::pim::{OpRun, Program};
use index_vec::{IndexVec, index_vec};
use pimc_base::Result;
use pimc_target::CoreId;

/// How far a core has come in its order.
#[derive(Clone, Copy, Default)]
struct Cursor {
    run: usize,
    /// The operations of that run that have run.
    done: u16,
}

/// Visits every operation of the chip, a run at a time, and a message once for both of its cores.
///
/// A core runs until it comes to a message. If its peer stands at the same one, both go on.
/// Otherwise it waits for the peer to come. A core that is left waiting at the end is deadlocked.
pub fn in_global_order(
    program: &Program,
    mut visit: impl FnMut(CoreId, OpRun) -> Result<()>,
) -> Result<()> {
    let orders = &program.schedule.orders;
    let mut cursors: IndexVec<CoreId, Cursor> = index_vec![Cursor::default(); orders.len()];
    let next = |cursors: &IndexVec<CoreId, Cursor>, core: CoreId| {
        let run = *orders[core].get(cursors[core].run)?;
        Some(OpRun { count: run.count - cursors[core].done, ..run })
    };
    let mut runnable: Vec<CoreId> = orders.indices().rev().collect();
    while let Some(core) = runnable.pop() {
        while let Some(own) = next(&cursors, core) {
            let Some(peer) = program.plan.cores(own.call).find(|&other| other != core) else {
                visit(core, own)?;
                cursors[core].run += 1;
                continue;
            };
            let Some(theirs) = next(&cursors, peer).filter(|theirs| theirs.call == own.call) else {
                break;
            };
            let count = own.count.min(theirs.count);
            visit(core, OpRun { count, ..own })?;
            cursors[core].advance(count, own.count);
            cursors[peer].advance(count, theirs.count);
            runnable.push(peer);
        }
    }
    match orders.indices().find_map(|core| Some((core, next(&cursors, core)?.call))) {
        Some((core, call)) => Err(broken(format!("{core} waits for ever at the message {call}"))),
        None => Ok(()),
    }
}

impl Cursor {
    /// By `count` of the `left` operations of its run.
    fn advance(&mut self, count: u16, left: u16) {
        self.done += count;
        if count == left {
            *self = Self { run: self.run + 1, done: 0 };
        }
    }
}
