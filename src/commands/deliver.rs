//! Handing over a command's results, so that one output that cannot be written costs no other.

use super::Caller;
use crate::Result;
use crate::files::{self, Input, Output};

/// Before any work: refuses outputs that would destroy something, and makes way for the others.
pub fn prepare<'a>(
    inputs: &[Input],
    outputs: impl IntoIterator<Item = &'a Output>,
    caller: &Caller,
) -> Result<()> {
    let outputs = Vec::from_iter(outputs);
    if outputs.iter().any(|file| file.is_stdout()) {
        caller.audience.give_up_stdout();
    }
    files::guard(inputs, outputs)
}

pub fn save_if_asked(
    file: Option<&Output>,
    contents: impl FnOnce() -> Result<String>,
) -> Result<()> {
    file.map_or(Ok(()), |file| file.save(contents()?))
}

/// Of outputs that have all been tried.
pub fn first_error<const N: usize>(outcomes: [Result<()>; N]) -> Result<()> {
    outcomes.into_iter().collect()
}
