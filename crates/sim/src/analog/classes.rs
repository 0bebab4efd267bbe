//! Which array groups can be simulated by the same cells.

use pimc_bundle::{Group, Manifest};
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// An array group of a core.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct GroupId {
    pub core: usize,
    pub group: usize,
}

impl GroupId {
    pub(super) fn group(self, manifest: &Manifest) -> &Group {
        &manifest.groups[self.core][self.group]
    }
}

/// Numbers the array groups so that those which hold the same cells share a number. Without faults
/// of programming all copies of a matrix do, and are simulated once.
pub struct GroupClasses {
    /// For each number, the first group that has it.
    pub representatives: Vec<GroupId>,
    /// For each core, for each group.
    numbers: Vec<Vec<usize>>,
}

impl GroupClasses {
    /// Every group has a number of its own.
    pub fn by_place(manifest: &Manifest) -> Self {
        Self::by(manifest, |place| place)
    }

    /// Copies share a number.
    pub fn by_matrix(manifest: &Manifest) -> Self {
        Self::by(manifest, |place| *place.group(manifest))
    }

    pub fn of(&self, place: GroupId) -> usize {
        self.numbers[place.core][place.group]
    }

    fn by<K: Hash + Eq>(manifest: &Manifest, key: impl Fn(GroupId) -> K) -> Self {
        let mut representatives = Vec::new();
        let mut known = FxHashMap::default();
        let mut number = |place| {
            *known.entry(key(place)).or_insert_with(|| {
                representatives.push(place);
                representatives.len() - 1
            })
        };
        let cores = manifest.groups.iter().enumerate();
        let numbers = cores
            .map(|(core, own)| {
                (0..own.len()).map(|group| number(GroupId { core, group })).collect()
            })
            .collect();
        Self { representatives, numbers }
    }
}
