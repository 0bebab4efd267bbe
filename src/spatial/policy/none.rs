//! The `none` policy: one copy of each layer, on the fewest cores.

use super::balanced::{Allocator, Spending};
use super::{Decision, MappingPolicy, Offer, Problem, Profile, Strategy};
use pimc_base::Result;

pub struct SingleCopies;

impl MappingPolicy for SingleCopies {
    fn name(&self) -> &str {
        "none"
    }

    fn decide(&self, problem: &Problem, strategy: &Strategy) -> Result<Option<Decision>> {
        Ok(Some(Allocator::in_one_stage(problem, strategy.priority, Spending::Nothing)))
    }

    fn profile(&self) -> Profile {
        Profile { offer: Offer::FewestCores, compares_copies: false, ..Profile::default() }
    }
}
