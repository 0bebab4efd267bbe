//! The buffers that persist from one sample to the next are left fit for the next.

use super::{Activity, broken};
use crate::pim::{BufferId, Persistent, Program};
use pimc_base::Result;
use pimc_target::CoreId;
use rustc_hash::FxHashMap;

/// What one core's program does to one such buffer. Times are places in its order of runs.
#[derive(Default)]
struct History {
    last_read: Option<usize>,
    first_write: Option<usize>,
    bytes_written: u64,
}

pub fn check(
    program: &Program,
    core: CoreId,
    activities: &[Activity],
    persistent: &[BufferId],
) -> Result<()> {
    if persistent.is_empty() {
        return Ok(());
    }
    let plan = &program.plan;
    let mut histories = FxHashMap::from_iter(persistent.iter().map(|&id| (id, History::default())));
    for Activity { call, runs } in activities {
        let bytes =
            plan.calls[*call].transfer().map_or(0, |one| plan.patterns[one.pattern].bytes());
        for one in plan.uses_on(*call, core) {
            let Some(history) = histories.get_mut(&one.location.buffer) else { continue };
            if one.writes {
                let first = history.first_write.get_or_insert(*runs.start());
                *first = *runs.start().min(first);
                history.bytes_written += bytes;
            } else {
                history.last_read = history.last_read.max(Some(*runs.end()));
            }
        }
    }
    for id in persistent {
        let History { last_read, first_write, bytes_written } = histories[id];
        let buffer = &plan.buffers[*id];
        let fault = match buffer.persistent {
            Some(Persistent::Context(_)) if first_write.is_some() => {
                format!("the context in {id} is overwritten")
            }
            Some(Persistent::State(_)) if bytes_written != buffer.bytes as u64 => {
                format!("the state in {id} is not overwritten once")
            }
            Some(Persistent::State(_)) if last_read >= first_write => {
                format!("the state in {id} is read after it is overwritten")
            }
            Some(Persistent::Constants { .. }) if first_write.is_some() => {
                format!("the constants in {id} are overwritten")
            }
            _ => continue,
        };
        return Err(broken(fault));
    }
    Ok(())
}
