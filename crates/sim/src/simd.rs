//! Running a loop with the widest vector instructions that this processor has.

/// Calls `work`, which must be `#[inline(always)]` down to its loops. Rust never fuses a multiply
/// with an add, so every processor gives the same bits.
///
/// The bound matters: a closure that is given to `pulp` directly may be inferred as `FnMut`. It is
/// then called through a shim that is not inlined, and so runs without the vector instructions.
#[inline(always)]
pub fn widest<R>(work: impl FnOnce() -> R) -> R {
    pulp::Arch::new().dispatch(work)
}
