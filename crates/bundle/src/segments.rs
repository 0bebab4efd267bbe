//! A bundle in segments: a top folder with the host's parts, and a whole bundle in a folder for each.

use crate::io::{damaged, read_json};
use crate::{CONFIG, DATA, Host, MANIFEST, Manifest, Pair, SegmentEntry, validate};
use pimc_base::Result;
use pimc_base::limits::MAX_BATCH;
use serde::de::IgnoredAny;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const FOLDER_PREFIX: &str = "segment_";

/// The manifests, checked to agree. Programs and weights are read apart.
pub struct Segments {
    pub manifest: Manifest,
    pub parts: Vec<Segment>,
}

/// One segment: its folder, its entry in the top manifest, and its own manifest.
pub struct Segment {
    pub dir: PathBuf,
    pub entry: SegmentEntry,
    pub manifest: Manifest,
}

/// The name of a segment's folder.
pub fn segment_folder(index: usize) -> String {
    format!("{FOLDER_PREFIX}{index}")
}

pub(super) fn is_segment_folder(name: &Path) -> bool {
    let number = name.to_str().and_then(|name| name.strip_prefix(FOLDER_PREFIX));
    number.is_some_and(|number| number.parse::<u32>().is_ok())
}

/// Whether the folder is a bundle in segments, even one whose manifest is lost or damaged.
pub(super) fn is_in_segments(dir: &Path) -> bool {
    let lists_them = || {
        let keys = read_json::<BTreeMap<String, IgnoredAny>>(&dir.join(MANIFEST));
        keys.is_ok_and(|keys| keys.contains_key("segments"))
    };
    !dir.join(CONFIG).exists()
        && (lists_them() || !dir.join(DATA).exists() && dir.join(segment_folder(0)).is_dir())
}

impl Segments {
    /// `None` for a folder that is not a bundle in segments.
    pub fn read(dir: &Path) -> Result<Option<Self>> {
        if !is_in_segments(dir) {
            return Ok(None);
        }
        let manifest = Manifest::read(dir)?;
        check_top(&manifest).map_err(|cause| damaged(&dir.join(MANIFEST), cause))?;
        let parts = manifest.segments.iter().map(|entry| Segment::read(dir, entry));
        let segments = Self { parts: parts.collect::<Result<_>>()?, manifest };
        for (index, part) in segments.parts.iter().enumerate() {
            segments.check(index).map_err(|cause| damaged(&part.dir.join(MANIFEST), cause))?;
        }
        segments.check_outputs().map_err(|cause| damaged(&dir.join(MANIFEST), cause))?;
        Ok(Some(segments))
    }

    /// The samples that each segment runs before the next one does.
    pub fn batch(&self) -> usize {
        self.manifest.batch.unwrap_or(1)
    }

    /// The state of every segment, and then that of the whole.
    pub fn pairs(&self) -> impl Iterator<Item = &Pair> {
        self.parts.iter().flat_map(|part| part.manifest.pairs()).chain(self.manifest.pairs())
    }

    fn makes(&self, name: &String) -> bool {
        self.parts.iter().flat_map(|part| &part.manifest.outputs).any(|port| port.name == *name)
            || self.pairs().any(|pair| pair.output == *name)
    }

    /// Without host parts, the model's outputs can come only from the segments or be its inputs.
    fn check_outputs(&self) -> Result<(), String> {
        let Manifest { model_inputs, model_outputs, host, .. } = &self.manifest;
        let is_lost = |name: &&String| !self.makes(name) && !model_inputs.contains_key(*name);
        match model_outputs.iter().find(is_lost).filter(|_| *host == Host::default()) {
            Some(name) => Err(format!("no segment gives the output {name}")),
            None => Ok(()),
        }
    }

    /// A segment must agree with the whole, and its inputs must be made before it runs.
    fn check(&self, index: usize) -> Result<(), String> {
        let top = &self.manifest;
        let own = &self.parts[index].manifest;
        if !own.segments.is_empty() || own.host != Host::default() {
            return Err("a segment has segments or a host part of its own".into());
        }
        if own.numerics != top.numerics || own.bits != top.bits {
            return Err("its numerics differ from those of the whole bundle".into());
        }
        let chip = self.parts[index].entry.chip;
        if own.kept().next().is_some()
            && top.segments.iter().filter(|entry| entry.chip == chip).count() > 1
        {
            return Err("it keeps state in scratchpads that another segment uses".into());
        }
        own.pairs().try_for_each(|pair| validate::pair(pair, top))?;
        own.context.iter().try_for_each(|context| validate::context(context, top))?;
        let earlier = || self.parts[..index].iter().flat_map(|part| &part.manifest.outputs);
        for port in &own.inputs {
            let made = earlier().rfind(|made| made.name == port.name).map(|made| &made.shape);
            let shape = made.or(top.model_inputs.get(&port.name));
            if shape.map_or(top.host.before.is_none(), |shape| *shape != port.shape) {
                return Err(format!("nothing before this segment gives its input {}", port.name));
            }
        }
        Ok(())
    }
}

impl Segment {
    fn read(top: &Path, entry: &SegmentEntry) -> Result<Self> {
        let dir = top.join(&entry.folder);
        if !dir.join(CONFIG).exists() {
            return Err(damaged(&dir, format_args!("the segment is missing, or has no {CONFIG}")));
        }
        Ok(Self { manifest: Manifest::read(&dir)?, entry: entry.clone(), dir })
    }
}

fn check_top(manifest: &Manifest) -> Result<(), String> {
    validate::model(manifest)?;
    let folders = BTreeSet::from_iter(manifest.segments.iter().map(|entry| &entry.folder));
    folders.iter().try_for_each(|folder| validate::inside(folder))?;
    let follows =
        |pair: &[SegmentEntry]| matches!(pair[1].chip.checked_sub(pair[0].chip), Some(0 | 1));
    if manifest.kept().next().is_some() || !manifest.resident.is_empty() {
        Err("only a segment's own manifest can give regions of its scratchpads".into())
    } else if folders.is_empty() || folders.len() < manifest.segments.len() {
        Err("segments is empty, or names a folder twice".into())
    } else if manifest.segments[0].chip != 0 || !manifest.segments.windows(2).all(follows) {
        Err("the segments' chips do not count up from 0".into())
    } else if manifest.batch.is_some_and(|batch| !(1..=MAX_BATCH).contains(&batch)) {
        Err(format!("batch must be from 1 to {MAX_BATCH}"))
    } else {
        Ok(())
    }
}
