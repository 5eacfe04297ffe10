//! The `runward` command. It translates arguments into calls and answers into text, and decides nothing.

mod approve;
mod approver;
mod apps;
mod arguments;
mod attach;
mod audit;
mod caller;
mod config;
mod consent;
mod daemon;
mod delegate;
mod doctor;
mod exit;
mod files;
mod fleet;
mod grant;
mod inspect;
mod install;
mod logs;
mod node;
mod output;
mod prompt;
mod reference;
mod roots;
mod run;
mod secret;
mod serve;
mod session;
mod stop;

use std::env;
use std::process::ExitCode;

use clap::error::ErrorKind;
use futures_util::future::{FutureExt, LocalBoxFuture};
use runward_core::{Error, ErrorCode, Result};
use runward_daemon::{Client, Paths};

use crate::arguments::approval::{Approver, Config};
use crate::arguments::serve::Mcp;
use crate::arguments::{Audit, Cli, Command, Daemon, Node, Session};
use crate::output::Output;

/// What every command works with.
struct Context {
    client: Client,
    output: Output,
}

fn main() -> ExitCode {
    if env::args_os().nth(1).is_some_and(|command| command == "sandbox") {
        return runward_daemon::sandbox_helper(&env::args_os().skip(2).collect::<Vec<_>>()).into();
    }
    let cli = match Cli::from_environment() {
        Ok(cli) => cli,
        Err(error) => return misuse(&error).into(),
    };
    let output = Output { json: cli.json };
    let code = execute(cli.command, output).unwrap_or_else(|error| {
        output.error(&error);
        exit::FAILED
    });
    code.into()
}

fn misuse(error: &clap::Error) -> u8 {
    let wants_json =
        env::args_os().take_while(|argument| argument != "--").any(|argument| argument == "--json");
    if error.use_stderr() && wants_json {
        let text = error.render().to_string();
        let message = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        Output { json: true }.error(&Error::invalid(message, "See `runward help COMMAND`."));
    } else {
        drop(error.print());
        if error.kind() == ErrorKind::UnknownArgument && error.to_string().contains("-- <COMMAND>") {
            output::talk(
                "The command goes after two dashes, and a node after --on: runward run [--on NODE] -- ls -l",
            );
        }
    }
    if error.use_stderr() { exit::FAILED } else { 0 }
}

fn execute(command: Command, output: Output) -> Result<u8> {
    let unfit = |error| {
        Error::new(ErrorCode::Daemon, format!("cannot start: {error}"), "Check this account's limits.")
    };
    let is_server = matches!(command, Command::Daemon(Daemon::Run(_)) | Command::Serve(_));
    let mut builder = if is_server {
        tokio::runtime::Builder::new_multi_thread()
    } else {
        tokio::runtime::Builder::new_current_thread()
    };
    let runtime = builder.worker_threads(2).enable_all().build().map_err(unfit)?;
    let code = runtime.block_on(task(command, output)?);
    // A read of stdin or a login may still be blocking a thread.
    runtime.shutdown_background();
    code
}

/// `run` has a task of its own, since the stack that the others need would take a tenth of its start to map.
#[inline(never)]
fn task(command: Command, output: Output) -> Result<LocalBoxFuture<'static, Result<u8>>> {
    if let Command::Daemon(Daemon::Run(arguments)) = command {
        return Ok(daemon::run(arguments, output).boxed_local());
    }
    let context = Context { client: caller::client(&command, Paths::from_env()?)?, output };
    Ok(match command {
        Command::Run(arguments) => async move { run::run(&context, *arguments).await }.boxed_local(),
        command => dispatch(context, command).boxed_local(),
    })
}

async fn dispatch(context: Context, command: Command) -> Result<u8> {
    match command {
        Command::Run(arguments) => run::run(&context, *arguments).await,
        Command::Delegate(arguments) => delegate::delegate(context, *arguments).await,
        Command::Wait(arguments) => run::wait(&context, arguments).await,
        Command::Stop(arguments) => stop::stop_runs(&context, arguments).await,
        Command::Push(arguments) => files::push(&context, arguments).await,
        Command::Pull(arguments) => files::pull(&context, arguments).await,
        Command::Init(arguments) => files::init(&context, arguments).await,
        Command::Deploy(arguments) => apps::deploy(&context, *arguments).await,
        Command::Rollback(arguments) => apps::rollback(&context, arguments).await,
        Command::App(command) => apps::app(&context, command).await,
        Command::Logs(arguments) => logs::logs(&context, arguments).await,
        Command::Show { run, lines } => inspect::show(&context, run, lines).await,
        Command::Ls(arguments) => inspect::list(&context, arguments).await,
        Command::Doctor { targets } => doctor::doctor(&context, targets).await,
        Command::Recover(arguments) => doctor::recover(&context, arguments).await,
        Command::Status => inspect::status(&context).await,
        Command::Audit(Audit::Ls { run, page }) => audit::list(&context, run, page).await,
        Command::Audit(Audit::Verify { file, key }) => audit::verify(&context, file, key.as_deref()).await,
        Command::Audit(Audit::Export { file, markdown }) => audit::export(&context, file, markdown),
        Command::Session(Session::Ls { all, page }) => session::list(&context, all, page).await,
        Command::Session(Session::Close { session, force, dry_run }) => {
            session::close(&context, session, force, dry_run).await
        }
        Command::Diff(arguments) => session::diff(&context, arguments).await,
        Command::Apply(arguments) => session::apply(&context, arguments).await,
        Command::Secret(command) => secret::secret(&context, command).await,
        Command::Session(Session::New { place, dry_run }) => session::new(&context, place, dry_run).await,
        Command::Node(Node::Add(arguments)) => node::add(&context, arguments).await,
        Command::Node(Node::Login { name, destination, end, dry_run }) => {
            node::login(&context, runward_daemon::Login { name, destination }, end, dry_run).await
        }
        Command::Node(Node::Ls) => fleet::list(&context).await,
        Command::Node(Node::Rm { name, force, dry_run }) => {
            node::remove(&context, name, force, dry_run).await
        }
        Command::Approver(Approver::Add { name, key, dry_run }) => {
            approver::add(&context, name, key, dry_run).await
        }
        Command::Grant(command) => grant::grant(&context, command).await,
        Command::Config(Config::Accept(signing)) => config::accept(&context, signing).await,
        Command::Approve(arguments) => approve::approve(&context, arguments).await,
        Command::Deny { run, message, dry_run } => approve::deny(&context, run, message, dry_run).await,
        Command::Gc { older_than, outputs, dry_run } => {
            daemon::gc(&context, older_than, outputs, dry_run).await
        }
        Command::Daemon(Daemon::Stop { dry_run }) => daemon::stop(&context, dry_run).await,
        Command::Daemon(Daemon::Status | Daemon::Run(_)) => daemon::status(&context).await,
        Command::Mcp { command: Some(Mcp::Install(arguments)), .. } => install::install(&context, arguments),
        Command::Mcp { .. } => runward_mcp_adapter::serve_stdio(context.client).await.map(|()| 0),
        Command::Completions { shell } => Ok(reference::completions(shell)),
        Command::Man { directory } => reference::man(&directory),
        Command::Ui(arguments) => serve::ui(&context, arguments).await,
        Command::Serve(arguments) => serve::serve(context, arguments).await,
        Command::Token(command) => serve::token(&context, command).await,
    }
}
