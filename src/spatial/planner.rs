//! From a strategy to a whole mapping: ask the policy, check its answer, and place the rest.

use super::cost::factors::EARLY_WAVES;
use super::place::{self, mesh};
use super::policy::{
    Decision, LayerInfo, MappingPolicy, Offer, Problem, Replication, Strategy, check,
};
use super::{ByLayer, Candidates, Head, Mapping};
use pimc_base::error::Resource;
use pimc_base::text::counted;
use pimc_base::{Error, Result, usage};
use pimc_target::{CoreId, Target};
use std::sync::Arc;

/// Makes the mappings of one network on one count of cores.
pub struct Planner<'a> {
    problem: Problem<'a>,
    target: &'a Target,
    policy: &'a dyn MappingPolicy,
    /// The answer of a policy that takes no part in the search, and so is asked only once.
    only_decision: Option<Decision>,
}

impl<'a> Planner<'a> {
    /// For mappings on so many of the target's cores.
    pub fn new(
        candidates: &'a Candidates<'a>,
        target: &'a Target,
        policy: &'a dyn MappingPolicy,
        cores: usize,
    ) -> Result<Self> {
        assert!(candidates.pinned_core_count() <= cores, "every pinned core must be on offer");
        // Pins name cores by their numbers, which must then be their indices too.
        let offered = if candidates.pins_cores() {
            CoreId::all_of(0..cores)
        } else {
            mesh::corner(target, cores)
        };
        let problem = Problem::new(candidates, target, &offered, policy);
        let mut planner = Self { problem, target, policy, only_decision: None };
        if policy.profile().offer != Offer::Search {
            let decision = planner.ask(&Strategy::plain(cores))?;
            planner.only_decision = Some(decision.ok_or_else(|| no_mapping(policy, cores))?);
        }
        Ok(planner)
    }

    /// `None` where the policy finds that the strategy does not fit.
    pub fn map(&self, strategy: &Strategy) -> Result<Option<Mapping>> {
        let decision = match &self.only_decision {
            Some(decision) => Some(decision.clone()),
            None => self.ask(strategy)?,
        };
        let Some(decision) = decision else { return Ok(None) };
        place::place(&self.problem, self.target, decision, self.waves(strategy)).map(Some)
    }

    fn ask(&self, strategy: &Strategy) -> Result<Option<Decision>> {
        self.problem.candidates.settings.monitor.check()?;
        let decision = self.policy.decide(&self.problem, strategy)?;
        if let Some(decision) = &decision {
            check::decision(&self.problem, decision)?;
        }
        Ok(decision)
    }

    /// For each layer: the strategy's, or more for those in its early share of the work.
    fn waves(&self, strategy: &Strategy) -> ByLayer<usize> {
        let Problem { layers, cores, candidates, .. } = &self.problem;
        let mut work = Vec::from_iter(layers.iter().map(|one| self.problem.work(one, cores.len())));
        for (work, layer) in work.iter_mut().zip(&candidates.network.layers) {
            if matches!(layer.head, Head::Load(_)) {
                *work = 0.0;
            }
        }
        let early = strategy.early_share * work.iter().sum::<f64>();
        let mut done = 0.0;
        let waves = |work: f64| {
            let is_early = done < early;
            done += work;
            if is_early { strategy.waves.max(EARLY_WAVES) } else { strategy.waves }
        };
        work.into_iter().map(waves).collect()
    }
}

/// The policy that decides what the pins leave open: that of the settings, if it can obey them.
pub fn policy_for(candidates: &Candidates) -> Result<Arc<dyn MappingPolicy>> {
    let wanted = &candidates.settings.policy;
    let profile = wanted.profile();
    if candidates.pinned_stages().is_some() && profile.offer != Offer::Search {
        usage!("a mapping with `stage` needs --replication balanced and a core count");
    }
    if profile.obeys_pinned_cores || !candidates.pins_cores() {
        Ok(wanted.clone())
    } else if candidates.pins.iter().all(|pin| pin.cores.is_some()) {
        Ok(Replication::Balanced.policy())
    } else {
        let label = wanted.label();
        usage!("{label} chooses the cores itself; pin `cores` for every layer or for none")
    }
}

/// The fewest cores on which the policy can map the network, and the words that say what raises
/// that count, if anything does.
pub fn cores_needed(candidates: &Candidates, policy: &dyn MappingPolicy) -> (usize, String) {
    match policy.cores_needed(&LayerInfo::all(candidates), candidates.core.crossbars()) {
        Some(own) => {
            (own.max(candidates.pinned_core_count()).max(1), format!(" under {}", policy.label()))
        }
        None if candidates.has_pins() => (candidates.fewest_cores(), " with this mapping".into()),
        None => (candidates.fewest_cores(), String::new()),
    }
}

/// The error for a policy that gives no answer.
pub fn no_mapping(policy: &dyn MappingPolicy, cores: usize) -> Error {
    let cores = counted(cores, "core");
    Resource::Cores.lacking(format!("{} finds no mapping on {cores}", policy.label()))
}
