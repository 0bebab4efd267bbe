//! Computes ONNX nodes as the specification words them, in `f64` and without the IR.
//!
//! It folds constants, runs the host's parts, and is the reference for the chip's. It shares no
//! logic with the lowerings in `operators`. `scripts/against_runtime.py` holds it to ONNX Runtime.

mod attention;
mod elementwise;
mod indexed;
mod kernels;
mod layout;
mod movement;
mod normalization;
mod products;
mod recurrent;
mod reductions;
mod resize;
mod runtime;
mod sampling;
mod selection;
mod session;
mod signals;
mod step;
mod windows;

pub use session::{Item, Request, run, run_node};

use crate::model::{NodeExt, NodeProto, Stored};
use kernels::Kernel;
use pimc_base::{Error, Result, unsupported};
use std::cell::Cell;
use std::sync::Once;
use step::Step;

/// `inputs` has an entry for each of the node's, and the result for each of its leading outputs.
fn compute(node: &NodeProto, opset: i64, inputs: &[Option<Stored>]) -> Result<Vec<Stored>> {
    let step = Step { node, opset, inputs };
    let own = runtime::find(&node.op_type).filter(|_| !node.is_standard());
    guarded(|| match own.or_else(|| kernels::find(&node.op_type)) {
        Some(Kernel::One(kernel)) => Ok(vec![kernel(&step)?]),
        Some(Kernel::Many(kernel)) => kernel(&step),
        None => unsupported!("pimc cannot compute this operator"),
    })
}

thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });

/// A kernel may index out of bounds on shapes that ONNX forbids. That becomes a quiet error.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !IS_GUARDED.get() {
                previous(panic);
            }
        }));
    });
    IS_GUARDED.set(true);
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
    IS_GUARDED.set(false);
    outcome.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let cause = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
        let cause = cause.lines().next().unwrap_or_default();
        Err(Error::Unsupported(format!("pimc cannot compute it on these inputs ({cause})")))
    })
}
