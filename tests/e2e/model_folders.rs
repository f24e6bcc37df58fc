//! Which files of a model folder are read.
