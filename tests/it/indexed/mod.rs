//! Models whose inputs decide more than values: indices, branches and sizes.

mod settings;
