//! Handing over a command's results, so that one output that cannot be written costs no other.

use super::output;
use pimc::files::{self, Input, Output};

/// Before any work: refuses outputs that would destroy something, and makes way for the others.
pub fn prepare<'a>(
    inputs: &[Input],
    outputs: impl IntoIterator<Item = &'a Output>,
) -> pimc::Result<()> {
    let outputs = Vec::from_iter(outputs);
    if outputs.iter().any(|file| file.is_stdout()) {
        output::give_up_stdout();
    }
    files::guard(inputs, outputs)
}

pub fn save_if_asked<Contents: AsRef<[u8]>, Cause: Into<anyhow::Error>>(
    file: Option<&Output>,
    contents: impl FnOnce() -> Result<Contents, Cause>,
) -> anyhow::Result<()> {
    let Some(file) = file else { return Ok(()) };
    Ok(file.save(contents().map_err(Into::into)?)?)
}

/// Of outputs that have all been tried.
pub fn first_error<const N: usize>(outcomes: [anyhow::Result<()>; N]) -> anyhow::Result<()> {
    outcomes.into_iter().collect()
}
