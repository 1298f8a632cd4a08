//! An agent's events, for a person at a terminal.

use std::io::Write;

use console::style;
use droveway_workflow::conversation::data::{
    ApprovalDecision, AskUserDecision, AskedItem, PlanDecision, Subject, Todo,
};
use droveway_workflow::conversation::{Event, EventName, Phase, Request};

use crate::Result;
use crate::output::{plain, written};

const LINE_CHARS: usize = 160;

#[derive(Default)]
pub struct Transcript {
    /// The kind of streamed text whose line is open.
    streaming: Option<EventName>,
    /// What the user has typed is on the screen already.
    pub hides_own_messages: bool,
}

fn line(text: &str) -> String {
    console::truncate_str(&plain(text).split_whitespace().collect::<Vec<_>>().join(" "), LINE_CHARS, "…").into_owned()
}

fn diff(diff: &str) -> String {
    let coloured = |line: &str| match line.chars().next() {
        Some('+') => style(line).green().to_string(),
        Some('-') => style(line).red().to_string(),
        _ => style(line).dim().to_string(),
    };
    plain(diff).lines().map(|line| format!("\n    {}", coloured(line))).collect()
}

pub fn request(request: &Request) -> String {
    let asks = style("?").yellow().bold();
    match request.subject() {
        Subject::Plan(plan) => format!("{asks} It proposes this plan:\n{}", plain(&plan.plan).trim_end()),
        Subject::AskUser(question) => {
            let choices = question.choices();
            let options =
                choices.iter().zip(1..).map(|(choice, number)| format!("\n  {number}. {}", line(&choice.label)));
            format!("{asks} {}{}", plain(&question.question), options.collect::<String>())
        }
        Subject::Approval(approval) => {
            let item = |(item, number): (&AskedItem, u32)| {
                let id = style(line(&item.item_id)).dim();
                let note = item.note.as_deref().unwrap_or_default();
                format!(
                    "\n  {number}. {} {} {id} {note}{}",
                    style(line(&item.action)).bold(),
                    plain(&item.summary),
                    diff(item.diff.as_deref().unwrap_or_default())
                )
            };
            format!("{asks} It asks to:{}", approval.items.iter().zip(1..).map(item).collect::<String>())
        }
    }
}

fn todo(todo: &Todo) -> String {
    let mark = match todo.status.as_str() {
        "completed" => 'x',
        "in_progress" => '>',
        _ => ' ',
    };
    format!("  [{mark}] {}", line(&todo.content))
}

fn told(event: &Event) -> Option<String> {
    let dim = |text: String| style(text).dim().to_string();
    Some(match event {
        Event::UserMessage(message) => format!("{} {}", style(">").cyan().bold(), plain(&message.text)),
        Event::SteerQueued(steer) => dim(format!("queued as {}: {}", steer.id, line(&plain(&steer.text)))),
        Event::SteerInjected(message) => format!("{} {}", style(">").cyan().bold(), plain(&message.text)),
        Event::ToolCall(call) => format!(
            "{} {} {}",
            style("•").blue(),
            style(line(&call.name)).bold(),
            dim(line(&call.arguments.to_string()))
        ),
        Event::ToolResult(result) if result.ok => dim(format!("  {}", line(&result.content))),
        Event::ToolResult(result) => style(format!("  {}", line(&result.content))).red().to_string(),
        Event::TodoUpdate(update) => update.items().iter().map(todo).collect::<Vec<_>>().join("\n"),
        Event::Subagent(Phase::Asks(asks)) => format!("{}: {}", asks.spawn_id, request(&asks.request)),
        Event::Subagent(phase) => {
            let task = if let Phase::Spawned(spawned) = phase { spawned.task.as_str() } else { "" };
            dim(line(&format!("sub-agent {} {} {task}", phase.spawn_id(), phase.name())))
        }
        Event::SessionEnd(end) => {
            let files = end.changed_files.as_deref().unwrap_or_default();
            let files = if files.is_empty() { String::new() } else { format!("; changed {}", files.join(", ")) };
            let total = end.total_tokens.map_or("***".to_owned(), |total| total.to_string());
            dim(line(&format!("({} tokens, {total} in all{files})", end.turn_tokens?)))
        }
        Event::Error(error) => format!("{} {}", style(format!("{}:", error.code)).red().bold(), plain(&error.message)),
        Event::TransportRetry(retry) => {
            dim(line(&format!("trying again ({} of {}): {}", retry.attempt, retry.max, retry.message)))
        }
        Event::ModelChange(change) => dim(line(&format!("falling back on {}", change.model))),
        Event::HarnessNote(note) => dim(format!("(context: {})", note.kind())),
        Event::Check(check) if check.ok => dim(line(&format!("the final check passed: {}", check.command))),
        Event::Check(check) => style(line(&format!("the final check failed: {}", check.output))).red().to_string(),
        Event::Interrupted => dim("interrupted".to_owned()),
        Event::Request(asked) => request(asked),
        Event::ApprovalTimeout(_) | Event::PlanTimeout(_) | Event::AskUserTimeout(_) => {
            dim("nobody decided in time".to_owned())
        }
        Event::ApprovalDecision(ApprovalDecision { actor, .. })
        | Event::PlanDecision(PlanDecision { actor, .. })
        | Event::AskUserDecision(AskUserDecision { actor, .. }) => dim(line(&format!("decided by {actor}"))),
        _ => return None,
    })
}

impl Transcript {
    pub fn show(&mut self, event: &Event) -> Result<()> {
        let shown = match event {
            Event::UserMessage(message) if self.hides_own_messages && message.actor.is_some() => return Ok(()),
            Event::TextDelta(delta) => plain(&delta.text),
            Event::ThinkingDelta(delta) => style(plain(&delta.text)).dim().italic().to_string(),
            _ => match told(event) {
                Some(told) => told + "\n",
                None => return Ok(()),
            },
        };
        let name = event.name();
        let before = std::mem::replace(&mut self.streaming, name.is_delta().then_some(name));
        let mut stdout = std::io::stdout().lock();
        written(
            write!(stdout, "{}{shown}", if before.is_some_and(|kind| kind != name) { "\n" } else { "" })
                .and_then(|()| stdout.flush()),
        )
    }
}
