//! Text, JSON and HTML views.

mod busy;
pub mod data;
pub mod diff;
pub mod efficiency;
mod figures;
pub mod html;
mod links;
mod read;
#[cfg(test)]
mod schema;
mod segments;
mod stages;
pub mod state;
pub mod summary;
mod timeline;
pub mod timing;

pub use data::Report;
pub use figures::Figures;
pub(crate) use figures::change;
pub(crate) use read::Versioned;
pub use timeline::Timeline;
