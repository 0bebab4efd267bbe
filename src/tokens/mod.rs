//! How a language model is fed, one token at a time.
//!
//! Besides its token, a step takes caches, a position and masks, which must agree with each other.
//! ONNX does not say which input is which. The frontend finds that out with this module, and records
//! each input's [`Role`](pimc_bundle::Role) in the manifest. The runner then feeds a bundle by it.
//!
//! | Module | Job |
//! |---|---|
//! | `signature` | The inputs and states of a step |
//! | `roles` | Guesses each input's role from its name and shape |
//! | `probe`, `masks` | Runs a few steps on made-up tokens, and so finds how the masks work |
//! | `inputs` | Makes a step's inputs from their roles |
//! | `prompt`, `text_file` | Reads token ids, or a text in their place |
//! | `scores` | Finds the scores among a step's outputs |
//! | `tokenizer` | Turns text into ids, and back |

mod inputs;
mod masks;
mod probe;
mod prompt;
mod roles;
mod scores;
mod signature;
mod text_file;
mod tokenizer;

pub use inputs::{SequencePosition, TokenInputs, mask_of_empty_places};
pub use probe::{CacheMode, StepProbe, StepResult, StepTrial, first_difference};
pub use prompt::{IDS, Prompt};
pub use roles::is_context;
pub use scores::{LOGITS, scores};
pub use signature::{Signature, StateInput};
pub use text_file::{folder_of, is_text, read_text};
pub use tokenizer::{TOKENIZER_FILE, Tokenizer};
