//! Reading and writing a *bundle*: the folder that a model is compiled into. `docs/bundle.md` has
//! the formats. This crate does not know how a bundle was compiled.
//!
//! | Files | Hold |
//! |---|---|
//! | `manifest.rs`, `state.rs`, `decoding.rs` | `manifest.json`: ports, weights, and what lasts between samples |
//! | `programs.rs`, `debug.rs` | The chip with its programs, and the layer of each instruction |
//! | `segments.rs` | A bundle of bundles, for a model that is larger than the chip |
//! | `validate/`, `migrate.rs` | What is checked on reading, and the older formats |
//! | `writer.rs`, `staging.rs`, `contents.rs` | Replacing a bundle whole, and keeping the user's files in it |
//! | `census.rs` | Counts and listings of instructions |

mod census;
mod contents;
mod debug;
mod decoding;
mod fidelity;
mod io;
mod manifest;
mod migrate;
mod programs;
mod segments;
mod staging;
mod state;
mod validate;
mod writer;

pub use census::{Census, ComputeUnit, Counts, listing};
pub use contents::{is_part_of_one, is_standard, record_view, release_view, remove};
pub use debug::{DebugInfo, Piece, Probe};
pub use decoding::{Decoding, Mask, Role, Roles};
pub use fidelity::{Fidelity, FidelityRun, OutputFidelity};
pub use io::read_blocks;
pub use manifest::{
    CONTEXT_FORMAT_VERSION, Constant, FORMAT_VERSION, Group, Host, Manifest, MeasuredActivity,
    Numerics, PinnedBits, Port, Quantization, RangeCheck, Readout, Refinement, SegmentEntry,
};
pub use programs::Programs;
pub use segments::{Segments, segment_folder};
pub use state::{Context, Kept, Pair, Region, Resident, State};
pub use writer::Writer;

use io::{damaged, map_file, read_file};
use pimc_base::Result;
use std::path::Path;

const CONFIG: &str = "config.json";
const CHIP: &str = "chip.json";
const MANIFEST: &str = "manifest.json";
const DEBUG: &str = "debug.json";
/// The file of weights and constants.
pub const DATA: &str = "data.bin";

/// Everything that execution needs, checked to be consistent. Debug information is read apart.
pub struct MappedBundle {
    pub programs: Programs,
    pub manifest: Manifest,
    /// The bytes of `data.bin`.
    pub data: memmap2::Mmap,
}

/// All of a bundle's state, in whichever of its segments.
pub fn pairs(dir: &Path) -> Result<Vec<Pair>> {
    Ok(match Segments::read(dir)? {
        Some(segments) => segments.pairs().cloned().collect(),
        None => Manifest::read(dir)?.pairs().cloned().collect(),
    })
}

/// The ONNX files of what runs on the host.
pub struct HostParts {
    pub before: Option<Vec<u8>>,
    pub after: Option<Vec<u8>>,
}

impl HostParts {
    pub fn read(dir: &Path, names: &Host) -> Result<Self> {
        let read = |name: &Option<String>| name.as_ref().map(|name| read_file(&dir.join(name)));
        Ok(Self {
            before: read(&names.before).transpose()?,
            after: read(&names.after).transpose()?,
        })
    }
}

impl MappedBundle {
    /// Reads a bundle that is not in segments, or one segment.
    pub fn read(dir: &Path) -> Result<Self> {
        let manifest = Manifest::read(dir)?;
        let mut programs = Programs::read(dir)?;
        programs.target = validate::target(&manifest, &programs.target)
            .map_err(|cause| damaged(&dir.join(MANIFEST), cause))?;
        let data = map_file(&dir.join(DATA))?;
        validate::manifest(&manifest, &programs, data.len() as u64)
            .map_err(|cause| damaged(&dir.join(MANIFEST), cause))?;
        Ok(Self { programs, manifest, data })
    }

    /// The bytes of a group's matrix.
    pub fn weights(&self, group: &Group) -> &[u8] {
        let bytes = group.rows * group.cols * self.manifest.weight_bytes() as usize;
        &self.data[group.offset as usize..][..bytes]
    }
}

impl Manifest {
    /// Reads the manifest of the bundle in `dir`. [`MappedBundle::read`] also checks it.
    pub fn read(dir: &Path) -> Result<Self> {
        if !segments::is_in_segments(dir) {
            programs::require_folder(dir)?;
        }
        migrate::read_manifest(&dir.join(MANIFEST))
    }
}
