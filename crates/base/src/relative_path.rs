//! The names by which one file refers to another.

use std::path::{Component, Path};

/// Whether it has no root and no `..`. Links are not followed.
pub fn stays_in_folder(name: &Path) -> bool {
    name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}
