//! The price of writing weights into cells, which a model in segments pays between them.

use crate::{Charge, Core, Target};

/// What it takes to put one array group's matrix into a core.
#[derive(Debug, Clone, Copy)]
pub struct MatrixWrite {
    /// What global memory holds of it, and the mesh carries.
    pub bytes: u64,
    /// The crossbars that it fills.
    pub crossbars: usize,
    /// For writing the cells, once the bytes are there.
    pub charge: Charge,
}

impl Core {
    /// For a matrix of weights that may be narrower than the widest. A core writes one row of one
    /// crossbar at a time, and spends energy only on the cells that hold weights.
    pub fn price_programming(&self, rows: usize, columns: usize, bits: Option<u32>) -> MatrixWrite {
        let cells = self.cells().holding(bits);
        let crossbars = cells.crossbars(columns);
        MatrixWrite {
            bytes: ((rows * columns) as u64 * u64::from(cells.weight_bits())).div_ceil(8),
            crossbars,
            charge: self.write_cells(rows * crossbars, rows * columns * cells.columns_per_weight()),
        }
    }

    /// Nothing, on a chip that does not say what writing costs.
    fn write_cells(&self, rows: usize, cells: usize) -> Charge {
        let write = self.device().and_then(|device| device.write.as_ref());
        write.map_or(Charge::default(), |write| Charge {
            ns: write.row_ns * rows as f64,
            pj: write.cell_pj * cells as f64,
        })
    }
}

impl Target {
    /// The least time in which this many bytes of weights are programmed, if the busiest core writes
    /// this many rows of single crossbars. Global memory is read while the cores write.
    pub fn least_programming_ns(&self, bytes: u64, rows: usize) -> f64 {
        let reading = self.shared_costs().read_global(bytes);
        let writing = self.plain_core().write_cells(rows, 0);
        reading.ns.max(writing.time().ns())
    }
}
