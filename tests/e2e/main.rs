//! End-to-end tests, all through the binary or the client. One test binary keeps linking short.

mod api;
mod bad_input;
mod commands;
mod examples;
mod faults;
mod images;
mod isolation;
mod language;
mod networks;

/// An argument for `sleep` by which a test finds its own processes among the host's.
fn unique_seconds() -> String {
    format!("600.{}", fastrand::u32(..))
}

/// The id of the process that sleeps for so long.
fn sleeping(seconds: &str) -> i32 {
    let mut found = Vec::new();
    droveway_tests::eventually("the task sleeps", || {
        found = droveway_tests::process_ids_with(seconds);
        !found.is_empty()
    });
    found[0]
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(async { tokio::time::timeout(2 * droveway_tests::PATIENCE, future).await }).unwrap()
}
