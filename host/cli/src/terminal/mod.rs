//! What the user sees and does at a terminal: text, the progress bar, and Ctrl-C.

pub mod blocked_output;
pub mod console;
pub mod escape;
pub mod interrupt;
pub mod streams;
pub mod text;
