//! An agent's events, for a person at a terminal.

use std::io::Write;

use console::style;
use droveway_workflow::conversation::{EventName, Phase, text};
use serde_json::Value;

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

pub fn listed<'a>(data: &'a Value, key: &str) -> &'a [Value] {
    data[key].as_array().map_or(&[], Vec::as_slice)
}

fn diff(diff: &str) -> String {
    let coloured = |line: &str| match line.chars().next() {
        Some('+') => style(line).green().to_string(),
        Some('-') => style(line).red().to_string(),
        _ => style(line).dim().to_string(),
    };
    plain(diff).lines().map(|line| format!("\n    {}", coloured(line))).collect()
}

pub fn request(name: EventName, data: &Value) -> String {
    let asks = style("?").yellow().bold();
    match name {
        EventName::PlanRequest => format!("{asks} It proposes this plan:\n{}", plain(text(data, "plan")).trim_end()),
        EventName::AskUserRequest => {
            let options = listed(data, "options")
                .iter()
                .zip(1..)
                .map(|(option, number)| format!("\n  {number}. {}", line(text(option, "label"))));
            format!("{asks} {}{}", plain(text(data, "question")), options.collect::<String>())
        }
        _ => {
            let item = |(item, number): (&Value, u32)| {
                let id = style(line(text(item, "item_id"))).dim();
                let note = text(item, "note");
                format!(
                    "\n  {number}. {} {} {id} {note}{}",
                    style(line(text(item, "action"))).bold(),
                    plain(text(item, "summary")),
                    diff(text(item, "diff"))
                )
            };
            format!("{asks} It asks to:{}", listed(data, "items").iter().zip(1..).map(item).collect::<String>())
        }
    }
}

fn told(name: EventName, data: &Value) -> Option<String> {
    let dim = |text: String| style(text).dim().to_string();
    let said = || plain(text(data, "text"));
    Some(match name {
        EventName::UserMessage => format!("{} {}", style(">").cyan().bold(), said()),
        EventName::SteerQueued => dim(format!("queued as {}: {}", text(data, "id"), line(&said()))),
        EventName::ToolCall => format!(
            "{} {} {}",
            style("•").blue(),
            style(line(text(data, "name"))).bold(),
            dim(line(&data["arguments"].to_string()))
        ),
        EventName::ToolResult if data["ok"] == true => dim(format!("  {}", line(text(data, "content")))),
        EventName::ToolResult => style(format!("  {}", line(text(data, "content")))).red().to_string(),
        EventName::TodoUpdate => {
            let mark = |todo: &Value| {
                [("completed", 'x'), ("in_progress", '>')]
                    .iter()
                    .find(|(status, _)| todo["status"] == *status)
                    .map_or(' ', |found| found.1)
            };
            listed(data, "todos")
                .iter()
                .map(|todo| format!("  [{}] {}", mark(todo), line(text(todo, "content"))))
                .collect::<Vec<_>>()
                .join("\n")
        }
        EventName::Subagent if Phase::of(data) == Some(Phase::Asks) => {
            format!("{}: {}", text(data, "spawn_id"), request(EventName::ApprovalRequest, &data["request"]))
        }
        EventName::Subagent => {
            dim(line(&format!("sub-agent {} {} {}", text(data, "spawn_id"), text(data, "phase"), text(data, "task"))))
        }
        EventName::SessionEnd => {
            let files: Vec<_> = listed(data, "changed_files").iter().filter_map(Value::as_str).collect();
            let files = if files.is_empty() { String::new() } else { format!("; changed {}", files.join(", ")) };
            dim(line(&format!("({} tokens, {} in all{files})", data["turn_tokens"].as_u64()?, data["total_tokens"])))
        }
        EventName::Error => {
            format!("{} {}", style(format!("{}:", text(data, "code"))).red().bold(), plain(text(data, "message")))
        }
        EventName::TransportRetry => {
            dim(line(&format!("trying again ({} of {}): {}", data["attempt"], data["max"], text(data, "message"))))
        }
        EventName::ModelChange => dim(line(&format!("falling back on {}", text(data, "model")))),
        EventName::HarnessNote => dim(format!("(context: {})", text(data, "kind"))),
        EventName::Interrupted => dim("interrupted".to_owned()),
        _ if name.is_request() => request(name, data),
        _ if name.is_timeout() => dim("nobody decided in time".to_owned()),
        _ if name.is_decision() => dim(line(&format!("decided by {}", text(data, "actor")))),
        _ => return None,
    })
}

impl Transcript {
    pub fn show(&mut self, name: EventName, data: &Value) -> Result<()> {
        let shown = match name {
            EventName::UserMessage if self.hides_own_messages && !data["actor"].is_null() => return Ok(()),
            EventName::TextDelta => plain(text(data, "text")),
            EventName::ThinkingDelta => style(plain(text(data, "text"))).dim().italic().to_string(),
            _ => match told(name, data) {
                Some(told) => told + "\n",
                None => return Ok(()),
            },
        };
        let before = std::mem::replace(&mut self.streaming, name.is_delta().then_some(name));
        let mut stdout = std::io::stdout().lock();
        written(
            write!(stdout, "{}{shown}", if before.is_some_and(|kind| kind != name) { "\n" } else { "" })
                .and_then(|()| stdout.flush()),
        )
    }
}
