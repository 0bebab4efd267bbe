//! The files that a user names: no output may destroy one, and no input may change under a batch.

mod guard;
mod input;
mod kind;
mod snapshot;

pub use guard::{Output, guard, guard_bundle};
pub use input::Input;
pub use kind::{JOURNAL_HEADER, Kind};
pub use snapshot::{Fingerprint, Snapshot, Snapshots, sha256};
