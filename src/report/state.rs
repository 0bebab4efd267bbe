//! What a bundle with state costs for each token, and where its state lies.

use pimc_base::text::{bytes, counted, duration, energy, rate};
use pimc_sim::timing::Figures;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The tensors that last from one step to the next, and what a step costs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct State {
    /// The cost of a token.
    #[serde(flatten)]
    pub tokens: Tokens,
    /// Its size, in the scratchpads and in global memory together.
    pub bytes: u64,
    /// The part that stays in global memory.
    pub global_bytes: u64,
    /// Constants that stay in the scratchpads beside it.
    pub resident_bytes: u64,
    /// The part of a step in which the host slides the state in global memory along.
    #[serde(default)]
    pub sliding_ns: f64,
    /// The dynamic energy of that.
    #[serde(default)]
    pub sliding_pj: f64,
    /// The time to bring the context from global memory into the scratchpads. That is done once for
    /// a sequence, and is no part of a step.
    #[serde(default)]
    pub loading_ns: f64,
    /// The dynamic energy of that.
    #[serde(default)]
    pub loading_pj: f64,
    /// Each tensor of the state, and then of the context.
    pub tensors: Vec<StateTensor>,
}

/// A step's costs, for each of its tokens.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tokens {
    /// The tokens of all sequences in a batch. A model with no tokens or cache counts one for each.
    pub tokens_per_step: usize,
    /// From the latency, since a step cannot start before the last token is out.
    pub tokens_per_s: f64,
    /// A step's energy over its tokens.
    pub token_energy_pj: f64,
}

/// One tensor of the state.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StateTensor {
    /// The model's input that reads it.
    pub input: String,
    /// The model's output that becomes it for the next step. The context has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
    /// The input's shape.
    pub shape: Vec<usize>,
    /// Its size, or zero if only the host reads it.
    pub bytes: u64,
    /// If not, it stays in global memory or on the host.
    pub in_scratchpads: bool,
    /// The index of the layer that holds it or loads it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layer: Option<usize>,
}

impl Tokens {
    pub(crate) fn text(self) -> String {
        let mut text = format!(
            "{} tokens/s, and {} a token",
            rate(self.tokens_per_s),
            energy(self.token_energy_pj)
        );
        if self.tokens_per_step > 1 {
            text += &format!(", at {} a step", self.tokens_per_step);
        }
        text
    }
}

impl State {
    /// It costs nothing until [`Self::costing`].
    pub(crate) fn new(
        tensors: Vec<StateTensor>,
        resident_bytes: u64,
        tokens_per_step: usize,
    ) -> Self {
        let outside = tensors.iter().filter(|tensor| !tensor.in_scratchpads);
        Self {
            tokens: Tokens { tokens_per_step, tokens_per_s: 0.0, token_energy_pj: 0.0 },
            sliding_ns: 0.0,
            sliding_pj: 0.0,
            loading_ns: 0.0,
            loading_pj: 0.0,
            bytes: tensors.iter().map(|tensor| tensor.bytes).sum(),
            global_bytes: outside.map(|tensor| tensor.bytes).sum(),
            resident_bytes,
            tensors,
        }
    }

    /// With the costs of a step that has these figures.
    pub(crate) fn costing(self, step: &Figures) -> Self {
        let count = self.tokens.tokens_per_step as f64;
        let tokens = Tokens {
            tokens_per_s: 1e9 * count / step.latency_ns,
            token_energy_pj: step.energy_pj / count,
            ..self.tokens
        };
        Self { tokens, sliding_ns: step.sliding.ns, sliding_pj: step.sliding.pj, ..self }
    }

    pub(crate) fn facts(&self) -> [(&'static str, String); 2] {
        [("tokens", self.tokens.text()), ("state", self.whereabouts())]
    }

    fn whereabouts(&self) -> String {
        let place = match self.tensors.iter().filter(|tensor| tensor.in_scratchpads).count() {
            0 => "all in global memory".into(),
            kept if kept == self.tensors.len() => "all in the scratchpads".into(),
            _ => {
                let inside = bytes(self.bytes.saturating_sub(self.global_bytes));
                let outside = bytes(self.global_bytes);
                format!("{inside} in the scratchpads and {outside} in global memory")
            }
        };
        let tensors = counted(self.tensors.len(), "tensor");
        let mut text = format!("{} in {tensors}, {place}", bytes(self.bytes));
        if self.resident_bytes > 0 {
            text += &format!("; {} of constants stay resident", bytes(self.resident_bytes));
        }
        if self.loading_ns > 0.0 {
            let time = duration(self.loading_ns);
            text +=
                &format!("; the context is loaded once, in {time} and {}", energy(self.loading_pj));
        }
        if self.sliding_ns > 0.0 {
            let time = duration(self.sliding_ns);
            text +=
                &format!("; the host slides it along in {time} and {}", energy(self.sliding_pj));
        }
        text
    }
}
