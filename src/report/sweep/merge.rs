//! Joining the shards of a sweep, and refusing those of different sweeps.

use super::{Origin, Sweep};
use pimc_base::{Error, Result};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

struct Shard<'a> {
    path: &'a Path,
    sweep: Sweep,
}

impl Sweep {
    /// Reads one or more stored sweeps, and finds the fronts of the whole.
    pub fn merge(paths: &[PathBuf], notices: &mut Vec<String>) -> Result<Self> {
        let mut shards = Vec::new();
        for path in paths {
            shards.push(Shard { path, sweep: Self::load(path, notices)? });
        }
        let mut indices = BTreeSet::new();
        for shard in &shards {
            shard.require_size_of(&shards[0])?;
            if !shard.sweep.points.iter().all(|point| indices.insert(point.index)) {
                return Err(Error::io(shard.path, "repeats earlier points; give each shard once"));
            }
        }
        let origin = common_origin(&shards, notices)?;
        let models = shards[0].sweep.models.clone();
        let total = shards[0].sweep.total_points;
        if indices.len() < total {
            let held = indices.len();
            notices.push(format!("these files hold only {held} of the sweep's {total} points"));
        }
        let points = shards.into_iter().flat_map(|shard| shard.sweep.points).collect();
        Ok(Self::new(models, total, origin, points))
    }
}

/// A shard of an earlier release lists no files, and its checksum also changes with their paths.
/// So it proves nothing either way, and the whole that it joins lists no files either.
fn common_origin(shards: &[Shard], notices: &mut Vec<String>) -> Result<Origin> {
    let (unlisted, listed): (Vec<_>, Vec<_>) =
        shards.iter().partition(|shard| shard.sweep.origin.files.is_empty());
    listed.iter().try_for_each(|shard| shard.require_origin_of(listed[0]))?;
    for shard in unlisted.iter().filter(|_| shards.len() > 1) {
        notices.push(format!(
            "{} is from an earlier pimc, so it cannot be told whether it read the same files",
            shard.path.display()
        ));
        notices.extend(shard.other_flags_than(unlisted[0]));
    }
    Ok(unlisted.first().map_or(&shards[0], |&first| first).sweep.origin.clone())
}

impl Shard<'_> {
    fn require_size_of(&self, first: &Self) -> Result<()> {
        let Sweep { models, total_points, .. } = &first.sweep;
        if self.sweep.models != *models || self.sweep.total_points != *total_points {
            let first = first.path.display();
            return Err(Error::io(self.path, format_args!("is of another sweep than {first}")));
        }
        Ok(())
    }

    fn require_origin_of(&self, first: &Self) -> Result<()> {
        let mut pairs = self.sweep.origin.files.iter().zip(&first.sweep.origin.files);
        let other_contents =
            pairs.find(|(own, other)| own.sha256 != other.sha256).map(|(own, _)| {
                let [shard, first] = [self.path, first.path].map(Path::display);
                format!("{shard} was made with other contents of {} than {first}", own.path)
            });
        match other_contents.or_else(|| self.other_flags_than(first)) {
            Some(cause) => Err(Error::Invalid(format!("{cause}; make one of the shards again"))),
            None => Ok(()),
        }
    }

    fn other_flags_than(&self, first: &Self) -> Option<String> {
        let differ = self.sweep.origin.flags_checksum? != first.sweep.origin.flags_checksum?;
        let [shard, first] = [self.path, first.path].map(Path::display);
        differ.then(|| format!("{shard} was made with other flags than {first}"))
    }
}
