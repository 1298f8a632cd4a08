//! The coordinator's own drivers, board, registry, timetable, writer and rules of membership, over a store in memory,
//! with a clock, a transport and workers that a seed controls. A case has one coordinator, or several that share the
//! store. `SEED=n` replays one case and prints its faults; `SEEDS=n` says how many to run, and `FAILURES=n` after how
//! many failed ones to stop.

mod actors;
mod checks;
mod children;
mod clients;
mod committing;
mod coordinator;
mod database;
mod database_state;
mod disk;
mod dispatching;
mod dormancy;
mod fairness;
mod fence_checks;
mod going_back;
mod hearing;
mod links;
mod process;
mod seeds;
mod state;
mod tenant;
mod tenures;
mod watch;
mod witness;
mod worker;
mod worker_state;
mod workflows;
mod world;
