//! The steps from a graph to the point at which mappings can be made. A compile, an estimate and
//! the trial of some advice all start with them, and so refuse a model for the same reasons.

use super::weight_bits;
use crate::frontend::Model;
use crate::graph::Graph;
use crate::options::{Lever, Options};
use crate::spatial::policy::{MappingPolicy, Strategy};
use crate::spatial::spec::LayerPins;
use crate::spatial::state::StateBudget;
use crate::spatial::{self, Candidates, Mapping, Network, Planner};
use pimc_base::error::Resource;
use pimc_base::{Result, limits, usage};
use pimc_target::{Chip, Core, Target};
use std::sync::Arc;

/// What is mapped onto one chip: a whole model, or one of its segments.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub graph: &'a Graph,
    pub state_budget: StateBudget<'a>,
    pub pins: &'a LayerPins,
    pub is_segment: bool,
    /// Segments that have been mapped, of which it may be a repeat.
    pub earlier: &'a [(&'a Network, &'a Mapping)],
}

/// A network, with the policy and the target that it is going to be mapped by and onto.
pub struct Mapper<'a> {
    pub candidates: Candidates<'a>,
    pub policy: Arc<dyn MappingPolicy>,
    pub target: Target,
    /// Those that the policy can work with.
    pub fewest_cores: usize,
}

impl<'a> Subject<'a> {
    pub fn whole(model: &'a Model, chip: &Chip, pins: &'a LayerPins) -> Self {
        let cores = chip.cores().unwrap_or(limits::MAX_CORES);
        let is_step = !model.state.is_empty();
        let state_budget =
            StateBudget { pairs: &model.state, context: &model.context, cores, is_step };
        Self { graph: &model.graph, state_budget, pins, is_segment: false, earlier: &[] }
    }

    pub fn with_state_in_global_memory(self) -> Self {
        Self { state_budget: StateBudget { cores: 0, ..self.state_budget }, ..self }
    }

    /// Tries `attempt` with the state in the scratchpads and, if that leaves some step no room, again
    /// with the context in global memory, and then with all of it there.
    pub fn with_or_without_state<T>(self, attempt: impl Fn(Self) -> Result<T>) -> Result<T> {
        let keeps_state = !self.state_budget.pairs.is_empty() && self.state_budget.cores > 0;
        let keeps_context = keeps_state && !self.state_budget.context.is_empty();
        match attempt(self) {
            Err(error) if error.does_not_fit() && keeps_context => {
                let state_budget = StateBudget { context: &[], ..self.state_budget };
                Self { state_budget, ..self }.with_or_without_state(attempt)
            }
            Err(error) if error.does_not_fit() && keeps_state => {
                attempt(self.with_state_in_global_memory())
            }
            outcome => outcome,
        }
    }

    /// Its layers, and the plain core that they are sized for.
    pub fn network(
        &self,
        model: &Model,
        chip: &Chip,
        options: &Options,
    ) -> Result<(Network, Core)> {
        let bits = weight_bits(model, options);
        let core = chip.plain_core(bits)?;
        let mut network =
            spatial::network(self.graph, bits, core.addressable_bytes(), self.state_budget);
        if options.uses(Lever::NarrowSums) {
            network = network.narrowed();
        }
        if network.is_integer() && options.bits != 8 {
            usage!("--bits applies to ideal numerics; int8 takes --weight-bits");
        }
        spatial::size::check_network(&network, &core)?;
        Ok((network, core))
    }
}

impl<'a> Mapper<'a> {
    /// A chip with no core count gets the fewest that will do.
    pub fn new(
        network: &'a Network,
        core: &'a Core,
        chip: &Chip,
        options: &Options,
        pins: &LayerPins,
    ) -> Result<Self> {
        let candidates = Candidates::new(network, core, &options.settings_on(chip), pins)?;
        let policy = spatial::policy_for(&candidates)?;
        let (needed, why) = spatial::cores_needed(&candidates, &*policy);
        let present = chip.cores().unwrap_or(limits::MAX_CORES);
        if needed > present {
            let bound = if chip.cores().is_some() { "the chip has" } else { "the limit is" };
            let cause = format!("the model needs {needed} cores{why}, and {bound} {present}");
            return Err(Resource::Cores.short_of(needed as u64, present as u64, cause));
        }
        let target = chip.resolve(network.bits, chip.cores().unwrap_or(needed))?;
        Ok(Self { candidates, policy, target, fewest_cores: needed })
    }

    pub fn planner(&self, cores: usize) -> Result<Planner<'_>> {
        Planner::new(&self.candidates, &self.target, &*self.policy, cores)
    }

    /// Whether a policy's mapping may be changed, and may gain by it. Pins and state tie layers to
    /// their places. Where strategies matter little, only the sums of integer programs leave a gain.
    pub fn is_worth_refining(&self, is_on_a_plateau: bool) -> bool {
        let Candidates { network, settings, .. } = &self.candidates;
        settings.uses(Lever::Refinement)
            && (!is_on_a_plateau || network.is_integer())
            && self.policy.profile().may_be_refined
            && !self.candidates.has_pins()
            && self.candidates.pinned_stages().is_none()
            && network.states.is_empty()
    }

    /// For a single strategy. `None` if it does not fit.
    pub fn map(&self, strategy: &Strategy) -> Result<Option<Mapping>> {
        self.planner(strategy.cores)?.map(strategy)
    }

    /// The error for when no strategy gives a mapping.
    pub fn no_mapping(&self) -> pimc_base::Error {
        match self.candidates.pinned_stages() {
            Some(stages) => Resource::Cores.lacking(format!(
                "the mapping's {stages} stages need more cores than the chip has, since no two share one"
            )),
            None => spatial::no_mapping(&*self.policy, self.target.core_count()),
        }
    }
}
