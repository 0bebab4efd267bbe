//! Computes ONNX nodes as the specification words them, in `f64` and without the compiler's IR.
//!
//! It has three users: the importer folds constants with it, `pimc run` runs the host's parts with
//! it, and `pimc verify` takes it as the reference for the chip. It is written to be plainly right,
//! not fast, and shares no logic with the compiler's lowerings. The tests of this crate hold it to
//! tract, and `scripts/against_runtime.py` to ONNX Runtime.
//!
//! A *kernel* is the function that computes one operator. Each family of operators is one file,
//! which opens with `KERNELS`, a row for each. A kernel checks every rank, size and attribute that
//! it relies on, and gives [`Error::Invalid`](pimc_base::Error::Invalid) with the cause.
//!
//! | Files | Hold |
//! |---|---|
//! | `session` | Running nodes in order; If, Loop and Scan |
//! | `kernel`, `call` | A kernel's row, and what a kernel is given |
//! | `arrays` | Indexing, broadcasting and slicing, which kernels share |
//! | `contrib` | ONNX Runtime's own operators |
//! | the others | One family each |

mod activations;
mod arrays;
mod attention;
mod call;
mod casts;
mod contrib;
mod elementwise;
mod indexed;
mod kernel;
mod movement;
mod normalization;
mod products;
mod recurrent;
mod reductions;
mod resize;
mod sampling;
mod selection;
mod sequences;
mod session;
mod signals;
mod windows;

pub use session::{Item, Request, run, run_node};

use crate::model::{NodeExt, NodeProto};
use kernel::Kernel;
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

const FAMILIES: &[&[Kernel]] = &[
    activations::KERNELS,
    attention::KERNELS,
    casts::KERNELS,
    elementwise::KERNELS,
    indexed::KERNELS,
    movement::KERNELS,
    normalization::KERNELS,
    products::KERNELS,
    recurrent::KERNELS,
    reductions::KERNELS,
    resize::KERNELS,
    sampling::KERNELS,
    selection::KERNELS,
    signals::KERNELS,
    windows::KERNELS,
];

/// The operators that the session runs itself, since their values need not be tensors.
const CONTROL_FLOW: [&str; 4] = ["Identity", "If", "Loop", "Scan"];

/// The name of every operator that the interpreter computes, in any domain.
pub fn operators() -> impl Iterator<Item = &'static str> {
    let kernels = FAMILIES.iter().chain(contrib::FAMILIES).copied().flatten();
    let on_sequences = sequences::KERNELS.iter().map(|(name, _)| *name);
    kernels.map(|kernel| kernel.operator).chain(on_sequences).chain(CONTROL_FLOW)
}

/// The importer has checked the node's domain. Here it only tells ONNX Runtime's operators from
/// the standard ones of the same name.
fn find_kernel(node: &NodeProto) -> Option<&'static Kernel> {
    type ByName = FxHashMap<&'static str, &'static Kernel>;
    fn by_name(families: &[&'static [Kernel]]) -> ByName {
        families.iter().copied().flatten().map(|kernel| (kernel.operator, kernel)).collect()
    }
    static GENERAL: LazyLock<ByName> = LazyLock::new(|| by_name(FAMILIES));
    static CONTRIB: LazyLock<ByName> = LazyLock::new(|| by_name(contrib::FAMILIES));
    let name = &*node.op_type;
    let own = if node.is_standard() { None } else { CONTRIB.get(name) };
    own.or_else(|| GENERAL.get(name)).copied()
}
