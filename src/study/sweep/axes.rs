//! The values that a sweep varies, and their combinations.
//!
//! Combinations are counted like the digits of a number, with the last axis varying fastest. Axes
//! that move together share one digit, in the place of the first of them.

use crate::study::{ChipChoice, ChipSource, Settings};
use pimc_base::text::counted;
use pimc_base::{Error, Result, limits};
use pimc_target::Chip;
use std::collections::BTreeSet;

/// The values that a sweep tries. Each list that is not empty is an axis, and every combination of
/// their values is a design. Start from [`Axes::default`] and set fields.
///
/// Designs are numbered with the first field here varying slowest.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Axes {
    /// Symbolic dimensions, each with its sizes. Each size has a Pareto front of its own.
    pub dims: Vec<(String, Vec<usize>)>,
    /// Bits of a weight under `int8`.
    pub weight_bits: Vec<u32>,
    /// The chips that supply all other values.
    pub chip: Vec<ChipSource>,
    /// Counts of cores.
    pub cores: Vec<usize>,
    /// Rows and columns of a crossbar.
    pub xbar: Vec<[usize; 2]>,
    /// Counts of crossbars in each core.
    pub xbars_per_core: Vec<usize>,
    /// Bytes of each core's scratchpad.
    pub local_memory: Vec<u64>,
    /// Counts of chips to cut the model over.
    pub chips: Vec<usize>,
    /// Samples that each segment runs before the crossbars are reprogrammed.
    pub batch: Vec<usize>,
    /// Keys of the chip file, each with its values.
    pub set: Vec<(String, Vec<String>)>,
    /// Groups of axes that move in step: first value with first, second with second. An axis is
    /// named by its field here, its dimension or its key.
    pub together: Vec<Vec<String>>,
}

/// One value from each axis.
#[derive(Debug, Clone, Default)]
pub(super) struct Combination {
    pub dims: Vec<(String, usize)>,
    pub weight_bits: Option<u32>,
    pub chip: ChipChoice,
    pub chips: Option<usize>,
    pub batch: Option<usize>,
}

impl Combination {
    pub fn applied_to(&self, settings: &Settings) -> Settings {
        let mut settings = settings.clone();
        settings.load.dims.extend(self.dims.iter().cloned());
        settings.load.weight_bits = self.weight_bits.or(settings.load.weight_bits);
        settings.options.chips = self.chips.unwrap_or(settings.options.chips);
        settings.options.batch = self.batch.unwrap_or(settings.options.batch);
        settings
    }
}

/// Gives a combination the value with this index.
type Assign<'a> = Box<dyn Fn(&mut Combination, usize) + 'a>;

struct Axis<'a> {
    name: &'a str,
    length: usize,
    assign: Assign<'a>,
    /// The index of the first of the axes that it moves with, which may be itself.
    leader: usize,
}

impl Axes {
    /// Every combination, each starting from `chip`. `models` counts towards the limit on points.
    pub(super) fn combinations(
        &self,
        chip: &ChipChoice,
        models: usize,
    ) -> Result<Vec<Combination>> {
        self.require_distinct()?;
        let mut axes = self.axes();
        for names in &self.together {
            tie(&mut axes, names)?;
        }
        let radix =
            |(index, axis): (usize, &Axis)| if axis.leader == index { axis.length } else { 1 };
        let radices: Vec<_> = axes.iter().enumerate().map(radix).collect();
        let count = radices.iter().copied().fold(1, usize::saturating_mul);
        if count.saturating_mul(models) > limits::MAX_SWEEP_POINTS {
            let limit = counted(limits::MAX_SWEEP_POINTS, "point");
            return Err(Error::past_limit(format!(
                "a sweep may have at most {limit}; give fewer values"
            )));
        }
        let combination = |number: usize| {
            let mut combination = Combination { chip: chip.clone(), ..Combination::default() };
            for axis in &axes {
                let period: usize = radices[axis.leader + 1..].iter().product();
                (axis.assign)(&mut combination, number / period % axis.length);
            }
            combination
        };
        Ok((0..count).map(combination).collect())
    }

    fn require_distinct(&self) -> Result<()> {
        let mut dims = BTreeSet::new();
        if let Some((name, _)) = self.dims.iter().find(|(name, _)| !dims.insert(name)) {
            let advice = "give all its sizes at once";
            return Err(Error::Usage(format!("--dim {name} is repeated; {advice}")));
        }
        let mut keys = BTreeSet::new();
        for (key, _) in &self.set {
            if !keys.insert(Chip::key_path(key)?) {
                let advice = "give all its values at once";
                return Err(Error::Usage(format!("--set {key} is repeated; {advice}")));
            }
        }
        Ok(())
    }

