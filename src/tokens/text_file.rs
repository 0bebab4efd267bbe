//! A text in a file, where token ids could be.

use super::Tokenizer;
use super::tokenizer::TOKENIZER_FILE;
use pimc_base::{Error, MemoryFiles, Result, usage};
use std::path::Path;

/// Whether its name says that it holds a text, and not arrays.
pub fn is_text(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("txt"))
}

/// Where a model's tokenizer is.
pub fn folder_of(model: &Path) -> &Path {
    model.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The token ids of a text, by the tokenizer in the first of `places` that has one. Each is a
/// tokenizer's file or its folder.
pub fn read_text(path: &Path, places: &[&Path], memory: &MemoryFiles) -> Result<Vec<i64>> {
    let has_tokenizer = |place: &&&Path| place.is_file() || place.join(TOKENIZER_FILE).is_file();
    let Some(place) = places.iter().find(has_tokenizer) else {
        let places = Vec::from_iter(places.iter().map(|place| place.display().to_string()));
        usage!(
            "{} is a text, but there is no {TOKENIZER_FILE} in {}; give token ids in an .npy file, or \
             the model's tokenizer",
            path.display(),
            places.join(" or ")
        );
    };
    let text = memory.text(path)?;
    if text.trim().is_empty() {
        return Err(Error::Usage(format!("{}: it has no text", path.display())));
    }
    Tokenizer::read(place)?.encode(&text)
}
