//! A run never destroys or mixes with files that the user has.
