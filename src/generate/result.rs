//! What a generation gives: its tokens, and its phases' costs added up.

use super::decoder::DecoderPhases;
use super::phase::{ENCODER, Phase};
use super::plan::Plan;
use crate::compile::StepCosts;
use crate::verify::Verification;
use pimc_base::text::{count, counted, duration, energy, power, printable, rate, table};
use serde::Serialize;
use std::fmt;
use std::path::PathBuf;

/// The tokens of a generation, and what they cost on the chip. The host's work is left out.
///
/// It displays as `pimc generate` prints it.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Generated {
    /// The first sequence's new tokens, and their text.
    #[serde(flatten)]
    pub first: Sequence,
    /// Those of every sequence. Empty if nothing was executed.
    pub sequences: Vec<Sequence>,
    /// The sequences that share each step.
    pub batch: usize,
    /// The tokens of each that the decoder takes before its first new one.
    pub prompt_tokens: usize,
    /// The new tokens of the longest.
    pub new_tokens: usize,
    /// The entries of a cache. Every step reads them all.
    pub cache_length: usize,
    /// From the start until the scores of the first new token are out.
    pub first_token_ns: f64,
    /// The energy of that time, for all sequences.
    pub first_token_pj: f64,
    /// From each token to the next.
    pub token_ns: f64,
    /// A time that no mapping of that step beats. Unknown if not every block was compiled.
    pub token_bound_ns: Option<f64>,
    /// Over all sequences, once the first token is out.
    pub tokens_per_s: f64,
    /// The energy of one such token, with the leakage of all chips.
    pub token_pj: f64,
    /// The power meanwhile.
    pub power_w: f64,
    /// Until the last token is out.
    pub total_ns: f64,
    /// The energy of that time.
    pub total_pj: f64,
    /// The decoder's and the encoder's.
    pub chips: usize,
    /// If some blocks stood for the others: how many were compiled, and how many there are.
    pub sampled_blocks: Option<[usize; 2]>,
    /// In the order in which they run.
    pub phases: Vec<PhaseCosts>,
}

/// What one sequence has gained.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Sequence {
    /// The ids of its new tokens, with the one that ends the text.
    pub tokens: Vec<i64>,
    /// Their text, if the model has a tokenizer.
    pub text: Option<String>,
}

/// One of the programs of a generation.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct PhaseCosts {
    /// `encoder`, `prefill` or `decode`.
    pub name: &'static str,
    /// The tokens or frames of each sequence that one run takes.
    pub tokens: usize,
    /// How often it runs.
    pub runs: usize,
    /// Of one run.
    pub latency_ns: f64,
    /// Of one run, with the leakage of its own chips.
    pub energy_pj: f64,
    /// The chips that it runs on.
    pub chips: usize,
    /// The cores of each.
    pub cores: usize,
    /// Its bundle, if that was kept.
    pub bundle: Option<PathBuf>,
    /// The file and the flags with which another command loads its model.
    pub model: Vec<String>,
    /// What comparing its bundle with its model found.
    pub verification: Option<Verification>,
}

/// Time and dynamic energy so far.
#[derive(Default)]
struct Spent {
    ns: f64,
    pj: f64,
}

impl Spent {
    /// Runs whose tokens are all known beforehand follow one another through a pipeline of chips.
    fn run(&mut self, costs: &StepCosts, runs: usize) {
        if runs > 0 {
            self.ns += costs.latency_ns + (runs - 1) as f64 * costs.interval_ns;
            self.pj += runs as f64 * costs.dynamic_pj;
        }
    }

    fn load(&mut self, costs: &StepCosts) {
        self.ns += costs.loading.ns;
        self.pj += costs.loading.pj;
    }
}

