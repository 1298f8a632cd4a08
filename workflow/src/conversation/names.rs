//! The names of a conversation's events. They are stored, and clients read them, so none may change.

use strum::{EnumString, IntoStaticStr};

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumString, IntoStaticStr)]
#[cfg_attr(test, derive(strum::EnumIter))]
#[strum(serialize_all = "snake_case")]
pub enum EventName {
    // What people say, and the queue that it waits in.
    UserMessage,
    SteerQueued,
    SteerUpdated,
    SteerRemoved,
    SteerReordered,
    SteerInjected,
    NotifyQueued,
    NotifyInjected,

    // Requests that wait for a person, and what becomes of them.
    ApprovalRequest,
    ApprovalDecision,
    ApprovalTimeout,
    PlanRequest,
    PlanDecision,
    PlanTimeout,
    AskUserRequest,
    AskUserDecision,
    AskUserTimeout,
    AskUserIgnored,

    // The course of a turn.
    TextDelta,
    ThinkingDelta,
    ToolCall,
    ToolResult,
    TodoUpdate,
    Subagent,
    Usage,
    HarnessNote,
    ModelChange,
    TransportRetry,
    Check,
    Interrupted,
    Error,
    SessionEnd,

    // Staged workflows.
    #[strum(serialize = "session.created")]
    SessionCreated,
    #[strum(serialize = "workflow.started")]
    WorkflowStarted,
    #[strum(serialize = "workflow.finished")]
    WorkflowFinished,
    #[strum(serialize = "stage.started")]
    StageStarted,
    #[strum(serialize = "stage.tools.activated")]
    StageToolsActivated,
    #[strum(serialize = "stage.turn.started")]
    StageTurnStarted,
    #[strum(serialize = "stage.turn.completed")]
    StageTurnCompleted,
    #[strum(serialize = "stage.finished")]
    StageFinished,
    #[strum(serialize = "assistant.delta")]
    AssistantDelta,
    #[strum(serialize = "assistant.completed")]
    AssistantCompleted,
    #[strum(serialize = "tool.started")]
    ToolStarted,
    #[strum(serialize = "tool.finished")]
    ToolFinished,

    // The task's own.
    #[strum(serialize = ".answer")]
    Answer,
    #[strum(serialize = ".assigned")]
    Assigned,
    #[strum(serialize = ".cleared")]
    Cleared,
    #[strum(serialize = ".failed")]
    Failed,
    #[strum(serialize = ".frozen")]
    Frozen,
    #[strum(serialize = ".images")]
    Images,
    #[strum(serialize = ".interrupt")]
    Interrupt,
    #[strum(serialize = ".loaded")]
    Loaded,
    #[strum(serialize = ".plan")]
    Plan,
    #[strum(serialize = ".prompt")]
    Prompt,
    #[strum(serialize = ".reply")]
    Reply,
    #[strum(serialize = ".result")]
    StageResult,
    #[strum(serialize = ".spent")]
    Spent,
    #[strum(serialize = ".summary")]
    Summary,
    #[strum(serialize = ".turn")]
    Turn,
    #[strum(serialize = ".workspace")]
    Workspace,

    /// A name that this version does not know.
    Unknown,
    /// Such a name that starts with a dot. What a newer worker keeps to itself must not be shown either.
    #[strum(serialize = ".unknown")]
    UnknownPrivate,
}

impl EventName {
    pub fn of(name: &str) -> Self {
        let unknown = if name.starts_with('.') { Self::UnknownPrivate } else { Self::Unknown };
        name.parse().unwrap_or(unknown)
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// The task's own, which is shown to nobody.
    pub fn is_private(self) -> bool {
        matches!(
            self,
            Self::Answer
                | Self::Assigned
                | Self::Cleared
                | Self::Failed
                | Self::Frozen
                | Self::Images
                | Self::Spent
                | Self::Interrupt
                | Self::Loaded
                | Self::Plan
                | Self::Prompt
                | Self::Reply
                | Self::StageResult
                | Self::Summary
                | Self::Turn
                | Self::Workspace
                | Self::UnknownPrivate
        )
    }

    /// Whether its secrets are masked before it is stored. The two private ones are passed on to people.
    pub fn is_masked(self) -> bool {
        !self.is_private() || matches!(self, Self::Answer | Self::StageResult)
    }

    /// A piece of a reply, as a model streams it.
    pub fn is_delta(self) -> bool {
        matches!(self, Self::TextDelta | Self::ThinkingDelta)
    }

    /// A delta, or a staged workflow's form of one. No task needs these back.
    pub fn is_streamed(self) -> bool {
        self.is_delta() || self == Self::AssistantDelta
    }

    pub fn changes_the_queue(self) -> bool {
        matches!(
            self,
            Self::SteerQueued
                | Self::SteerUpdated
                | Self::SteerRemoved
                | Self::SteerReordered
                | Self::SteerInjected
                | Self::NotifyQueued
                | Self::NotifyInjected
        )
    }

    /// What it asks of a person, if it is a request.
    pub fn request_kind(self) -> Option<RequestKind> {
        RequestKind::ALL.into_iter().find(|kind| kind.request() == self)
    }

    pub fn is_request(self) -> bool {
        self.request_kind().is_some()
    }

    pub fn is_decision(self) -> bool {
        RequestKind::ALL.into_iter().any(|kind| kind.decision() == self)
    }

    pub fn is_timeout(self) -> bool {
        RequestKind::ALL.into_iter().any(|kind| kind.timeout() == self)
    }
}

/// What an agent may wait for a person to settle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    Approval,
    Plan,
    AskUser,
}

impl RequestKind {
    const ALL: [Self; 3] = [Self::Approval, Self::Plan, Self::AskUser];

    pub fn request(self) -> EventName {
        match self {
            Self::Approval => EventName::ApprovalRequest,
            Self::Plan => EventName::PlanRequest,
            Self::AskUser => EventName::AskUserRequest,
        }
    }

    pub fn decision(self) -> EventName {
        match self {
            Self::Approval => EventName::ApprovalDecision,
            Self::Plan => EventName::PlanDecision,
            Self::AskUser => EventName::AskUserDecision,
        }
    }

    pub fn timeout(self) -> EventName {
        match self {
            Self::Approval => EventName::ApprovalTimeout,
            Self::Plan => EventName::PlanTimeout,
            Self::AskUser => EventName::AskUserTimeout,
        }
    }
}

#[test]
fn every_name_comes_back_from_its_wire_form() {
    use strum::IntoEnumIterator;

    for name in EventName::iter() {
        assert_eq!(EventName::of(name.as_str()), name);
        assert_eq!(name.is_private(), name.as_str().starts_with('.'), "{name:?}");
    }
    assert_eq!(EventName::of("from_a_later_version"), EventName::Unknown);
    assert!(EventName::of(".from_a_later_version").is_private());
}
