mod access;
mod airalogy;
mod artifacts;
mod backup;
mod batches;
mod bridge;
mod chat;
mod coordinators;
mod debug;
mod describe;
mod dev;
mod doctor;
mod events;
mod export;
mod image;
mod logs;
mod many;
mod quotas;
mod remote;
mod run;
mod runs;
mod schedules;
mod script;
mod scripted;
mod serve;
mod session;
mod stages;
mod submit_batch;
mod workers;
mod workflows;

use droveway_proto::Action;

use self::many::{Order, act_on_many};
use crate::args::{Args, Command, CoordinatorsCommand, Many, StagesCommand};
use crate::output::print;
use crate::{Result, interruptible};

fn order(action: Action, Many { filter, dry_run }: &Many) -> Order<'_> {
    Order { action, filter, dry_run: *dry_run, force: false, engine: None }
}

pub async fn dispatch(Args { global, command }: Args) -> Result<()> {
    let global = &global;
    match command {
        Command::Run(args) => run::run(global, &args).await,
        Command::Submit(args) => run::submit(global, &args).await,
        Command::Resume(args) => match &args.id {
            Some(id) => run::resume(global, id, &args).await,
            None => {
                act_on_many(global, Order { engine: Some(&args.engine), ..order(Action::Resume, &args.many) }).await
            }
        },
        Command::Batch(command) => batches::batch(global, command).await,
        Command::Wait { ids, engine } => run::wait(global, &ids, &engine).await,
        Command::Get { id } => runs::get(global, &id).await,
        Command::List(args) => runs::list(global, args).await,
        Command::Logs(args) => logs::logs(global, args).await,
        Command::Debug(args) => debug::debug(global, &args).await,
        Command::Events { id: Some(id), follow, .. } => events::of_run(global, &id, follow).await,
        Command::Events { id: None, follow, nats } => events::of_all(global, &nats, follow).await,
        Command::Artifacts { id, to } => artifacts::artifacts(global, &id, &to).await,
        Command::Cancel { id: Some(id), force, engine, .. } => runs::cancel(global, &id, force, &engine).await,
        Command::Cancel { id: None, force, engine, many } => {
            act_on_many(global, Order { force, engine: Some(&engine), ..order(Action::Cancel, &many) }).await
        }
        Command::Delete { ids, many } if ids.is_empty() => act_on_many(global, order(Action::Delete, &many)).await,
        Command::Delete { ids, .. } => runs::delete(global, &ids).await,
        Command::Approve { decision, value, comment } => runs::decide(global, decision, true, value, comment).await,
        Command::Reject { decision, comment } => runs::decide(global, decision, false, None, comment).await,
        Command::Protocol { command, args } => airalogy::protocol(global, command, &args).await,
        Command::Aimd { command, args } => airalogy::aimd(global, command, &args).await,
        Command::Script(args) => script::script(global, &args).await,
        Command::Agent(args) => chat::chat(global, &args).await,
        Command::Session { command, engine } => session::session(global, command, &engine).await,
        Command::Stages(StagesCommand::Run { name, vars, engine }) => stages::run(global, &name, vars, engine).await,
        Command::ScriptedModel(args) => interruptible(scripted::serve(args)).await,
        Command::Check { files } => describe::check(&files, global.json),
        Command::Graph { file, format } => describe::graph(&file, format),
        Command::Schema => print(format!("{:#}", droveway_workflow::json_schema())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut <Args as clap::CommandFactory>::command(), "droveway", &mut script);
            print(String::from_utf8_lossy(&script))
        }
        Command::Register { file, platform } => interruptible(schedules::register(global, &file, &platform)).await,
        Command::Bridge(args) => bridge::serve(global, &args).await,
        Command::Doctor(store) => doctor::doctor(global, &store).await,
        Command::Coordinators(CoordinatorsCommand::List) => coordinators::list(global).await,
        Command::Image(command) => interruptible(image::image(global, command)).await,
        Command::Schedule(command) => interruptible(schedules::schedule(global, command)).await,
        Command::Workers(command) => workers::workers(global, command).await,
        Command::Workflow(command) => workflows::workflow(global, command).await,
        Command::Quota(command) => quotas::quota(global, command).await,
        Command::Secret(command) => access::secret(global, command).await,
        Command::Token(command) => access::token(global, command).await,
        Command::Audit { id, limit } => access::audit(global, id, limit).await,
        Command::Backup { file } => interruptible(backup::backup(global, &file)).await,
        Command::Restore { file, data, store, blobs } => {
            interruptible(backup::restore(&file, data, &store, blobs.as_deref())).await
        }
        Command::Dev(args) => dev::dev(args).await,
        Command::Coordinator(args) => serve::coordinator(global, args).await,
        Command::Worker(args) => serve::worker(global, args).await,
    }
}
