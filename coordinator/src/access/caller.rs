use std::sync::Arc;
use std::time::Duration;

use droveway_proto::v1::{AuditEntry, Role, RunSummary, Token};
use tokio_util::sync::CancellationToken;

use crate::namespace::Namespace;
use crate::store::Act;
use crate::trace_context::TraceContext;
use crate::{Error, Result, now_ms};

/// What a call needs.
#[derive(Clone, Copy, PartialEq)]
pub enum Right {
    Describe,
    Read,
    Submit,
    Approve,
    Administer,
    /// These two are about the whole cluster.
    SeeWorkers,
    Operate,
    Work,
}

impl Right {
    fn roles(self) -> &'static [Role] {
        match self {
            Self::Describe => &[Role::Read, Role::Submit, Role::Approve, Role::Admin, Role::Worker],
            Self::Read | Self::SeeWorkers => &[Role::Read, Role::Submit, Role::Approve, Role::Admin],
            Self::Submit => &[Role::Submit, Role::Admin],
            Self::Approve => &[Role::Approve, Role::Admin],
            Self::Administer | Self::Operate => &[Role::Admin],
            Self::Work => &[Role::Worker],
        }
    }
}

/// A token as the coordinator keeps it in memory.
pub(super) struct Known {
    pub token: Token,
    /// It is a child of `stopping`.
    pub lapsed: CancellationToken,
    pub stopping: CancellationToken,
}

/// Whose token a call came with, and the namespace that the call is about.
#[derive(Clone)]
pub struct Caller {
    pub namespace: Namespace,
    /// The trace that the call is part of.
    pub trace: Option<TraceContext>,
    known: Arc<Known>,
}

impl Caller {
    pub(super) fn new(known: Arc<Known>, asked: Option<&str>) -> Result<Self> {
        let token = &known.token;
        let namespace = match (asked, token.namespace.as_str()) {
            (None, "") => Namespace::default(),
            (Some(asked), "") => Namespace::parse(asked)?,
            (Some(asked), own) if asked != own => {
                return Err(Error::Denied(format!("the token {} is only for the namespace {own}", token.name)));
            }
            (_, own) => Namespace::stored(own),
        };
        let caller = Self { namespace, trace: None, known };
        caller.lapse().map_or(Ok(caller), Err)
    }

    pub fn name(&self) -> &str {
        &self.known.token.name
    }

    /// As the owner of sessions. A token of the whole cluster may have the name of a namespace's.
    pub fn owner(&self) -> String {
        format!("{}@{}", self.name(), if self.is_of_the_cluster() { "*" } else { &self.known.token.namespace })
    }

    pub fn may_see(&self, run: &RunSummary) -> bool {
        run.namespace == *self.namespace && (run.owner.is_empty() || run.owner == self.owner())
    }

    pub fn is_of_the_cluster(&self) -> bool {
        self.known.token.namespace.is_empty()
    }

    pub fn check(&self, right: Right) -> Result<()> {
        let name = self.name();
        let roles = right.roles();
        if !self.known.token.roles().any(|role| roles.contains(&role)) {
            let needed = roles.iter().map(|role| role.name()).collect::<Vec<_>>().join(" or ");
            return Err(Error::Denied(format!("this call needs the role {needed}, which the token {name} lacks")));
        }
        if matches!(right, Right::SeeWorkers | Right::Operate) && !self.is_of_the_cluster() {
            return Err(Error::Denied(format!(
                "this call is about the whole cluster, and the token {name} is only for the namespace {}",
                self.namespace
            )));
        }
        Ok(())
    }

    fn lapse(&self) -> Option<Error> {
        let has_expired = (1..=now_ms()).contains(&self.known.token.expires_at_ms);
        let how = match self.known.lapsed.is_cancelled() {
            true if self.known.stopping.is_cancelled() => return Some(Error::Stopping),
            true => "was revoked",
            false if has_expired => "has expired",
            false if self.known.token.suspended => {
                "is suspended since a restore; `droveway token reinstate` lets it work again"
            }
            false => return None,
        };
        Some(Error::Unauthenticated(format!("the token {} {how}", self.name())))
    }

    /// Completes when the token is revoked or expires, or the coordinator stops.
    pub async fn lapsed(self) -> Error {
        loop {
            if let Some(error) = self.lapse() {
                return error;
            }
            match self.known.token.expires_at_ms {
                0 => self.known.lapsed.cancelled().await,
                at => {
                    let left = Duration::from_millis(at.saturating_sub(now_ms()));
                    let _ = tokio::time::timeout(left, self.known.lapsed.cancelled()).await;
                }
            }
        }
    }

    /// For the audit record.
    pub fn act(&self, action: &str, runs: Vec<String>, subject: &str) -> Act {
        let actor = self.name().to_owned();
        let action = action.to_owned();
        let subject = subject.to_owned();
        Act { namespace: self.namespace.clone(), entry: AuditEntry { at_ms: now_ms(), actor, action, runs, subject } }
    }

    /// The same, for what concerns no one tenant.
    pub fn act_on_the_cluster(&self, action: &str, subject: &str) -> Act {
        Act { namespace: Namespace::default(), ..self.act(action, Vec::new(), subject) }
    }
}
