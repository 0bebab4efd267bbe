//! What a bundle with state costs for each token, and where its state lies.

use pimc_base::text::{bytes, counted, energy, rate};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct State {
    #[serde(flatten)]
    pub tokens: Tokens,
    /// In the scratchpads and in global memory together.
    pub bytes: u64,
    /// The part that stays in global memory.
    pub global_bytes: u64,
    /// Constants that stay in the scratchpads beside it.
    pub resident_bytes: u64,
    pub tensors: Vec<StateTensor>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tokens {
    /// Over all the sequences of a batch. A step without tokens or a cache counts one for each.
    pub tokens_per_step: usize,
    /// From the latency, since a step cannot start before the last token is out.
    pub tokens_per_s: f64,
    pub token_energy_pj: f64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StateTensor {
    pub input: String,
    pub output: String,
    /// That of the input.
    pub shape: Vec<usize>,
    /// Zero if only the host reads it.
    pub bytes: u64,
    pub in_scratchpads: bool,
    /// The index of the layer that holds it or loads it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layer: Option<usize>,
}

impl Tokens {
    pub fn new(tokens_per_step: usize, latency_ns: f64, energy_pj: f64) -> Self {
        let count = tokens_per_step as f64;
        Self {
            tokens_per_step,
            tokens_per_s: 1e9 * count / latency_ns,
            token_energy_pj: energy_pj / count,
        }
    }

    pub fn text(self) -> String {
        let several =
            (self.tokens_per_step > 1).then(|| format!(", at {} a step", self.tokens_per_step));
        format!(
            "{} tokens/s, and {} a token{}",
            rate(self.tokens_per_s),
            energy(self.token_energy_pj),
            several.unwrap_or_default()
        )
    }
}

impl State {
    pub fn new(tensors: Vec<StateTensor>, resident_bytes: u64, tokens: Tokens) -> Self {
        let outside = tensors.iter().filter(|tensor| !tensor.in_scratchpads);
        Self {
            tokens,
            bytes: tensors.iter().map(|tensor| tensor.bytes).sum(),
            global_bytes: outside.map(|tensor| tensor.bytes).sum(),
            resident_bytes,
            tensors,
        }
    }

    pub fn facts(&self) -> [(&'static str, String); 2] {
        [("tokens", self.tokens.text()), ("state", self.place())]
    }

    pub fn place(&self) -> String {
        let place = match self.tensors.iter().filter(|tensor| tensor.in_scratchpads).count() {
            0 => "all in global memory".into(),
            kept if kept == self.tensors.len() => "all in the scratchpads".into(),
            _ => {
                let [inside, outside] =
                    [self.bytes - self.global_bytes.min(self.bytes), self.global_bytes].map(bytes);
                format!("{inside} in the scratchpads and {outside} in global memory")
            }
        };
        let constants = (self.resident_bytes > 0)
            .then(|| format!("; {} of constants stay resident", bytes(self.resident_bytes)));
        format!(
            "{} in {}, {place}{}",
            bytes(self.bytes),
            counted(self.tensors.len(), "tensor"),
            constants.unwrap_or_default()
        )
    }
}
