//! The events of a conversation, and the way between them and their stored form: a name and JSON data.

use serde_json::{Value, json};

use super::data::{self, Request, Staged, Stamp, joined, lenient};
use super::{EventName, RequestKind};

/// Each variant has the name of its [`EventName`], so one table serves both reading and writing.
macro_rules! events {
    (
        plain { $($plain:ident($data:ty),)* }
        staged { $($staged:ident($body:ty),)* }
        empty { $($empty:ident,)* }
    ) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Event {
            $($plain($data),)*
            $($staged(Staged<$body>),)*
            $($empty,)*
            /// Its kind decides its name.
            Request(Request),
            /// One of a later version.
            Unknown { name: String, data: Value },
        }

        impl Event {
            /// It never fails, and skips most keys that it does not know. So pass on the stored form, and not this.
            pub fn read(name: &str, data: Value) -> Self {
                match EventName::of(name) {
                    $(EventName::$plain => Self::$plain(lenient(&data)),)*
                    $(EventName::$staged => Self::$staged(lenient(&data)),)*
                    $(EventName::$empty => Self::$empty,)*
                    EventName::ApprovalRequest => Self::Request(Request::read(RequestKind::Approval, data)),
                    EventName::PlanRequest => Self::Request(Request::read(RequestKind::Plan, data)),
                    EventName::AskUserRequest => Self::Request(Request::read(RequestKind::AskUser, data)),
                    EventName::Unknown | EventName::UnknownPrivate => Self::Unknown { name: name.to_owned(), data },
                }
            }

            pub fn name(&self) -> EventName {
                match self {
                    $(Self::$plain(_) => EventName::$plain,)*
                    $(Self::$staged(_) => EventName::$staged,)*
                    $(Self::$empty => EventName::$empty,)*
                    Self::Request(request) => request.kind().request(),
                    Self::Unknown { name, .. } => EventName::of(name),
                }
            }

            pub fn stored_data(&self) -> Value {
                match self {
                    $(Self::$plain(data) => json!(data),)*
                    $(Self::$staged(data) => joined(json!({"type": self.stored_name()}), json!(data)),)*
                    $(Self::$empty => json!({}),)*
                    Self::Request(request) => json!(request),
                    Self::Unknown { data, .. } => data.clone(),
                }
            }

            /// `None` unless it is a staged workflow's.
            pub fn stamp(&self) -> Option<&Stamp> {
                match self {
                    $(Self::$staged(staged) => Some(&staged.stamp),)*
                    _ => None,
                }
            }
        }
    };
}

events! {
    plain {
        UserMessage(data::UserMessage),
        SteerQueued(data::Steer),
        SteerUpdated(data::Message),
        SteerRemoved(data::Removal),
        SteerReordered(data::Order),
        SteerInjected(data::Message),
        NotifyQueued(data::Message),
        NotifyInjected(data::Message),

        ApprovalDecision(data::ApprovalDecision),
        ApprovalTimeout(data::Undecided),
        PlanDecision(data::PlanDecision),
        PlanTimeout(data::Undecided),
        AskUserDecision(data::AskUserDecision),
        AskUserTimeout(data::Undecided),
        AskUserIgnored(data::Undecided),

        TextDelta(data::Delta),
        ThinkingDelta(data::Delta),
        ToolCall(data::ToolCall),
        ToolResult(data::ToolResult),
        TodoUpdate(data::TodoUpdate),
        Subagent(data::Phase),
        Usage(data::Usage),
        HarnessNote(data::HarnessNote),
        ModelChange(data::ModelChange),
        TransportRetry(data::TransportRetry),
        Check(data::CheckResult),
        Error(data::TurnError),
        SessionEnd(data::SessionEnd),

        Answer(data::Verbatim<data::SubagentAnswer>),
        Assigned(data::Assignment),
        Cleared(data::Cleared),
        Images(data::Images),
        Interrupt(data::Interrupt),
        Loaded(data::Loaded),
        Prompt(data::Prompt),
        Reply(data::Reply),
        Spent(data::Spent),
        Summary(data::Summary),
        Workspace(data::Workspace),
    }
    staged {
        SessionCreated(data::SessionCreated),
        WorkflowStarted(data::WorkflowStarted),
        WorkflowFinished(data::WorkflowFinished),
        StageStarted(data::StageStarted),
        StageToolsActivated(data::StageToolsActivated),
        StageTurnStarted(data::StageTurnStarted),
        StageTurnCompleted(data::StageTurnCompleted),
        StageFinished(data::StageFinished),
        AssistantDelta(data::AssistantDelta),
        AssistantCompleted(data::AssistantCompleted),
        ToolStarted(data::ToolStarted),
        ToolFinished(data::ToolFinished),
        StageResult(data::StageResult),
    }
    empty {
        Interrupted,
        Failed,
        Frozen,
        Plan,
        Turn,
    }
}

impl Event {
    pub fn stored_name(&self) -> &str {
        match self {
            Self::Unknown { name, .. } => name,
            known => known.name().as_str(),
        }
    }
}

#[cfg(test)]
mod tests;
