//! The files that a user names: no output may destroy one, and no input may change under a study.
//!
//! A command lists its [`Input`]s and [`Output`]s, and passes them to [`guard()`] before it does any
//! work. `kind.rs` tells an earlier output, which may be replaced, from any other file.
//! `snapshot/` holds the inputs of a study still, and `versioned.rs` reads back stored JSON.

mod guard;
mod input;
mod kind;
mod snapshot;
mod versioned;

pub use guard::{Output, guard, guard_bundle};
pub use input::Input;
pub(crate) use kind::JOURNAL_HEADER;
pub use kind::Kind;
pub use snapshot::Fingerprint;
pub(crate) use snapshot::{Inbox, Snapshot, Snapshotter, hex, sha256};
pub(crate) use versioned::Versioned;
