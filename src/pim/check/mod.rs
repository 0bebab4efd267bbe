//! The program checker. It replays each core's order, and shares no logic with the scheduler or the
//! allocator. A failure is a bug of the compiler, and so an internal error.
//!
//! [`Program::check`] proves the structure of a program:
//! - every operation of every step runs once, on the core that it belongs to ([`counts`]);
//! - buffers lie inside the scratchpad, and no two that are live overlap ([`addresses`]);
//! - every transfer stays inside its buffers, and every task is given its own buffers' addresses;
//! - each state is overwritten once, after all that reads it, and resident constants never are
//!   ([`persistent`]);
//! - the two sides of every message pair up, in one order over the whole chip ([`messages`]).
//!
//! [`Program::check_dataflow`] builds on that, and proves that every read finds the right data
//! ([`dataflow`]).

mod addresses;
mod counts;
mod dataflow;
mod messages;
mod persistent;
#[cfg(test)]
mod tests;

use super::{BufferId, CallId, Program};
use crate::spatial::{Mapping, Network};
use index_vec::{IndexVec, index_vec};
use pimc_base::{Error, Result};
use pimc_target::{CoreId, Target};
use rayon::prelude::*;
use std::fmt::Display;
use std::ops::RangeInclusive;

/// What the plan gives one core.
#[derive(Clone, Default)]
struct Share {
    calls: Vec<CallId>,
    persistent: Vec<BufferId>,
}

/// A call, and its first and last run in a core's order.
struct Activity {
    call: CallId,
    runs: RangeInclusive<usize>,
}

impl Program {
    /// Proves that the program is well formed.
    pub fn check(&self, target: &Target) -> Result<()> {
        let operations = counts::by_routine(&self.plan)?;
        let check_core = |(core, share): (usize, &Share)| {
            let core = CoreId::new(core);
            let activities = counts::check(self, core, &share.calls, &operations)?;
            persistent::check(self, core, &activities, &share.persistent)?;
            let capacity = target.core(core).local_bytes();
            addresses::check(self, core, &activities, &share.persistent, capacity)
        };
        // Collected whole, so that the error is the first core's whatever the thread count.
        let (of_messages, of_cores): (_, Vec<_>) = rayon::join(
            || messages::in_global_order(self, |_, _| Ok(())),
            || self.shares().raw.par_iter().enumerate().map(check_core).collect(),
        );
        of_cores.into_iter().chain([of_messages]).collect()
    }

    /// Proves that every operation reads the data that `network` and `mapping` mean it to. The
    /// program must have passed [`Self::check`].
    pub fn check_dataflow(&self, network: &Network, mapping: &Mapping) -> Result<()> {
        dataflow::check(self, network, mapping)
    }

    fn shares(&self) -> IndexVec<CoreId, Share> {
        let mut shares: IndexVec<CoreId, Share> =
            index_vec![Share::default(); self.schedule.orders.len()];
        for call in self.plan.calls.indices() {
            self.plan.cores(call).for_each(|core| shares[core].calls.push(call));
        }
        for (id, buffer) in self.plan.buffers.iter_enumerated() {
            if buffer.persistent.is_some() {
                shares[buffer.core].persistent.push(id);
            }
        }
        shares
    }
}

#[cold]
fn broken(what: impl Display) -> Error {
    Error::Internal(format!("program: {what}"))
}
