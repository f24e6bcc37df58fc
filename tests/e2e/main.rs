//! Tests of the `rdt-host` binary as a user runs it, with the guest in `tests/guests/scenarios`.
//!
//! They need the `wasm32-wasip2` target, and `g++` for the stand-in CUDA driver.

mod artifacts;
mod browser;
mod host;
mod model;
mod processes;
mod projects;

mod bad_input;
mod bench;
mod building;
mod bundled;
mod c;
mod chaos;
mod cluster;
mod commands;
mod compare;
mod compiling;
mod corpus;
mod cuda;
mod cut_short;
mod damage;
mod deadlocks;
mod determinism;
mod endings;
mod endurance;
mod explore;
mod files;
mod js;
mod kv_handoff;
mod languages;
mod limits;
mod manual;
mod manual_random;
mod nccl;
mod new_tests;
mod nixl;
mod pages;
mod pipeline;
mod python;
mod recordings;
mod reports;
mod scenarios;
mod silences;
mod simulator;
mod staged;
mod tcp;
mod timeline;
mod traces;
mod transports;
mod tutorial;
mod weight_sync;
