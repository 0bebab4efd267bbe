//! Which array groups can be simulated by the same cells.

use pimc_bundle::{Group, Manifest};
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// An array group of a core.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Place {
    pub core: usize,
    pub group: usize,
}

impl Place {
    pub(super) fn group(self, manifest: &Manifest) -> &Group {
        &manifest.groups[self.core][self.group]
    }
}

pub struct Numbering {
    /// For each number, the first group that has it.
    pub firsts: Vec<Place>,
    /// For each core, for each group.
    numbers: Vec<Vec<usize>>,
}

impl Numbering {
    /// Every group has a number of its own.
    pub fn by_place(manifest: &Manifest) -> Self {
        Self::by(manifest, |place| place)
    }

    /// Copies share a number.
    pub fn by_matrix(manifest: &Manifest) -> Self {
        Self::by(manifest, |place| *place.group(manifest))
    }

    pub fn of(&self, place: Place) -> usize {
        self.numbers[place.core][place.group]
    }

    fn by<K: Hash + Eq>(manifest: &Manifest, key: impl Fn(Place) -> K) -> Self {
        let mut firsts = Vec::new();
        let mut known = FxHashMap::default();
        let mut number = |place| {
            *known.entry(key(place)).or_insert_with(|| {
                firsts.push(place);
                firsts.len() - 1
            })
        };
        let cores = manifest.groups.iter().enumerate();
        let numbers = cores
            .map(|(core, own)| (0..own.len()).map(|group| number(Place { core, group })).collect())
            .collect();
        Self { firsts, numbers }
    }
}
