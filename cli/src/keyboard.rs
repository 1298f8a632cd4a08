//! The lines that the user gives a chat. At a prompt they can be edited, and earlier ones recalled.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, Config, DefaultEditor};
use tokio::sync::mpsc;

use crate::{Error, Result};

/// How soon a prompt is noticed.
const LOOK_AGAIN: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

pub enum Input {
    Line(String),
    /// Ctrl-C at a prompt.
    Interrupt,
}

pub struct Keyboard {
    inputs: mpsc::Receiver<Input>,
    /// With the terminal's settings as they were. `None` if the lines are piped.
    terminal: Option<(SyncSender<String>, Termios)>,
}

impl Keyboard {
    /// `history` has the oldest line first.
    pub fn open(history: Vec<String>) -> Result<Self> {
        let (sender, inputs) = mpsc::channel(1);
        if !io::stdin().is_terminal() {
            let lines = || io::stdin().lines().map_while(|line| line.ok());
            std::thread::spawn(move || lines().try_for_each(|line| sender.blocking_send(Input::Line(line))));
            return Ok(Self { inputs, terminal: None });
        }
        let settings = tcgetattr(io::stdin()).map_err(Error::unavailable)?;
        let config = Config::builder().behavior(Behavior::PreferTerm).build();
        let mut editor = DefaultEditor::with_config(config).map_err(Error::unavailable)?;
        for line in history {
            editor.add_history_entry(line).map_err(Error::unavailable)?;
        }
        let (prompts, asked) = sync_channel(1);
        std::thread::spawn(move || read_terminal(editor, &asked, &sender));
        Ok(Self { inputs, terminal: Some((prompts, settings)) })
    }

    pub fn is_a_terminal(&self) -> bool {
        self.terminal.is_some()
    }

    /// One that is open stays.
    pub fn prompt(&self, prompt: String) {
        if let Some((prompts, _)) = &self.terminal {
            let _ = prompts.try_send(prompt);
        }
    }

    /// `None` at the end of the input.
    pub async fn next(&mut self) -> Option<Input> {
        self.inputs.recv().await
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        // A prompt may be open, with the terminal raw.
        if let Some((_, settings)) = &self.terminal {
            let _ = tcsetattr(io::stdin(), OptionalActions::Now, settings);
        }
    }
}

/// Between prompts the agent's text streams in, which an editor would garble. The terminal itself gathers a line then.
fn read_terminal(mut editor: DefaultEditor, prompts: &Receiver<String>, inputs: &mpsc::Sender<Input>) -> Option<()> {
    let stdin = io::stdin();
    while !inputs.is_closed() {
        let has_a_line =
            poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&LOOK_AGAIN)).is_ok_and(|ready| ready > 0);
        let line = if has_a_line {
            io::stdin().lines().next()?.ok()?
        } else if let Ok(prompt) = prompts.try_recv() {
            match editor.readline(&prompt) {
                Err(ReadlineError::Interrupted) => {
                    inputs.blocking_send(Input::Interrupt).ok()?;
                    continue;
                }
                line => line.ok()?,
            }
        } else {
            continue;
        };
        editor.add_history_entry(&line).ok()?;
        // One that was asked for before this line is out of date.
        prompts.try_iter().for_each(drop);
        inputs.blocking_send(Input::Line(line)).ok()?;
    }
    None
}