    fn axes(&self) -> Vec<Axis<'_>> {
        let mut list = AxisList::default();
        // These and the weights' bits vary slowest, since the model is loaded anew for each value.
        for (name, sizes) in &self.dims {
            list.add(name, sizes, move |to, size| to.dims.push((name.clone(), size)));
        }
        list.add("weight-bits", &self.weight_bits, |to, bits| to.weight_bits = Some(bits));
        list.add("chip", &self.chip, |to, base| to.chip.base = Some(base));
        list.add("cores", &self.cores, |to, count| to.chip.cores = Some(count));
        list.add("xbar", &self.xbar, |to, size| to.chip.crossbar = Some(size));
        list.add("xbars-per-core", &self.xbars_per_core, |to, count| {
            to.chip.crossbars_per_core = Some(count);
        });
        list.add("local-memory", &self.local_memory, |to, size| to.chip.local_memory = Some(size));
        list.add("chips", &self.chips, |to, count| to.chips = Some(count));
        list.add("batch", &self.batch, |to, count| to.batch = Some(count));
        for (key, values) in &self.set {
            list.add(key, values, move |to, value| to.chip.set.push((key.clone(), value)));
        }
        list.0
    }
}

#[derive(Default)]
struct AxisList<'a>(Vec<Axis<'a>>);

impl<'a> AxisList<'a> {
    fn add<T: Clone>(
        &mut self,
        name: &'a str,
        values: &'a [T],
        assign: impl Fn(&mut Combination, T) + 'a,
    ) {
        if !values.is_empty() {
            let assign: Assign = Box::new(move |to, index| assign(to, values[index].clone()));
            self.0.push(Axis { name, length: values.len(), assign, leader: self.0.len() });
        }
    }
}

/// Makes the named axes, and all that already move with them, follow the first of them.
fn tie(axes: &mut [Axis], names: &[String]) -> Result<()> {
    let wrong = |cause: String| Error::Usage(format!("--together {}: {cause}", names.join(",")));
    let find = |name: &String| {
        let is_it = |axis: &Axis| axis.name.replace('-', "_") == name.trim().replace('-', "_");
        axes.iter().position(is_it).ok_or_else(|| {
            let known: Vec<_> = axes.iter().map(|axis| axis.name).collect();
            wrong(format!("`{name}` is given no values; the sweep has [{}]", known.join(", ")))
        })
    };
    let named = names.iter().map(find).collect::<Result<Vec<_>>>()?;
    if named.iter().all(|&index| index == named[0]) {
        return Err(wrong("name two or more, with commas between them".into()));
    }
    let first = &axes[named[0]];
    let mut others = named.iter().map(|&index| &axes[index]);
    if let Some(other) = others.find(|other| other.length != first.length) {
        let has = |axis: &Axis| format!("{} has {}", axis.name, counted(axis.length, "value"));
        return Err(wrong(format!("{} and {}; give them as many", has(first), has(other))));
    }
    let leaders: Vec<_> = named.iter().map(|&index| axes[index].leader).collect();
    let leader = leaders.iter().copied().fold(usize::MAX, usize::min);
    for axis in axes.iter_mut().filter(|axis| leaders.contains(&axis.leader)) {
        axis.leader = leader;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(together: &[&[&str]]) -> Result<Vec<[usize; 3]>> {
        let names = |group: &&[&str]| group.iter().map(|name| name.to_string()).collect();
        let axes = Axes {
            cores: vec![1, 2],
            xbars_per_core: vec![10, 20],
            batch: vec![100, 200],
            together: together.iter().map(names).collect(),
            ..Axes::default()
        };
        let values = |one: &Combination| {
            [one.chip.cores, one.chip.crossbars_per_core, one.batch].map(Option::unwrap)
        };
        Ok(axes.combinations(&ChipChoice::default(), 1)?.iter().map(values).collect())
    }

    #[test]
    fn the_last_axis_varies_fastest() {
        let all = listed(&[]).unwrap();
        assert_eq!(all.len(), 8);
        assert_eq!(all[..3], [[1, 10, 100], [1, 10, 200], [1, 20, 100]]);
    }

    #[test]
    fn tied_axes_vary_in_the_place_of_the_first() {
        let tied = listed(&[&["batch", "cores"]]).unwrap();
        assert_eq!(tied, [[1, 10, 100], [1, 20, 100], [2, 10, 200], [2, 20, 200]]);
        let chained = listed(&[&["batch", "xbars_per_core"], &["batch", "cores"]]).unwrap();
        assert_eq!(chained, [[1, 10, 100], [2, 20, 200]]);
        assert!(listed(&[&[]]).unwrap_err().to_string().contains("name two or more"));
    }
}
