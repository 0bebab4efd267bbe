//! What pimc says of a compilation: its [`Report`], and views of that as text and HTML.
//!
//! Nothing here decides anything. The compiler fills in a report, and the views only read it and
//! the bundle's programs.
//!
//! | Module | Holds |
//! |---|---|
//! | [`data`], [`efficiency`], [`experts`], [`fidelity`], [`state`] | The parts of `report.json` |
//! | [`summary`] | The text that a compile prints |
//! | [`timing`] | Where a bundle's time and energy go |
//! | [`diff`] | Two bundles, layer by layer |
//! | `html/` | The pages of a bundle and of a sweep, with their scripts |

mod busy;
pub mod data;
pub mod diff;
pub mod efficiency;
pub mod experts;
pub mod fidelity;
mod figures;
pub(crate) mod html;
mod links;
mod migrate;
mod read;
#[cfg(test)]
mod schema;
mod segments;
mod stages;
pub mod state;
pub mod summary;
pub(crate) mod timeline;
pub mod timing;

pub use data::Report;
pub use figures::Metrics;
pub(crate) use figures::{Figure, change};
pub(crate) use timeline::Timeline;
