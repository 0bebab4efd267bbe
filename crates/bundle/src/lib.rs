//! Reading and writing the output folder. `docs/bundle.md` has the formats.

mod census;
mod contents;
mod debug;
mod decoding;
mod manifest;
mod programs;
mod segments;
mod staging;
mod state;
mod validate;
mod writer;

pub use census::{Census, Counts, listing};
pub use contents::{is_part_of_one, is_standard, read_blocks, record_view, release_view};
pub use debug::{DebugInfo, Piece, Probe};
pub use decoding::{Decoding, Mask, Role, Roles};
pub use manifest::{
    Constant, FORMAT_VERSION, Group, Host, Manifest, Numerics, PinnedBits, Port, Quantization,
    RangeCheck, Readout, Refinement, SegmentEntry,
};
pub use programs::Programs;
pub use segments::{Segments, segment_folder};
pub use state::{Pair, Region, Resident, State};
pub use writer::Writer;

use pimc_base::{Error, Result};
use serde::de::DeserializeOwned;
use std::fmt::Display;
use std::fs;
use std::path::Path;

const CONFIG: &str = "config.json";
const CHIP: &str = "chip.json";
const MANIFEST: &str = "manifest.json";
const DEBUG: &str = "debug.json";
pub const DATA: &str = "data.bin";

/// Everything that execution needs, checked to be consistent. Debug information is read apart.
pub struct Bundle {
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

impl Bundle {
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
    pub fn read(dir: &Path) -> Result<Self> {
        #[derive(serde::Deserialize)]
        struct Versioned {
            format_version: u32,
        }
        if !segments::is_in_segments(dir) {
            programs::require_folder(dir)?;
        }
        let path = dir.join(MANIFEST);
        match read_json::<Versioned>(&path)?.format_version {
            1..=FORMAT_VERSION => read_json(&path),
            other => Err(Error::io(
                &path,
                format!(
                    "bundle format {other}, but this pimc reads up to format {FORMAT_VERSION}; \
                     use a newer pimc, or compile the model again"
                ),
            )),
        }
    }
}

impl DebugInfo {
    /// `None` for a bundle without debug information.
    pub fn read(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(DEBUG);
        if !path.exists() {
            return Ok(None);
        }
        let debug = read_json(&path)?;
        validate::debug_info(&debug).map_err(|cause| damaged(&path, cause))?;
        Ok(Some(debug))
    }

    /// The index of the layer that an instruction belongs to.
    pub fn layer_at(&self, core: usize, instruction: usize) -> Option<usize> {
        let spans = self.spans.get(core)?;
        let begun = spans.partition_point(|&(start, _)| start as usize <= instruction);
        spans[..begun].last().map(|&(_, layer)| layer as usize)
    }
}

fn damaged(path: &Path, cause: impl Display) -> Error {
    Error::io(path, format!("{cause}; the bundle is damaged, so compile the model again"))
}

/// Only regular files are opened: reading a pipe or a device might never end.
fn open_file(path: &Path) -> Result<fs::File> {
    match fs::metadata(path) {
        Ok(found) if found.is_file() => fs::File::open(path).map_err(|e| Error::io(path, e)),
        Ok(_) => Err(damaged(path, "not a regular file")),
        Err(e) if e.kind() == std::io::ErrorKind::NotFound => Err(damaged(path, "missing")),
        Err(e) => Err(Error::io(path, e)),
    }
}

fn map_file(path: &Path) -> Result<memmap2::Mmap> {
    // SAFETY: pimc replaces a bundle's files by renaming, and never changes one in place.
    unsafe { memmap2::Mmap::map(&open_file(path)?) }.map_err(|e| Error::io(path, e))
}

fn read_file(path: &Path) -> Result<Vec<u8>> {
    Ok(map_file(path)?.to_vec())
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    pimc_base::json::parse(&map_file(path)?).map_err(|cause| damaged(path, cause))
}
