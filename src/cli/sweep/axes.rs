//! The values that a sweep varies, and the chips that they combine into.

use crate::cli::flags::size_from_zero;
use crate::cli::typed::flag;
use crate::cli::values;
use pimc_base::text::counted;
use pimc_base::{Error, Result, limits};
use pimc_target::Chip;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(next_help_heading = "Chips (every combination is a point)")]
pub struct Axes {
    /// The presets or pimsim-nn configurations that supply all other values
    #[arg(long, value_name = "PRESET|FILE,...")]
    chip: Vec<PathBuf>,
    /// Bits of a weight under int8, each from 2 to 8
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u32).range(2..=8))]
    weight_bits: Vec<u32>,
    /// Sizes of a symbolic dimension, such as a cache's length; may be repeated
    #[arg(long, value_name = "NAME=N,...", value_parser = sizes)]
    dim: Vec<Sizes>,
    /// Core counts
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    cores: Vec<usize>,
    /// Crossbar sizes, each N or ROWSxCOLS
    #[arg(long, value_name = "SIZE,...", value_delimiter = ',', value_parser = values::crossbar)]
    xbar: Vec<[usize; 2]>,
    /// Counts of crossbars in each core
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    xbars_per_core: Vec<usize>,
    /// Scratchpad sizes
    #[arg(long, value_name = "SIZE,...", value_delimiter = ',', value_parser = values::bytes)]
    local_memory: Vec<u64>,
    /// Counts of chips to cut the model over
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = values::count_up_to(limits::MAX_SEGMENTS))]
    chips: Vec<usize>,
    /// Samples that each segment runs before the crossbars are reprogrammed
    #[arg(long, value_name = "N,...", value_delimiter = ',', value_parser = values::count_up_to(limits::MAX_BATCH))]
    batch: Vec<usize>,
    /// Values for any key of the chip file; may be repeated
    #[arg(long, value_name = "KEY=V1,V2", value_parser = values::choices)]
    set: Vec<(String, Vec<String>)>,
    /// Flags above, dimensions or keys of --set, whose values move in step; may be repeated
    #[arg(long, value_name = "NAME,NAME,...")]
    together: Vec<String>,
}

#[derive(Clone)]
struct Sizes {
    name: String,
    values: Vec<usize>,
}

struct Axis {
    /// That of its flag, or its key of the chip file.
    name: String,
    /// For each value, the words that give it to a single compile.
    choices: Vec<Vec<OsString>>,
    /// The first of the axes that it moves with, which may be itself.
    leader: usize,
}

impl Axes {
    /// The chip flags of each combination. The last axis varies fastest.
    pub fn combinations(&self, models: usize) -> Result<Vec<Vec<OsString>>> {
        let mut axes = self.axes()?;
        self.together.iter().try_for_each(|names| tie(&mut axes, names))?;
        let steps = |(index, axis): (usize, &Axis)| {
            if axis.leader == index { axis.choices.len() } else { 1 }
        };
        let steps: Vec<_> = axes.iter().enumerate().map(steps).collect();
        let count = steps.iter().copied().fold(1, usize::saturating_mul);
        if count.saturating_mul(models) > limits::MAX_SWEEP_POINTS {
            let limit = counted(limits::MAX_SWEEP_POINTS, "point");
            return Err(Error::past_limit(format!(
                "a sweep may have at most {limit}; give fewer values"
            )));
        }
        let choice = |number: usize, Axis { choices, leader, .. }: &Axis| {
            let period: usize = steps[leader + 1..].iter().product();
            choices[number / period % choices.len()].clone()
        };
        let words = |number| axes.iter().flat_map(|axis| choice(number, axis)).collect();
        Ok((0..count).map(words).collect())
    }

    /// The flags of the dimensions that have one size, which a flags file may override.
    pub fn fixed_dims(&self) -> Vec<OsString> {
        let fixed = self.dim.iter().filter(|dim| dim.values.len() == 1);
        fixed.flat_map(Sizes::spelled).flat_map(|value| flag("dim", value)).collect()
    }