impl Generated {
    pub(super) fn new(
        plan: &Plan,
        encoder: Option<Phase>,
        DecoderPhases { decode, prefill, sampled_blocks }: DecoderPhases,
        sequences: Vec<Sequence>,
    ) -> Self {
        let step = decode.costs;
        let chunks = if prefill.is_some() { plan.prompt / plan.chunk } else { 0 };
        let singles = plan.prompt - chunks * plan.chunk;
        let new_tokens = sequences.iter().map(|own| own.tokens.len()).max().unwrap_or(plan.tokens);
        let encoder_costs = encoder.as_ref().map(|own| own.costs);
        let leakage_mw = step.leakage_mw + encoder_costs.map_or(0.0, |own| own.leakage_mw);

        let mut first = Spent::default();
        if let Some(costs) = &encoder_costs {
            first.run(costs, 1);
            first.ns += costs.sending.ns;
            first.pj += costs.sending.pj;
            first.load(&step);
        }
        // The two programs keep different constants in the scratchpads, so each brings its own.
        let mut later = Spent::default();
        if let Some(prefill) = &prefill {
            first.load(&prefill.costs);
            first.run(&prefill.costs, chunks);
            if singles > 0 { first.load(&step) } else { later.load(&step) }
        }
        // A speech model chooses its language, so its opening is not known beforehand.
        let interval_ns = if plan.opening.is_empty() { step.interval_ns } else { step.latency_ns };
        first.run(&StepCosts { interval_ns, ..step }, singles);
        later.run(&StepCosts { interval_ns: step.latency_ns, ..step }, new_tokens - 1);

        let with_leakage = |spent: &Spent| spent.pj + leakage_mw * spent.ns;
        let step_pj = step.dynamic_pj + leakage_mw * step.latency_ns;
        let phases = [
            encoder.map(|own| PhaseCosts::new(own, plan.source, 1)),
            prefill.map(|own| PhaseCosts::new(own, plan.chunk, chunks)),
            Some(PhaseCosts::new(decode, 1, singles + new_tokens - 1)),
        ];
        Self {
            first: sequences.first().cloned().unwrap_or_default(),
            sequences,
            batch: plan.sequences,
            prompt_tokens: plan.prompt,
            new_tokens,
            cache_length: plan.cached,
            first_token_ns: first.ns,
            first_token_pj: with_leakage(&first),
            token_ns: step.latency_ns,
            token_bound_ns: step.lower_bound_ns,
            tokens_per_s: 1e9 * plan.sequences as f64 / step.latency_ns,
            token_pj: step_pj / plan.sequences as f64,
            power_w: step_pj / step.latency_ns / 1e3,
            total_ns: first.ns + later.ns,
            total_pj: with_leakage(&first) + with_leakage(&later),
            chips: step.chips + encoder_costs.map_or(0, |own| own.chips),
            sampled_blocks,
            phases: phases.into_iter().flatten().collect(),
        }
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let has_encoder = self.phases.iter().any(|phase| phase.name == ENCODER);
        let given = if has_encoder { "that start the decoder" } else { "in the prompt" };
        let mut tokens = format!(
            "{} {given} and {} new, with a cache of {}",
            count(self.prompt_tokens as u64),
            count(self.new_tokens as u64),
            count(self.cache_length as u64)
        );
        if self.batch > 1 {
            tokens += &format!(", in each of {} sequences", self.batch);
        }
        let both = |ns, pj| format!("{} and {}", duration(ns), energy(pj));
        let mut step =
            format!("{} tokens/s, at {} a step", rate(self.tokens_per_s), duration(self.token_ns));
        if let Some(bound) = self.token_bound_ns {
            step += &format!(", which is {:.2} times its bound", self.token_ns / bound);
        }
        let mut facts = vec![
            ("tokens", tokens),
            ("first token", both(self.first_token_ns, self.first_token_pj)),
            ("then", step),
            ("energy", format!("{} a token, at {}", energy(self.token_pj), power(self.power_w))),
            (
                "in all",
                format!(
                    "{}, on {}",
                    both(self.total_ns, self.total_pj),
                    counted(self.chips, "chip")
                ),
            ),
        ];
        if let Some([some, all]) = self.sampled_blocks {
            facts.push(("compiled", format!("{some} of {all} blocks, which stand for the others")));
        }
        for phase in &self.phases {
            let found = phase.verification.as_ref().map(ToString::to_string);
            facts.extend(found.and_then(|text| Some((phase.name, text.lines().next()?.into()))));
        }
        let kept = self.phases.iter().find_map(|phase| phase.bundle.as_ref()?.parent());
        facts.extend(kept.map(|folder| ("written to", folder.display().to_string())));
        facts
    }
}

impl PhaseCosts {
    fn new(phase: Phase, tokens: usize, runs: usize) -> Self {
        let Phase { name, costs, bundle, is_kept, model, verification } = phase;
        Self {
            name,
            tokens,
            runs,
            latency_ns: costs.latency_ns,
            energy_pj: costs.dynamic_pj + costs.leakage_mw * costs.latency_ns,
            chips: costs.chips,
            cores: costs.cores,
            bundle: bundle.filter(|_| is_kept).map(|own| own.dir().into()),
            model,
            verification,
        }
    }

    fn row(&self) -> Vec<String> {
        let counts = [self.tokens, self.runs, self.chips, self.cores].map(|own| count(own as u64));
        let costs = [duration(self.latency_ns), energy(self.energy_pj)];
        [&[self.name.into()][..], &counts, &costs].concat()
    }
}

impl fmt::Display for Generated {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, Sequence { tokens, text }) in self.sequences.iter().enumerate() {
            let ids = || Vec::from_iter(tokens.iter().map(i64::to_string)).join(",");
            let label = if self.batch > 1 { format!("[{index}] ") } else { String::new() };
            writeln!(f, "{label}{}\n", printable(&text.clone().unwrap_or_else(ids)))?;
        }
        let header =
            ["phase", ">tokens", ">runs", ">chips", ">cores", ">time a run", ">energy a run"];
        writeln!(f, "{}", table(&header, self.phases.iter().map(PhaseCosts::row)).trim_end())?;
        self.facts().iter().try_for_each(|(label, fact)| write!(f, "\n{label:<14} {fact}"))
    }
}
