//! The row with which a family's file names the function that computes an operator.

use super::call::KernelCall;
use crate::model::Stored;
use pimc_base::Result;

/// The row of an operator that has one output.
pub const fn kernel(operator: &'static str, compute: fn(&KernelCall) -> Result<Stored>) -> Kernel {
    Kernel { operator, compute: Compute::One(compute) }
}

/// The row of an operator that has several outputs, of which `compute` gives the leading ones.
pub const fn kernel_many(
    operator: &'static str,
    compute: fn(&KernelCall) -> Result<Vec<Stored>>,
) -> Kernel {
    Kernel { operator, compute: Compute::Many(compute) }
}

pub struct Kernel {
    pub operator: &'static str,
    compute: Compute,
}

enum Compute {
    One(fn(&KernelCall) -> Result<Stored>),
    Many(fn(&KernelCall) -> Result<Vec<Stored>>),
}

impl Kernel {
    pub fn run(&self, call: &KernelCall) -> Result<Vec<Stored>> {
        let results = match self.compute {
            Compute::One(compute) => vec![compute(call)?],
            Compute::Many(compute) => compute(call)?,
        };
        for result in &results {
            let elements: usize = result.shape.iter().product();
            assert_eq!(result.elements(), elements, "a result must fill its shape");
        }
        Ok(results)
    }
}
