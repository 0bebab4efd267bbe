//! Tests of the built binary and the public library, in one target so that it links once.

mod batches;
mod check;
mod chips;
mod command_line;
mod compile_command;
mod damaged_bundles;
mod devices;
mod exploring;
mod graph_rewrites;
mod inspect;
mod int8;
mod integer_arithmetic;
mod mapping;
mod model_files;
mod odd_names;
mod operators;
mod random_graphs;
mod readme;
mod released_formats;
mod replacing_bundles;
mod run;
mod simulator;
mod support;
mod timing;
mod typed_files;
mod verification;
