//! The tools that the worker carries out itself.

use std::time::Duration;

use droveway_runtime_api::{EarlierSession, Host, Origin};
use droveway_workflow::agent::Mode;
use droveway_workflow::code;
use droveway_workflow::conversation::data::{Loaded, Plan, Question, Subject, TodoUpdate};
use droveway_workflow::conversation::{Event, text};
use jiff::{ToSpan, ZonedDateTime};
use serde_json::{Value, json};

use super::calls::{Admitted, announced, answered};
use super::{Run, mode};
use crate::built_in::BuiltIn;
use crate::workspace::{Answer, ToolClient};
use crate::{Result, cut, root_cause};

pub const LOCAL: [BuiltIn; 5] =
    [BuiltIn::Recall, BuiltIn::TodoWrite, BuiltIn::GetCurrentTime, BuiltIn::ToolSearch, BuiltIn::Skill];
const FETCH_TIME: Duration = Duration::from_secs(15);
const FETCH_BYTES_MAX: usize = 2 << 20;
const PAGE_CHARS_MAX: usize = 30_000;

fn listed<'a>(arguments: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> {
    arguments[key].as_array().into_iter().flatten()
}

/// The rules that their schemas do not hold.
pub fn check(tool: Option<BuiltIn>, arguments: &Value) -> Result<(), String> {
    match tool {
        Some(BuiltIn::TodoWrite)
            if listed(arguments, "todos").filter(|todo| todo["status"] == "in_progress").count() > 1 =>
        {
            Err("at most one item may be in_progress".to_owned())
        }
        Some(BuiltIn::AskUser) if listed(arguments, "options").count() == 0 && arguments["allow_free_text"] != true => {
            Err("give `options`, or set `allow_free_text`".to_owned())
        }
        _ => Ok(()),
    }
}

fn time(now: &ZonedDateTime) -> Value {
    let monday = now.date().saturating_sub(now.weekday().to_monday_zero_offset().days());
    json!({
        "now": now.strftime("%Y-%m-%dT%H:%M:%S%:z").to_string(),
        "date": now.date().to_string(),
        "weekday": now.strftime("%A").to_string(),
        "iso_week": now.strftime("%G-W%V").to_string(),
        "week_start": monday.to_string(),
        "week_end": monday.saturating_add(6.days()).to_string(),
        "timezone": now.time_zone().iana_name(),
    })
}

fn recalled(EarlierSession { id, title, active_at_ms, excerpts }: EarlierSession) -> Value {
    let time = jiff::Timestamp::from_millisecond(active_at_ms as i64).unwrap_or_default();
    json!({"id": id, "title": title, "time": time.strftime("%Y-%m-%dT%H:%MZ").to_string(), "excerpts": excerpts})
}

