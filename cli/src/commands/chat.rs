//! `agent`: a session at a terminal.

use console::style;
use droveway_proto::Client;
use droveway_proto::v1::{AnswerRequest, SendRequest, StopRequest, Target, answer_request};
use droveway_workflow::conversation::data::{AskedItem, Subject};
use droveway_workflow::conversation::{Event, Phase, Request, RequestKind};
use futures_util::TryStreamExt;

use super::session::{LOOK_AGAIN, create, events, is_at_rest, of, read_image, save_files, with_sessions};
use crate::args::{AgentArgs, Global};
use crate::keyboard::{Input, Keyboard};
use crate::output::tell;
use crate::transcript::Transcript;
use crate::{Error, Result, interruptible, interruption};

const HELP: &str = "Type to talk, or to steer while it works. Ctrl-C stops a turn, and Ctrl-D leaves.
/mode manual|plan|auto   /model NAME   /attach IMAGE   /files DIR   /fork
/flush (start anew from the queue)   /stop   /quit";

/// A request, and whose it is.
struct Asked {
    target: Target,
    request: Request,
}

struct Chat<'a> {
    client: &'a Client,
    target: Target,
    /// What is to go with the next message.
    next: SendRequest,
    /// What the user has said in the session before.
    history: Vec<String>,
    asked: Vec<Asked>,
    is_resting: bool,
    transcript: Transcript,
}

pub async fn chat(global: &Global, args: &AgentArgs) -> Result<()> {
    with_sessions(global, &args.engine, async |engine| {
        let id = match &args.resume {
            Some(id) => id.clone(),
            None => interruptible(create(global, engine, &args.new, &args.engine)).await?,
        };
        tell!("{}", style(format!("Session {id}\n{HELP}")).for_stderr().dim());
        let mode = args.mode.clone().unwrap_or_default();
        let model = args.new.model.clone().filter(|_| args.resume.is_some()).unwrap_or_default();
        let mut chat = Chat {
            client: &engine.client,
            target: of(&id),
            next: SendRequest { mode, model, ..SendRequest::default() },
            history: Vec::new(),
            asked: Vec::new(),
            is_resting: false,
            transcript: Transcript::default(),
        };
        chat.run().await?;
        tell!("Go on with: droveway agent --resume {id}");
        Ok(())
    })
    .await
}

/// `None` unless the line holds only numbers of the list.
fn chosen<'a, T>(list: &'a [T], line: &str) -> Option<Vec<&'a T>> {
    let words = line.split([',', ' ']).filter(|word| !word.is_empty());
    words.map(|word| list.get(word.parse::<usize>().ok()?.checked_sub(1)?)).collect()
}

fn answer_to(Asked { target, request }: &Asked, line: &str) -> AnswerRequest {
    let approval_id = request.terms().approval_id.clone();
    let answer = AnswerRequest { target: Some(target.clone()), approval_id, ..Default::default() };
    let item =
        |item: &AskedItem| answer_request::Item { item_id: item.item_id.clone(), approve: true, reason: String::new() };
    match (request.subject(), line.to_lowercase().as_str()) {
        (Subject::AskUser(question), _) => match chosen(&question.choices(), line) {
            Some(choices) => {
                let answers = choices.iter().map(|choice| choice.value().to_owned()).collect();
                AnswerRequest { answers, ..answer }
            }
            None => AnswerRequest { free_text: line.to_owned(), ..answer },
        },
        (_, "y" | "yes") => AnswerRequest { approve: true, ..answer },
        (_, "n" | "no") => answer,
        _ => match chosen(request.items(), line) {
            Some(items) => AnswerRequest { items: items.into_iter().map(item).collect(), ..answer },
            None => AnswerRequest { reason: line.to_owned(), ..answer },
        },
    }
}

