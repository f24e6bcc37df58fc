//! Runs on several nodes. The tests that need hosts of their own skip, and say why, where none can be made.

mod lab;

mod launchers;
