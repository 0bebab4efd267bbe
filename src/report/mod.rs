//! Text, JSON and HTML views.

mod busy;
pub mod check;
pub mod data;
pub mod diff;
pub mod efficiency;
pub mod html;
mod links;
pub mod outcome;
mod read;
#[cfg(test)]
mod schema;
mod segments;
mod stages;
pub mod state;
pub mod summary;
pub mod sweep;
mod timeline;
pub mod timing;

pub use data::Report;
pub use read::Versioned;
pub use timeline::Timeline;
