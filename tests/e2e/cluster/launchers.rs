//! Jobs that real launchers start.
