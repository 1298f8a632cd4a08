//! What goes into a task's log from beside its process.

use std::collections::HashSet;
use std::io;

use droveway_proto::v1::log_chunk::Stream;
use tokio::sync::mpsc;

use crate::log::Log;

const WAITING_MAX: usize = 32;
/// How many different remarks go into one log.
const REMARKS_MAX: usize = 20;

pub enum Note {
    /// Such as why a connection was refused. Each is logged once.
    Remark(String),
    /// Whole lines of a service, with its name before each, and with secrets masked.
    OfAService(Vec<u8>),
}

pub struct Notes {
    pub sender: mpsc::Sender<Note>,
    receiver: mpsc::Receiver<Note>,
    remarked: HashSet<String>,
}

impl Notes {
    pub fn new() -> Self {
        let (sender, receiver) = mpsc::channel(WAITING_MAX);
        Self { sender, receiver, remarked: HashSet::new() }
    }

    /// It is safe to cancel, and never gives `None`.
    pub async fn next(&mut self) -> Option<Note> {
        self.receiver.recv().await
    }

    pub fn write(&mut self, note: Note, log: &mut Log) -> io::Result<()> {
        match note {
            Note::OfAService(lines) => log.write_masked(Stream::Stderr, &lines),
            Note::Remark(line) if self.remarked.len() < REMARKS_MAX && self.remarked.insert(line.clone()) => {
                log.note(&line)
            }
            Note::Remark(_) => Ok(()),
        }
    }

    pub fn write_those_that_wait(&mut self, log: &mut Log) -> io::Result<()> {
        // A service that never stops writing must not keep the thread.
        for _ in 0..WAITING_MAX {
            let Ok(note) = self.receiver.try_recv() else { break };
            self.write(note, log)?;
        }
        Ok(())
    }
}
