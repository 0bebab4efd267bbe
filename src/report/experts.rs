//! What a mixture of experts spends on the experts that a token did not choose.

use pimc_base::text::{counted, energy};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Programs have no branches, so every expert runs on every token.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Experts {
    /// The layers of experts, each of which has a router.
    pub routers: usize,
    /// The experts of such a layer, or of the largest. A shared expert does not count.
    pub count: usize,
    /// How many of them a token chooses.
    pub chosen_per_token: usize,
    /// The share of the model's multiply-adds that is spent on experts which were not chosen.
    pub unchosen_share: f64,
    /// The part of a sample's energy that those experts' instructions take. It has no leakage, and
    /// takes all experts to be chosen equally often.
    pub unchosen_energy_pj: f64,
}

impl Experts {
    pub(crate) fn fact(&self) -> (&'static str, String) {
        let text = format!(
            "{} of {} chosen for a token, in {}; all run, and the unchosen take {:.1}% of the \
             multiply-adds and {}",
            self.chosen_per_token,
            self.count,
            counted(self.routers, "layer"),
            100.0 * self.unchosen_share,
            energy(self.unchosen_energy_pj),
        );
        ("experts", text)
    }
}
