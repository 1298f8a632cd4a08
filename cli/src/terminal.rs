//! Joins the user's terminal to one in a container. The container never gets the user's own, into which it could type.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr, tcsetwinsize};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

/// Dropping it gives the user's terminal its settings back.
pub struct Attached {
    before: Termios,
    output: JoinHandle<()>,
    _resizing: AbortOnDropHandle<()>,
}

impl Attached {
    pub fn to(master: File) -> io::Result<Self> {
        let mut keys = master.try_clone()?;
        let mut screen = master.try_clone()?;
        // Unbuffered, so that a prompt shows before its line has ended.
        let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let mut resized = signal(SignalKind::window_change())?;
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        let resize = move || tcgetwinsize(io::stdout()).and_then(|size| tcsetwinsize(&master, size));
        let _ = resize();
        let resizing = tokio::spawn(async move {
            while resized.recv().await.is_some() {
                let _ = resize();
            }
        });
        // Not joined: it waits for the next key.
        std::thread::spawn(move || io::copy(&mut io::stdin(), &mut keys));
        // It ends with an error once the container has closed its side.
        let output = tokio::task::spawn_blocking(move || drop(io::copy(&mut screen, &mut stdout)));
        Ok(Self { before, output, _resizing: AbortOnDropHandle::new(resizing) })
    }

    /// Call it when the container has ended. Returns once all its output is shown.
    pub async fn finish(mut self) {
        let _ = (&mut self.output).await;
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.before);
    }
}
