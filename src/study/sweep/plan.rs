//! From a sweep's options to its jobs, and from their outcomes to its points.

use super::axes::Combination;
use super::journal::Journal;
use super::result::Origin;
use super::spelling::{Words, base_word};
use super::{Design, Point, Sweep, SweepModel, SweepOptions};
use crate::files::{Input, Snapshot, Snapshotter};
use crate::study::executor::run_jobs;
use crate::study::models::portable_name;
use crate::study::{ChipSource, Job, Outcome, Settings};
use pimc_base::Result;
use pimc_base::text::one_line;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::Path;

/// Every model on every design. A model's points follow one another, so that it is loaded once.
pub(super) struct SweepPlan<'a> {
    models: Vec<PlannedModel<'a>>,
    designs: Vec<PlannedDesign>,
    /// It owns the copies that the snapshots lead to.
    _snapshotter: Snapshotter,
}

struct PlannedModel<'a> {
    given: &'a SweepModel,
    name: String,
    settings: &'a Settings,
    words: Words,
    snapshot: Snapshot,
}

struct PlannedDesign {
    combination: Combination,
    design: Design,
    area_mm2: Option<f64>,
    notices: Vec<String>,
    words: Words,
    snapshot: Snapshot,
}

impl<'a> SweepPlan<'a> {
    /// Takes a snapshot of all inputs, and finds any mistake that would fail every point.
    pub fn new(models: &'a [SweepModel], options: &'a SweepOptions) -> Result<Self> {
        let mut snapshotter = Snapshotter::default();
        let combinations = options.axes.combinations(&options.chip, models.len())?;
        let designs = plan_designs(combinations, &options.settings, &mut snapshotter)?;
        let models = plan_models(models, &options.settings, &mut snapshotter)?;
        Ok(Self { models, designs, _snapshotter: snapshotter })
    }

    pub fn run(&self, options: &SweepOptions) -> Result<Sweep> {
        let SweepOptions { executor, monitor, .. } = options;
        self.chip_notices().iter().for_each(|notice| monitor.notice(notice));
        let total = self.models.len() * self.designs.len();
        let indices = options.shard.indices(total);
        let jobs: Vec<_> = indices.iter().map(|&index| self.job(index)).collect();
        let outcomes = match &options.resume {
            Some(file) => {
                let arguments = indices.iter().map(|&index| self.arguments(index));
                Journal::open(file, monitor)?.run(jobs, arguments, options)?
            }
            None => run_jobs(&**executor, &jobs, monitor, |_, _| {})?,
        };
        // With one model and that unreadable, a table would only say so many times.
        if self.models.len() == 1
            && let Some(first) = outcomes.first()
            && outcomes.iter().all(|outcome| outcome.unloadable)
        {
            return Err(first.status.error(first.message.clone().unwrap_or_default()));
        }

        self.model_notices(&indices, &outcomes).iter().for_each(|notice| monitor.notice(notice));
        let points = indices.into_iter().zip(outcomes).map(|(index, one)| self.point(index, one));
        let names = self.models.iter().map(|model| model.name.clone()).collect();
        Ok(Sweep::new(names, total, self.origin(), points.collect()))
    }

