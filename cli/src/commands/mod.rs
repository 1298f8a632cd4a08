mod dev;
mod doctor;
mod image;
mod look;
mod run;
mod serve;

use crate::args::{Args, Command};
use crate::{Result, interruptible};

pub async fn dispatch(Args { global, command }: Args) -> Result<()> {
    let global = &global;
    match command {
        Command::Run(args) => run::run(global, &args).await,
        Command::Submit { run, wait } => run::submit(global, &run, wait).await,
        Command::Wait { ids } => run::wait(global, &ids).await,
        Command::Cancel { id } => run::cancel(global, &id).await,
        Command::Check { files } => run::check(&files),
        Command::Get { id } => look::get(global, &id).await,
        Command::List { limit } => look::list(global, limit).await,
        Command::Logs { id, node, follow, attempt } => look::logs(global, id, node, follow, attempt).await,
        Command::Artifacts { id, to } => look::artifacts(global, &id, &to).await,
        Command::Doctor => doctor::doctor(global).await,
        Command::Image(command) => interruptible(image::image(global, command)).await,
        Command::Dev(args) => dev::dev(args).await,
        Command::Coordinator(args) => serve::coordinator(args).await,
        Command::Worker(args) => serve::worker(global, args).await,
    }
}
