//! ONNX Runtime's own operators (its "contrib" operators, of the domain `com.microsoft`), as its
//! CPU kernels compute them.

mod attention;
mod embeddings;
mod grouped_query;
mod layers;

use super::kernel::Kernel;

pub const FAMILIES: &[&[Kernel]] =
    &[attention::KERNELS, embeddings::KERNELS, grouped_query::KERNELS, layers::KERNELS];