impl Chat<'_> {
    async fn run(&mut self) -> Result<()> {
        let mut after = 0;
        let mut interrupted = Box::pin(interruption()?);
        self.catch_up(&mut after).await?;
        let mut keyboard = Keyboard::open(std::mem::take(&mut self.history))?;
        let is_typed = keyboard.is_a_terminal();
        self.transcript.hides_own_messages = is_typed;
        let mut live = events(self.client, &self.target, after, true);
        let mut look = tokio::time::interval(LOOK_AGAIN);
        loop {
            tokio::select! {
                // It ends with a run that has failed, which the next message starts again.
                Some(event) = futures_util::StreamExt::next(&mut live) => {
                    let (event, data) = event?;
                    if event.id > after {
                        after = event.id;
                        self.take(Event::read(&event.name, data))?;
                    }
                }
                _ = look.tick(), if !self.is_resting => if is_at_rest(self.client, &self.target).await? {
                    self.catch_up(&mut after).await?;
                    self.is_resting = true;
                    keyboard.prompt(self.prompt());
                },
                // Piped lines are not meant to steer.
                input = keyboard.next(), if is_typed || self.is_resting => {
                    let line = match input {
                        Some(Input::Line(line)) if line.trim() != "/quit" => line,
                        Some(Input::Interrupt) if !self.is_resting || !self.asked.is_empty() => "/stop".to_owned(),
                        _ => return Ok(()),
                    };
                    match self.obey(line.trim()).await {
                        Err(error @ (Error::Input(_) | Error::OverQuota(_))) => error.print(),
                        done => done?,
                    }
                    (self.is_resting, live) = (false, events(self.client, &self.target, after, true));
                }
                () = &mut interrupted => {
                    if self.is_resting && self.asked.is_empty() {
                        return Ok(());
                    }
                    interrupted = Box::pin(interruption()?);
                    self.is_resting = false;
                    self.obey("/stop").await?;
                }
            }
        }
    }

    async fn catch_up(&mut self, after: &mut u64) -> Result<()> {
        let mut missed = events(self.client, &self.target, *after, false);
        while let Some((event, data)) = missed.try_next().await? {
            *after = event.id;
            self.take(Event::read(&event.name, data))?;
        }
        Ok(())
    }

    fn take(&mut self, event: Event) -> Result<()> {
        self.transcript.show(&event)?;
        self.is_resting = false;
        match event {
            Event::UserMessage(message) if message.actor.is_some() => self.history.push(message.text),
            Event::Subagent(Phase::Asks(asks)) => {
                let target = Target { path: asks.path, ..self.target.clone() };
                self.asked.push(Asked { target, request: asks.request });
            }
            Event::Subagent(Phase::Finished(finished)) => {
                self.asked.retain(|asked| !asked.target.path.ends_with(&format!(".{}", finished.spawn_id)))
            }
            Event::Request(request) => self.asked.push(Asked { target: self.target.clone(), request }),
            _ if event.name().is_decision()
                || event.name().is_timeout()
                || matches!(event, Event::Error(_) | Event::Interrupted) =>
            {
                self.asked.retain(|asked| asked.target != self.target)
            }
            _ => {}
        }
        Ok(())
    }

    fn prompt(&self) -> String {
        let hint = match self.asked.last().map(|asked| asked.request.kind()) {
            None => "",
            Some(RequestKind::AskUser) => "a number, or your answer ",
            Some(RequestKind::Plan) => "y, n, or what to change ",
            Some(RequestKind::Approval) => "y, n, the numbers to allow, or why not ",
        };
        format!("{}{} ", style(hint).for_stderr().yellow(), style(">").for_stderr().cyan().bold())
    }

    async fn obey(&mut self, line: &str) -> Result<()> {
        let target = Some(self.target.clone());
        let (word, rest) = line.split_once(' ').unwrap_or((line, ""));
        match (word, self.asked.last()) {
            ("", _) => {}
            ("/stop" | "/flush", _) => self.client.stop_agent(StopRequest { target, flush: word == "/flush" }).await?,
            ("/mode", _) if ["manual", "plan", "auto"].contains(&rest) => self.next.mode = rest.to_owned(),
            ("/model", _) if !rest.is_empty() => self.next.model = rest.trim().to_owned(),
            ("/attach", _) if !rest.is_empty() => self.next.images.push(read_image(rest.trim().as_ref())?.into()),
            ("/fork", _) => {
                let fork = self.client.fork_session(&self.target.id).await?;
                tell!("Go on in the copy with: droveway agent --resume {}", fork.id);
            }
            ("/files", _) if !rest.is_empty() => save_files(self.client, &self.target, rest.as_ref()).await?,
            ("/help" | "/mode" | "/model" | "/attach" | "/files", _) => tell!("{HELP}"),
            (_, Some(asked)) => {
                self.client.answer_agent(answer_to(asked, line)).await?;
                self.asked.pop();
            }
            (_, None) => {
                // Images may be what is refused, so they go either way.
                let images = std::mem::take(&mut self.next.images);
                self.client.send(SendRequest { target, text: line.to_owned(), images, ..self.next.clone() }).await?;
                self.next = SendRequest::default();
            }
        }
        Ok(())
    }
}
