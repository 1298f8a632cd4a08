//! What the session tells an attempt: until when it may run, and whether it is to stop.

use std::time::{Duration, Instant};

use droveway_workflow::{Failure, code};
use tokio::sync::watch;

use crate::failures::{abandoned, timed_out};

#[derive(Clone, Copy)]
pub struct LeaseState {
    /// When the lease ends, by this host's clock; never later than by the coordinator's. The attempt is then frozen
    /// until the lease is renewed.
    pub deadline: Instant,
    /// How long it may stay frozen.
    pub freeze_max: Duration,
    pub stop: Option<Stop>,
    /// How often a coordinator has taken it up again, which may be another than before.
    pub adoptions: u32,
}

#[derive(Clone, Copy)]
pub enum Stop {
    Cancelled,
    Shutdown,
}

impl Stop {
    pub fn failure(self) -> Failure {
        match self {
            Self::Cancelled => Failure::new(code::CANCELLED, "cancelled"),
            Self::Shutdown => abandoned("the worker is shutting down"),
        }
    }
}

impl LeaseState {
    pub fn is_frozen(&self) -> bool {
        self.deadline <= Instant::now()
    }

    pub fn has_expired(&self) -> bool {
        self.deadline + self.freeze_max <= Instant::now()
    }
}

pub fn expiry() -> Failure {
    abandoned("its lease was not renewed in time")
}

/// Completes when the attempt has been frozen for as long as it may be.
pub async fn expired(lease_state: watch::Receiver<LeaseState>) -> Failure {
    loop {
        let now = *lease_state.borrow();
        if now.has_expired() {
            return expiry();
        }
        tokio::time::sleep_until((now.deadline + now.freeze_max).into()).await;
    }
}

/// Completes when the attempt has had this much time. The time for which it is frozen does not count.
pub async fn time_out(mut lease_state: watch::Receiver<LeaseState>, timeout: Duration) -> Failure {
    let mut left = timeout;
    while !left.is_zero() {
        let Ok(deadline) =
            lease_state.wait_for(|lease_state| !lease_state.is_frozen()).await.map(|lease_state| lease_state.deadline)
        else {
            return expiry();
        };
        let stretch = left.min(deadline.saturating_duration_since(Instant::now()));
        tokio::time::sleep(stretch).await;
        left -= stretch;
    }
    timed_out(timeout)
}

/// For work outside a container, which no init would freeze or stop. While it is frozen, it is not polled.
pub async fn obeying<T>(
    mut lease_state: watch::Receiver<LeaseState>,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let mut work = std::pin::pin!(work);
    loop {
        let now = *lease_state.borrow_and_update();
        if let Some(stop) = now.stop {
            return Err(stop.failure());
        }
        let is_frozen = now.is_frozen();
        tokio::select! {
            biased;
            changed = lease_state.changed() => changed.map_err(|_| expiry())?,
            () = tokio::time::sleep_until(now.deadline.into()), if !is_frozen => {}
            done = &mut work, if !is_frozen => return done,
        }
    }
}
