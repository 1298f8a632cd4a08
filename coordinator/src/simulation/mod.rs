//! The coordinator's own drivers, board, registry, timetable and writer, over a store in memory, with a clock, a
//! transport and workers that a seed controls. `SEED=n` replays one case and prints its faults; `SEEDS=n` says how many
//! to run.

mod checks;
mod clients;
mod coordinator;
mod process;
mod seeds;
mod state;
mod witness;
mod worker;
mod worker_state;
mod workflows;
