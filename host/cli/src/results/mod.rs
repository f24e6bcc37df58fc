//! How a command ended, as an exit code, a JSON document and a summary for people.

pub mod document;
pub mod run_result;
pub mod summary;
pub mod tally;
pub mod verdict;