    fn model(&self, index: usize) -> &PlannedModel<'a> {
        &self.models[index / self.designs.len()]
    }

    fn design(&self, index: usize) -> &PlannedDesign {
        &self.designs[index % self.designs.len()]
    }

    fn job(&self, index: usize) -> Job {
        let model = self.model(index);
        let design = self.design(index);
        Job {
            model: model.given.path.clone(),
            chip: design.combination.chip.clone(),
            settings: design.combination.applied_to(model.settings),
            snapshot: model.snapshot.joined_with(&design.snapshot),
        }
    }

    /// All that a point is asked, which is its key in a journal.
    fn arguments(&self, index: usize) -> Vec<String> {
        let model = self.model(index);
        let path = [model.given.path.clone().into()];
        texts(&[&path, &model.words.given, &self.design(index).words.given])
    }

    fn command(&self, index: usize) -> Vec<String> {
        let SweepModel { path, spelling, .. } = self.model(index).given;
        // No command can name what is in memory.
        let is_built =
            matches!(self.design(index).combination.chip.base, Some(ChipSource::Built { .. }));
        let has_files = !is_built && !self.model(index).snapshot.has_input_from_memory();
        let Some(spelling) = spelling.as_ref().filter(|_| has_files) else { return Vec::new() };
        let looks_like_flag = path.as_os_str().as_encoded_bytes().starts_with(b"-");
        let model = if looks_like_flag { Path::new(".").join(path) } else { path.clone() };
        let start = ["pimc".into(), model.into_os_string()];
        texts(&[&start, &spelling.compile, &self.design(index).words.given])
    }

    fn point(&self, index: usize, outcome: Outcome) -> Point {
        let PlannedDesign { design, area_mm2, .. } = self.design(index);
        Point {
            index,
            model: self.model(index).name.clone(),
            design: Design { cores: outcome.chip_cores.or(design.cores), ..design.clone() },
            command: self.command(index),
            objective: Some(self.model(index).settings.options.objective),
            status: outcome.status,
            below_floor: outcome.below_floor.is_some(),
            message: outcome.message.or(outcome.below_floor),
            figures: outcome.figures,
            summary: outcome.summary,
            area_mm2: outcome.area_mm2.or(*area_mm2),
            accuracy: outcome.accuracy,
            metric: outcome.metric,
            value: outcome.value,
            pareto: false,
        }
    }

    /// It covers the whole sweep, and so is the same for every shard.
    fn origin(&self) -> Origin {
        let of_models = self.models.iter().map(|model| (&model.words, &model.snapshot));
        let of_designs = self.designs.iter().map(|design| (&design.words, &design.snapshot));
        let mut hasher = crc32fast::Hasher::new();
        let mut seen = BTreeSet::new();
        let mut files = Vec::new();
        for (words, snapshot) in of_models.chain(of_designs) {
            for word in &words.portable {
                hasher.update((word.to_string_lossy() + "\0").as_bytes());
            }
            files.extend(snapshot.fingerprints().filter(|&file| seen.insert(file)).cloned());
        }
        Origin { flags_checksum: Some(hasher.finalize()), files }
    }

    fn chip_notices(&self) -> BTreeSet<&String> {
        self.designs.iter().flat_map(|design| &design.notices).collect()
    }

    /// What the outcomes say besides the chips' notices, each thing once.
    fn model_notices(&self, indices: &[usize], outcomes: &[Outcome]) -> Vec<String> {
        let of_chips = self.chip_notices();
        let mut notices = Vec::new();
        for (&index, outcome) in indices.iter().zip(outcomes) {
            let mut prefix = String::new();
            if self.models.len() > 1 {
                prefix = format!("{}: ", one_line(&self.model(index).name));
            }
            let own = outcome.notices.iter().filter(|notice| !of_chips.contains(notice));
            notices.extend(own.map(|notice| format!("{prefix}{notice}")));
        }
        let mut said = BTreeSet::new();
        notices.retain(|notice| said.insert(notice.clone()));
        notices
    }
}

fn texts(parts: &[&[OsString]]) -> Vec<String> {
    parts.concat().iter().map(|word| word.to_string_lossy().into_owned()).collect()
}

fn plan_models<'a>(
    models: &'a [SweepModel],
    shared: &'a Settings,
    snapshotter: &mut Snapshotter,
) -> Result<Vec<PlannedModel<'a>>> {
    // A mistake in the settings that all models share is no point's failure.
    shared.resolve(&snapshotter.take(shared.inputs(), &shared.load.memory)?)?;

    let file_names: BTreeSet<_> = models.iter().map(|model| model.path.file_name()).collect();
    let are_file_names_distinct = file_names.len() == models.len();
    let mut planned = Vec::<PlannedModel>::new();
    for given in models {
        let name = match given.path.file_name() {
            Some(name) if are_file_names_distinct => name.to_string_lossy().into_owned(),
            _ => portable_name(&given.path),
        };
        if planned.iter().any(|other| other.name == name) {
            pimc_base::usage!("{name} is in the sweep twice; give each model once");
        }
        let settings = given.settings.as_ref().unwrap_or(shared);
        let inputs = std::iter::once(Input::model(&given.path)).chain(settings.inputs());
        let snapshot = snapshotter.take(inputs, &settings.load.memory)?;
        let words = Words::of_model(settings, given.spelling.as_ref(), &snapshot);
        planned.push(PlannedModel { given, name, settings, words, snapshot });
    }
    Ok(planned)
}

/// Builds every chip, so that a value that none can have is found before any time is spent.
fn plan_designs(
    combinations: Vec<Combination>,
    shared: &Settings,
    snapshotter: &mut Snapshotter,
) -> Result<Vec<PlannedDesign>> {
    let mut bases = BTreeMap::new();
    let mut planned = Vec::new();
    for combination in combinations {
        let choice = &combination.chip;
        let base_word = choice.base.as_ref().map(base_word);
        let snapshot = snapshotter.take(choice.input(), &shared.load.memory)?;
        let base = match bases.entry(base_word.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(choice.load_base(&snapshot)?),
        };
        let chip = choice.applied_to(base.clone())?;
        let mut design = Design::new(&chip, &combination);
        if shared.options.chips > 1 {
            design.chips.get_or_insert(shared.options.chips);
        }
        planned.push(PlannedDesign {
            area_mm2: chip.area_mm2().map(|area| area * design.chips.unwrap_or(1) as f64),
            design,
            notices: chip.notices().iter().map(|text| snapshot.with_original_paths(text)).collect(),
            words: Words::of_design(&combination, base_word.as_deref(), &snapshot),
            snapshot,
            combination,
        });
    }
    Ok(planned)
}
