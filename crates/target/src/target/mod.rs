//! A chip resolved for one compile: it has a core count, and a width of weights.

mod cells;
mod core;
mod encoding;

pub use self::core::{Core, CoreId};
pub use cells::Cells;

use crate::{Chip, SharedCosts};
use pimc_base::Result;

/// The width of weights that is assumed where only programs are known.
const USUAL_WEIGHT_BITS: u32 = 8;

/// What the compiler and the simulators ask of the hardware.
///
/// It answers only for what the cores share, such as the mesh. Anything else is asked of
/// [one core](Self::core), so that no caller has to assume that all are alike.
#[derive(Debug, Clone)]
pub struct Target {
    chip: Chip,
    plain_core: Core,
    shared_costs: SharedCosts,
}

// The library exports `Chip`, but neither of these types.
#[doc(hidden)]
impl Chip {
    /// The target with this many cores, for weights of at most this width.
    pub fn resolve(&self, weight_bits: u32, cores: usize) -> Result<Target> {
        let chip = self.for_weight_bits(weight_bits)?.with_cores(cores)?;
        Ok(Target::new(chip, weight_bits))
    }

    /// The [plain core](Target::plain_core) of such a target, from which its core count can be found.
    pub fn plain_core(&self, weight_bits: u32) -> Result<Core> {
        Ok(Core::new(&self.for_weight_bits(weight_bits)?, weight_bits))
    }
}

impl Target {
    /// For timing finished programs, whose instructions state their own widths. The cells stay as
    /// the chip has them.
    pub fn for_timing(chip: Chip) -> Self {
        Self::new(chip, USUAL_WEIGHT_BITS)
    }

    /// The same target with the prices that the pimsim-nn simulator charges, which are lower in places.
    #[must_use]
    pub fn as_pimsim_nn(&self) -> Self {
        Self {
            chip: self.chip.clone(),
            plain_core: self.plain_core.as_pimsim_nn(),
            shared_costs: self.shared_costs.as_pimsim_nn(),
        }
    }

    /// The same target, for weights of at most this width.
    pub fn for_weight_bits(&self, bits: u32) -> Result<Self> {
        self.chip.resolve(bits, self.core_count())
    }

    /// The same target with a global memory of this size.
    #[must_use]
    pub fn with_global_bytes(mut self, bytes: u64) -> Self {
        self.chip.config.global_memory_config.memory_size = Some(bytes.max(1));
        self
    }

    /// The specification, with its gaps filled, as a bundle stores it.
    pub fn chip(&self) -> &Chip {
        &self.chip
    }

    /// How many cores there are.
    pub fn core_count(&self) -> usize {
        self.chip.config.core_cnt
    }

    /// One of the cores.
    #[inline]
    pub fn core(&self, id: CoreId) -> &Core {
        debug_assert!(id.index() < self.core_count(), "the target has no {id}");
        &self.plain_core
    }

    /// Each core, in the order of their ids.
    pub fn cores(&self) -> impl ExactSizeIterator<Item = (CoreId, &Core)> {
        (0..self.core_count()).map(CoreId::new).map(|id| (id, self.core(id)))
    }

    /// The core that the file's `core_config` describes. A choice that is made before cores are
    /// given out, such as a layer's layout, is made for this one.
    #[inline]
    pub fn plain_core(&self) -> &Core {
        &self.plain_core
    }

    /// The prices of the mesh, of global memory and of the link to the next chip.
    #[inline]
    pub fn shared_costs(&self) -> &SharedCosts {
        &self.shared_costs
    }

    /// The crossbars of all cores.
    pub fn crossbars(&self) -> usize {
        self.cores().map(|(_, core)| core.crossbars()).sum()
    }

    /// The most that global memory may hold, if the chip sets a limit.
    pub fn global_limit(&self) -> Option<u64> {
        self.chip.global_bytes()
    }

    /// Columns and rows of the mesh.
    pub fn mesh(&self) -> [usize; 2] {
        self.chip.mesh()
    }

    /// A core's column and row.
    pub fn position(&self, core: CoreId) -> [usize; 2] {
        let [columns, _] = self.mesh();
        [core.index() % columns, core.index() / columns]
    }

    fn new(chip: Chip, weight_bits: u32) -> Self {
        let plain_core = Core::new(&chip, weight_bits);
        Self { plain_core, shared_costs: SharedCosts::new(&chip), chip }
    }
}
