//! Which array groups a chip must write for each of its segments, batch after batch.
//!
//! A group is not written if the segment before had the same matrix on the same core, or if every
//! other segment leaves it room on its core, so that it can stay for good.

use super::TimedSegment;
use pimc_bundle::Group;
use pimc_target::{CoreId, Target};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

pub struct Rewrites {
    /// For each segment, and for each core.
    pub written: Vec<Vec<Vec<Group>>>,
}

/// Only a matrix that several segments use has a fingerprint.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Matrix<'a> {
    Own { segment: usize, offset: u64 },
    Shared { fingerprint: &'a str },
}

/// What some crossbars of a core hold.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Content<'a> {
    matrix: Matrix<'a>,
    /// Tells the copies in one core apart.
    copy: usize,
    crossbars: usize,
}

/// What each segment needs on one core.
type Needs<'a> = [Vec<(Content<'a>, Group)>];

impl Rewrites {
    pub fn new(target: &Target, parts: &[TimedSegment]) -> Self {
        let cores = parts.iter().map(|part| part.manifest.groups.len()).fold(0, usize::max);
        let mut written = vec![Vec::new(); parts.len()];
        for core in 0..cores {
            let needs =
                Vec::from_iter((0..parts.len()).map(|at| contents(target, parts, at, core)));
            let staying = staying(&needs, target.core(CoreId::new(core)).crossbars());
            for (segment, own) in needs.iter().enumerate() {
                let before = &needs[(segment + parts.len() - 1) % parts.len()];
                let is_there = |content: &Content| {
                    staying.contains(content) || before.iter().any(|(held, _)| held == content)
                };
                let absent = own.iter().filter(|(content, _)| !is_there(content));
                written[segment].push(absent.map(|&(_, group)| group).collect());
            }
        }
        Self { written }
    }

    /// Until a cell has reached its endurance. Nothing levels the wear, so each segment that writes
    /// on a core starts at the same cell.
    pub fn batches_until_worn(&self, target: &Target) -> Option<f64> {
        let of_core = |core: usize| {
            let writes = self.written.iter().filter(|own| !own[core].is_empty()).count();
            let endurance = target.core(CoreId::new(core)).endurance().filter(|_| writes > 0)?;
            Some(endurance / writes as f64)
        };
        (0..self.written[0].len()).filter_map(of_core).reduce(f64::min)
    }
}

fn contents<'a>(
    target: &Target,
    parts: &[TimedSegment<'a>],
    segment: usize,
    core: usize,
) -> Vec<(Content<'a>, Group)> {
    let TimedSegment { entry, manifest, .. } = parts[segment];
    let mut copies = BTreeMap::new();
    let content = |&group: &Group| {
        let matrix = match entry.fingerprints.get(&group.offset) {
            Some(fingerprint) => Matrix::Shared { fingerprint },
            None => Matrix::Own { segment, offset: group.offset },
        };
        let copy = *copies.entry(matrix).and_modify(|count| *count += 1).or_insert(0);
        (
            Content { matrix, copy, crossbars: group.crossbars(target.core(CoreId::new(core))) },
            group,
        )
    };
    manifest.groups.get(core).into_iter().flatten().map(content).collect()
}

/// What can stay on a core of `capacity` crossbars for good. It is chosen greedily: the most used
/// first, and then the widest, if every segment that does not use it has room to spare.
fn staying<'a>(needs: &Needs<'a>, capacity: usize) -> BTreeSet<Content<'a>> {
    let mut users = BTreeMap::<Content, Vec<usize>>::new();
    let mut taken = vec![0; needs.len()];
    for (segment, own) in needs.iter().enumerate() {
        for &(content, _) in own {
            users.entry(content).or_default().push(segment);
            taken[segment] += content.crossbars;
        }
    }
    let mut candidates = Vec::from_iter(users);
    candidates.sort_by_key(|(content, users)| Reverse((users.len(), content.crossbars)));
    let mut staying = BTreeSet::new();
    for (content, users) in candidates {
        let others = || (0..needs.len()).filter(|segment| !users.contains(segment));
        if others().all(|segment| taken[segment] + content.crossbars <= capacity) {
            others().for_each(|segment| taken[segment] += content.crossbars);
            staying.insert(content);
        }
    }
    staying
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which stay, of matrices that are named by their widths.
    fn widths_staying(segments: &[&[usize]], capacity: usize) -> Vec<usize> {
        let need = |&crossbars: &usize| {
            let matrix = Matrix::Own { segment: 0, offset: crossbars as u64 };
            (
                Content { matrix, copy: 0, crossbars },
                Group { offset: 0, rows: 1, cols: 1, bits: None },
            )
        };
        let needs = Vec::from_iter(segments.iter().map(|own| own.iter().map(need).collect()));
        staying(&needs, capacity).iter().map(|content| content.crossbars).collect()
    }

    #[test]
    fn a_matrix_stays_if_the_other_segments_leave_it_room() {
        let segments: [&[usize]; 3] = [&[1, 5], &[1, 4], &[2, 3]];
        assert_eq!(widths_staying(&segments, 5 + 1), [1]);
        assert_eq!(widths_staying(&segments, 9), [1, 3]);
        assert_eq!(widths_staying(&segments, 15), [1, 2, 3, 4, 5]);
    }
}
