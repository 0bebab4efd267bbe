//! Handing over a batch's results, so that one output that cannot be written costs no other.

use crate::files::Output;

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
