//! What a manifest says of how to make a step's inputs from its token.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The role of each input that is not state, by its name.
pub type Roles = BTreeMap<String, Role>;

/// How to make the inputs of a decoder's step from its token.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Decoding {
    pub inputs: Roles,
    /// A state that pimc has added to the model, which holds the count of tokens so far.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub counter: Option<String>,
    /// The most tokens of which a step sees all, its own included. Without it, there is no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<usize>,
    /// Whether the model was changed to score only the last of a step's positions.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub last_scores: bool,
}

/// What one input of a decoder's step holds.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "role", rename_all = "lowercase")]
pub enum Role {
    /// The token itself.
    Token,
    /// The count of tokens before this one.
    Position,
    /// A token's type, or an input that the model does not read.
    Zero,
    /// An attention mask.
    Mask(Mask),
    /// The same in every step, as an encoder's results are.
    Context,
    /// Only the user knows its value in each step.
    Given,
}

/// An input that tells which places of a cache hold a token.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mask {
    /// The axis that has the places.
    pub axis: usize,
    /// The value of a place that holds a token.
    pub token: f32,
    /// The value of one that does not.
    pub empty: f32,
    /// How many of the places are for the step's own tokens.
    pub new: usize,
    /// Whether tokens fill the first places, and not the last.
    pub from_start: bool,
}

impl Role {
    pub fn mask(self) -> Option<Mask> {
        if let Self::Mask(mask) = self { Some(mask) } else { None }
    }
}

impl Decoding {
    /// The names of the inputs that are masks.
    pub fn masks(&self) -> Vec<String> {
        let masks = self.inputs.iter().filter(|(_, role)| role.mask().is_some());
        masks.map(|(name, _)| name.clone()).collect()
    }

    pub fn has(&self, role: Role) -> bool {
        self.inputs.values().any(|own| *own == role)
    }
}