    fn axes(&self) -> Result<Vec<Axis>> {
        let mut axes = Vec::new();
        let mut add = |name: &str, long: &str, values: Vec<OsString>| {
            if !values.is_empty() {
                let choices = values.iter().map(|value| flag(long, value)).collect();
                axes.push(Axis { name: name.into(), choices, leader: axes.len() });
            }
        };
        // These and the weights' bits vary slowest, since a worker must load the model for each value.
        for dim in self.dim.iter().filter(|dim| dim.values.len() > 1) {
            if self.dim.iter().filter(|other| other.name == dim.name).count() > 1 {
                return Err(Error::Usage(format!(
                    "--dim {} is repeated; give all its sizes at once",
                    dim.name
                )));
            }
            add(&dim.name, "dim", dim.spelled());
        }
        let chips = self.chip.iter().flat_map(|list| split_chips(list));
        for (long, values) in [
            ("weight-bits", spelled(&self.weight_bits, u32::to_string)),
            ("chip", chips.map(Into::into).collect()),
            ("cores", spelled(&self.cores, usize::to_string)),
            ("xbar", spelled(&self.xbar, |[rows, cols]| format!("{rows}x{cols}"))),
            ("xbars-per-core", spelled(&self.xbars_per_core, usize::to_string)),
            ("local-memory", spelled(&self.local_memory, size)),
            ("chips", spelled(&self.chips, usize::to_string)),
            ("batch", spelled(&self.batch, usize::to_string)),
        ] {
            add(long, long, values);
        }
        let mut keys = BTreeSet::new();
        for (key, values) in &self.set {
            if !keys.insert(Chip::key_path(key)?) {
                let advice = "give all its values at once";
                return Err(Error::Usage(format!("--set {key} is repeated; {advice}")));
            }
            add(key, "set", spelled(values, |value| format!("{key}={value}")));
        }
        Ok(axes)
    }
}

impl Sizes {
    fn spelled(&self) -> Vec<OsString> {
        spelled(&self.values, |size| format!("{}={size}", self.name))
    }
}

fn sizes(text: &str) -> Result<Sizes, String> {
    let (name, list) = values::assignment(text)?;
    let size = |one: &str| Ok(size_from_zero(&format!("{name}={}", one.trim()))?.1);
    Ok(Sizes { values: list.split(',').map(size).collect::<Result<_, String>>()?, name })
}

/// Makes the axes that one `--together` names follow the first of them.
fn tie(axes: &mut [Axis], names: &str) -> Result<()> {
    let wrong = |cause: String| Error::Usage(format!("--together {names}: {cause}"));
    let find = |name: &str| {
        let is_it = |axis: &Axis| axis.name.replace('-', "_") == name.trim().replace('-', "_");
        axes.iter().position(is_it).ok_or_else(|| {
            let known: Vec<_> = axes.iter().map(|axis| axis.name.as_str()).collect();
            wrong(format!("`{name}` is given no values; the sweep has [{}]", known.join(", ")))
        })
    };
    let named = names.split(',').map(find).collect::<Result<Vec<_>>>()?;
    let first = &axes[named[0]];
    let leaders = named.iter().map(|&index| axes[index].leader);
    if named.iter().all(|&index| index == named[0]) {
        return Err(wrong("name two or more, with commas between them".into()));
    }
    let mut others = named.iter().map(|&index| &axes[index]);
    if let Some(other) = others.find(|other| other.choices.len() != first.choices.len()) {
        let has =
            |axis: &Axis| format!("{} has {}", axis.name, counted(axis.choices.len(), "value"));
        return Err(wrong(format!("{} and {}; give them as many", has(first), has(other))));
    }
    let leaders: Vec<_> = leaders.collect();
    let leader = leaders.iter().copied().fold(usize::MAX, usize::min);
    for axis in axes.iter_mut().filter(|axis| leaders.contains(&axis.leader)) {
        axis.leader = leader;
    }
    Ok(())
}

/// A file may have a comma in its name.
fn split_chips(list: &Path) -> Vec<PathBuf> {
    match list.to_str() {
        Some(text) if !list.exists() => text.split(',').map(|name| name.trim().into()).collect(),
        _ => vec![list.into()],
    }
}

fn spelled<T>(values: &[T], spell: impl Fn(&T) -> String) -> Vec<OsString> {
    values.iter().map(|value| spell(value).into()).collect()
}

fn size(bytes: &u64) -> String {
    if bytes.is_multiple_of(1024) { format!("{}KiB", bytes / 1024) } else { bytes.to_string() }
}
