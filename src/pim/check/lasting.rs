//! The checks of buffers that last from one sample to the next.

use super::{Life, Seen, broken};
use crate::pim::plan::BufferId;
use crate::pim::{CallId, Lasting, Program};
use index_vec::IndexVec;
use pimc_base::Result;
use pimc_target::CoreId;
use rustc_hash::FxHashMap;

/// What one core's program does to one such buffer.
#[derive(Default)]
struct History {
    last_read: Option<usize>,
    first_write: Option<usize>,
    bytes_written: u64,
}

impl Program {
    pub(super) fn lasting_by_core(&self) -> IndexVec<CoreId, Vec<BufferId>> {
        let mut all: IndexVec<CoreId, Vec<BufferId>> =
            self.schedule.orders.iter().map(|_| vec![]).collect();
        let lasting =
            self.plan.buffers.iter_enumerated().filter(|(_, held)| held.lasting.is_some());
        lasting.for_each(|(id, held)| all[held.core].push(id));
        all
    }

    pub(super) fn whole_life(&self, buffer: BufferId) -> Result<Life> {
        let start = u64::from(self.address(self.plan.start_of(buffer))?);
        Ok(Life {
            buffer,
            bursts: 0..=usize::MAX,
            bytes: start..start + self.plan.buffers[buffer].bytes as u64,
        })
    }

    pub(super) fn check_overwrites(
        &self,
        core: CoreId,
        calls: &[CallId],
        seen: &FxHashMap<CallId, Seen>,
        lasting: &[BufferId],
    ) -> Result<()> {
        let mut histories =
            FxHashMap::from_iter(lasting.iter().map(|&id| (id, History::default())));
        for call in calls.iter().filter(|_| !lasting.is_empty()) {
            let bytes = self.plan.calls[*call]
                .transfer()
                .map_or(0, |one| self.plan.patterns[one.pattern].bytes());
            for one in self.plan.uses_on(*call, core) {
                let Some(history) = histories.get_mut(&one.spot.buffer) else { continue };
                let bursts = &seen[call].bursts;
                if one.writes {
                    history.first_write =
                        history.first_write.into_iter().chain([*bursts.start()]).min();
                    history.bytes_written += bytes;
                } else {
                    history.last_read = history.last_read.max(Some(*bursts.end()));
                }
            }
        }
        for buffer in lasting {
            let History { last_read, first_write, bytes_written } = &histories[buffer];
            let held = &self.plan.buffers[*buffer];
            match held.lasting {
                Some(Lasting::State(_)) if *bytes_written != held.bytes as u64 => {
                    return broken(format!("the state in {buffer} is not overwritten once"));
                }
                Some(Lasting::State(_)) if last_read >= first_write => {
                    return broken(format!(
                        "the state in {buffer} is read after it is overwritten"
                    ));
                }
                Some(Lasting::Constants { .. }) if first_write.is_some() => {
                    return broken(format!("the constants in {buffer} are overwritten"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