impl Run<'_> {
    pub(super) async fn run_local(&mut self, Admitted { call, arguments, .. }: &Admitted<'_>) -> Result<()> {
        let mut events = vec![announced(call)];
        let answer = match BuiltIn::of(&call.name) {
            Some(BuiltIn::TodoWrite) => {
                let mut todos: Vec<_> = listed(arguments, "todos").cloned().collect();
                todos
                    .iter_mut()
                    .filter(|todo| todo["priority"].is_null())
                    .for_each(|todo| todo["priority"] = json!("medium"));
                events.push(Event::TodoUpdate(TodoUpdate { todos: json!(todos) }));
                Ok(json!({"count": todos.len()}))
            }
            Some(BuiltIn::ToolSearch) => {
                let found = self
                    .toolbox
                    .search(text(arguments, "query"), arguments["max_results"].as_u64().unwrap_or(5) as usize);
                let tools = found.iter().map(|offer| offer.name.clone()).collect();
                events.push(Event::Loaded(Loaded { tools: Some(tools), skills: None }));
                Ok(
                    json!({"matches": found.iter().map(|offer| json!({"name": offer.name, "description": offer.description})).collect::<Value>()}),
                )
            }
            Some(BuiltIn::Recall) if self.journal.owner.is_empty() => Err("only a session has earlier ones".to_owned()),
            Some(BuiltIn::Recall) => {
                let found = self.journal.host.earlier_sessions(text(arguments, "query")).await?;
                Ok(json!({"sessions": found.into_iter().map(recalled).collect::<Value>()}))
            }
            Some(BuiltIn::Skill) => {
                let skill = self.skills.iter().find(|skill| skill["name"] == arguments["skill"]);
                let names = skill.map(|skill| vec![text(skill, "name").to_owned()]);
                events.extend(names.map(|names| Event::Loaded(Loaded { tools: None, skills: Some(names) })));
                skill
                    .map(|skill| json!({"body": skill["body"], "folder": skill["folder"]}))
                    .ok_or_else(|| format!("there is no skill {}", arguments["skill"]))
            }
            _ => {
                let zone = self.journal.host.variables(Origin::Task).get("TZ").map_or("UTC", String::as_str);
                jiff::Timestamp::now().in_tz(zone).map(|now| time(&now)).map_err(|cause| cause.to_string())
            }
        };
        self.settle(call, answer, events).await
    }

    /// `ask_user` and `submit_plan`.
    pub(super) async fn suspend(&mut self, Admitted { call, arguments, .. }: &Admitted<'_>) -> Result<()> {
        if BuiltIn::of(&call.name) == Some(BuiltIn::AskUser) {
            let question = Question {
                question: text(arguments, "question").to_owned(),
                options: arguments["options"].clone(),
                allow_multi: arguments["allow_multi"].as_bool(),
                allow_free_text: arguments["allow_free_text"].as_bool(),
            };
            let request = self.request(&call.id, Subject::AskUser(question));
            return self.journal.add(vec![announced(call), request]).await;
        }
        let path = format!("plans/{}/{}.md", self.journal.host.names().0, self.journal.history.plans + 1);
        let steps = listed(arguments, "steps")
            .zip(1..)
            .map(|(step, number)| format!("{number}. **{}** {}\n", text(step, "title"), text(step, "detail")));
        let plan = format!(
            "# {}\n\n{}\n\n{}\n{}",
            text(arguments, "task"),
            text(arguments, "summary"),
            steps.collect::<String>(),
            text(arguments, "risks")
        );
        let told = match mode(self.node, &self.journal) {
            Mode::Auto => answered(call, true, json!({"ok": true, "filed": path}).to_string()),
            _ => {
                let task = text(arguments, "task").to_owned();
                self.request(&call.id, Subject::Plan(Plan { task, plan: plan.clone(), path: path.clone() }))
            }
        };
        self.file(json!({&path: plan}), vec![announced(call), Event::Plan, told]).await
    }
}

/// The worker fetches the page, through the guard, and the container converts it.
pub async fn web_fetch(host: &dyn Host, tool_client: &ToolClient, url: &str) -> Answer {
    let fetch = async {
        let mut response = host.fetch(url).await.map_err(|failure| match failure.code.as_str() {
            code::EGRESS => format!("{failure}. This boundary is permanent, so do not try again"),
            _ => failure.message,
        })?;
        if response.status() != 200 {
            return Err(format!("the server answered {}", response.status()));
        }
        let is_html = response
            .headers()
            .get("content-type")
            .is_some_and(|kind| kind.to_str().is_ok_and(|kind| kind.contains("html")));
        let mut body = Vec::new();
        while body.len() <= FETCH_BYTES_MAX
            && let Some(chunk) = response.chunk().await.map_err(root_cause)?
        {
            body.extend(chunk);
        }
        let page = String::from_utf8_lossy(&body[..body.len().min(FETCH_BYTES_MAX)]).into_owned();
        let mut page = match is_html {
            true => {
                tool_client.call(BuiltIn::ConvertPage, json!({"page": page, ".seconds": FETCH_TIME.as_secs()})).await?
            }
            false => json!({"title": "", "markdown": page}),
        };
        let markdown = host.mask().text(text(&page, "markdown"));
        let shown = cut(&markdown, PAGE_CHARS_MAX);
        let is_cut = page["truncated"] == true || body.len() > FETCH_BYTES_MAX || shown != markdown;
        Ok(json!({"title": page["title"].take(), "markdown": shown, "truncated": is_cut}))
    };
    tokio::time::timeout(FETCH_TIME, fetch)
        .await
        .unwrap_or_else(|_| Err("the page did not come within 15 seconds".to_owned()))
}
