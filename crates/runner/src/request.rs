//! The shell lines that are sent to a node.

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use runward_core::quote::{bare_script, word};
use runward_core::{Action, Authorized, Batch, Engine, Id, Job, Offsets, Secret, limits};

use crate::frame::CHUNK;
use crate::processes::format_marker;
use crate::{SECRET_PREFIX, ShellSettings};

/// What the process that becomes a command needs. The node keeps its text, for the shell of each spare.
const LAST_STEPS: &str = concat!(include_str!("node/record.sh"), include_str!("node/command.sh"));
const SCRIPT: &str = concat!(
    include_str!("node/process_scan.sh"),
    include_str!("node/stop.sh"),
    include_str!("node/finalize.sh"),
    include_str!("node/login.sh"),
    include_str!("node/launch.sh"),
    include_str!("node/output.sh"),
    include_str!("node/output_limit.sh"),
    include_str!("node/spare.sh"),
    include_str!("node/pump.sh"),
    include_str!("node/serve.sh"),
);
/// The part that plain commands do without. It is sent when it is first needed, so that they need not wait for it.
const REST: &str = concat!(
    include_str!("node/cards.sh"),
    include_str!("node/amd.sh"),
    include_str!("node/queue.sh"),
    include_str!("node/container.sh"),
    include_str!("node/slurm.sh"),
    include_str!("node/job.sh"),
    include_str!("node/stock.sh"),
    include_str!("node/listing.sh"),
);

/// The most that a spare is told, which any pipe takes without waiting.
const SPARE_ORDER: usize = 3500;

/// From this length on, a request is announced. See `long` in `node/serve.sh`.
const LONG: usize = 4096;

/// Braces make a request that is cut off a syntax error, so no part of one ever runs.
pub(crate) fn enclose(request: &str) -> String {
    match request.len() + "{ ; }\n".len() {
        ..LONG => format!("{{ {request}; }}\n"),
        length => format!("{{ long {length}; }}\n{{ {request}; }}\n"),
    }
}

fn script(settings: &ShellSettings) -> String {
    format!(
        "{} _scan_program={} _last_steps={}\neval \"$_last_steps\"\n{}",
        settings.format_assignments(),
        word(&bare_script(include_str!("node/process_scan.awk"))),
        word(&bare_script(LAST_STEPS)),
        bare_script(SCRIPT)
    )
}

pub(crate) fn serve(nonce: &str, setup: Option<&str>, settings: &ShellSettings) -> String {
    let login_program =
        setup.map(|_| word(&bare_script(include_str!("node/login.bash")))).unwrap_or_default();
    let request = enclose(&format!("serve {nonce} {CHUNK} {}", setup.map(word).unwrap_or_default()));
    format!("_login_program={login_program}\n{}{request}", script(settings))
}

pub(crate) fn rest() -> String {
    bare_script(REST)
}

/// One word that the node's shell reads back as this list.
fn list(words: impl IntoIterator<Item = String>) -> String {
    word(&words.into_iter().map(|text| word(&text)).collect::<Vec<_>>().join(" "))
}

fn secrets<'a>(run: &'a Authorized, prefix: &'a str) -> impl Iterator<Item = String> {
    run.secrets().iter().map(move |(name, Secret(value))| format!("{prefix}{name}={value}"))
}

/// The arguments of `wrap`, without the masks.
fn arguments(run: &Authorized, directory: &str, command: &str, variables: &str, streams: &str) -> String {
    let directory =
        directory.strip_prefix('~').map_or(directory.into(), |below_home| format!(".{below_home}"));
    let (limit, grace) = (run.action().timeout_seconds.unwrap_or(0), limits::DEFAULT_GRACE_SECONDS);
    format!(
        "{} {limit} {grace} {} {} {variables} {streams}",
        word(&directory),
        run.stdin().len(),
        word(command)
    )
}

fn launch(run: &Authorized, from: Offsets, mode: &str, plan: &str, arguments: &str) -> String {
    // An errand's hold many values each, and it masks those itself.
    let masked = run.secrets().iter().filter(|_| run.action().deployment.is_none());
    let masks: String = masked.map(|(_, secret)| secret.sed_mask()).collect();
    let is_plain = mode.is_empty() && plan.is_empty() && masks.is_empty() && run.stdin().is_empty();
    let suits_spare = is_plain && !run.action().terminal && arguments.len() <= SPARE_ORDER;
    // An app outlives the step that starts it. A container's engine ends its processes, and keeps helpers of its own.
    let has_image = run.action().job.as_ref().is_some_and(|job| job.image.is_some());
    let is_marked = run.action().deployment.is_none() && !has_image;
    format!(
        "_start_marker={} _quoted={} _stdin='{}' _mode={mode} _plan={}; start {} {} {} {} {arguments} {}; _stdin= _plan=",
        if is_marked { format_marker(run.id()) } else { String::new() },
        word(if suits_spare { arguments } else { "" }),
        Base64Display::new(run.stdin(), &BASE64_STANDARD),
        word(plan),
        run.id(),
        from.stdout,
        from.stderr,
        run.in_doubt_for().as_millis() / 10,
        word(&masks),
    )
}

pub(crate) fn start_helper(run: &Authorized, order: &str, from: Offsets) -> String {
    launch(run, from, "", "", &arguments(run, ".", order, &list(secrets(run, SECRET_PREFIX)), "helper"))
}

/// `suitable` names the cards that the run may get.
pub(crate) fn start(
    run: &Authorized,
    suitable: &[String],
    from: Offsets,
    settings: &ShellSettings,
) -> String {
    let (action, none) = (run.action(), Job::default());
    let job = action.job.as_ref().unwrap_or(&none);
    let env = action.env.iter().map(|(name, value)| format!("{name}={value}"));
    let streams = if action.terminal { "terminal" } else { "pipes" };
    let with = |variables: String| arguments(run, &action.cwd, &action.command, &variables, streams);
    let earlier = run.after().iter().map(Id::as_str).collect::<Vec<_>>().join(" ");
    let gpus = if job.gpus > 0 { job.gpus.to_string() } else { String::new() };
    if let Some(batch) = &job.batch {
        let whole = format!(
            "{}{}_gpus={gpus} _image=\nrun_job {} {}",
            script(settings),
            rest(),
            run.id(),
            with(list(env))
        );
        let options = list(sbatch_options(action, job, batch));
        let is_unasked =
            job.gpus == 0 && job.cpus.is_none() && job.memory.is_none() && batch.partition.is_none();
        let scripts = word(
            &action
                .command
                .split_whitespace()
                .take(if is_unasked { 2 } else { 0 })
                .collect::<Vec<_>>()
                .join(" "),
        );
        let plan =
            format!("_earlier='{earlier}' _options={options} _scripts={scripts} _script={}", word(&whole));
        return launch(run, from, "batch", &plan, &with(list(secrets(run, ""))));
    }
    let mut plan = job.image.as_deref().map(|image| container_plan(run, job, image)).unwrap_or_default();
    let is_queued = job.gpus > 0 || !earlier.is_empty();
    if is_queued {
        let (least, suitable) = (job.gpu_memory.unwrap_or(0).div_ceil(1 << 20), word(&suitable.join(" ")));
        plan += &format!(
            " _earlier='{earlier}' _gpus={gpus} _least={least} _suitable={suitable} _most={}",
            limits::QUEUE
        );
    }
    launch(run, from, if is_queued { "queued" } else { "" }, &plan, &with(list(env.chain(secrets(run, "")))))
}

fn sbatch_options(action: &Action, job: &Job, batch: &Batch) -> Vec<String> {
    let model = job.gpu_model.as_ref().map(|model| format!("{model}:")).unwrap_or_default();
    let options = [
        Some(format!("--nodes={}", batch.nodes)),
        Some("--ntasks-per-node=1".into()),
        (job.gpus > 0).then(|| format!("--gres=gpu:{model}{}", job.gpus)),
        job.cpus.map(|cpus| format!("--cpus-per-task={cpus}")),
        job.memory.map(|bytes| format!("--mem={}M", bytes.div_ceil(1 << 20))),
        action.timeout_seconds.map(|seconds| format!("--time={}", seconds.div_ceil(60))),
        batch.partition.as_ref().map(|partition| format!("--partition={partition}")),
        batch.account.as_ref().map(|account| format!("--account={account}")),
    ];
    let wished = |name: &str| {
        Some(format!("--{name}={}", action.env.get(&format!("SBATCH_{}", name.to_uppercase()))?))
    };
    let wishes = ["partition", "account", "qos", "constraint", "reservation"].map(wished);
    wishes.into_iter().chain(options).flatten().collect()
}

/// Variables are passed by name, so that no value is in an argument list.
fn container_plan(run: &Authorized, job: &Job, image: &str) -> String {
    let action = run.action();
    let options = [
        (!run.stdin().is_empty()).then(|| "--interactive".into()),
        action.terminal.then(|| "--tty".into()),
        job.cpus.map(|cpus| format!("--cpus={cpus}")),
        job.memory.map(|bytes| format!("--memory={bytes}")),
    ];
    let variables = action.env.keys().chain(&action.secrets).map(|name| format!("--env={name}"));
    // A snapshot's shared directories are links into the pushed one.
    let pushed = action.transfer.iter().map(|transfer| &transfer.remote).filter(|path| path.starts_with('/'));
    format!(
        "_image={} _engines='{}' _options={} _mounts={}",
        word(image),
        job.engine.map_or("docker podman", Engine::name),
        list(options.into_iter().flatten().chain(variables)),
        list(job.mounts.iter().chain(pushed).cloned()),
    )
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use runward_core::quote;

    use super::*;

    fn printed(shell: &str, line: &str) -> Vec<u8> {
        Command::new(shell).args(["-c", line]).output().unwrap().stdout
    }

    #[test]
    fn no_start_of_a_request_runs() {
        let request = enclose("echo one 'two three'");
        assert_eq!(printed("sh", &request), b"one two three\n");
        for cut in 0..request.len() - 1 {
            assert_eq!(printed("sh", &request[..cut]), b"");
        }
    }

    #[test]
    fn a_long_request_runs_whole_or_not_at_all() {
        let text = "é \x01\x7f'$(echo no)\n\\".repeat(400);
        let requests = [format!("printf %s {}", word(&text)), "echo next".into()].map(|line| enclose(&line));
        let (script, whole) = (bare_script(include_str!("node/serve.sh")), requests.concat());
        for shell in ["sh", "bash --posix", "LC_ALL=C.UTF-8 bash --posix", "BASH_VERSINFO=5 busybox sh"] {
            let fed = |length| {
                let all = word(&format!("{script}{whole}"));
                printed("sh", &format!("printf %s {all} | head -c {} | {shell}", script.len() + length))
            };
            assert_eq!(fed(whole.len()), format!("{text}next\n").into_bytes(), "{shell}");
            for cut in [5, 20, 3000, requests[0].len() - 2] {
                assert_eq!(fed(cut), b"", "{shell}");
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn real_seds_mask_any_secret_and_keep_all_else(secret in r"[ -~é]{4,12}") {
            let text = format!(r"printf 'a\0\200%s\r%s' {0} {0}", word(&secret));
            let stars = "*".repeat(secret.len());
            for sed in ["sed", "busybox sed"] {
                let line = format!("{text} | LC_ALL=C {sed} {}", word(&Secret(secret.clone()).sed_mask()));
                prop_assert_eq!(printed("sh", &line), [b"a\0\x80", stars.as_bytes(), b"\r", stars.as_bytes()].concat());
            }
        }

        #[test]
        fn real_shells_pass_short_output_on_whole_or_not_at_all(
            bytes in prop::collection::vec(prop::sample::select(&b"a %-\\\n\r\t\0\x01\x7f\x81\x88\xc3\xa9\xff"[..]), 0..8),
        ) {
            let octal: String = bytes.iter().map(|byte| format!("\\{byte:03o}")).collect();
            let (pump, length) = (quote::bare_script(include_str!("node/pump.sh")), bytes.len());
            let line = format!("{pump}_length={length}; printf '{octal}' | if read_text; then printf %s \"$_text\"; else echo refused; fi");
            for shell in ["sh", "bash", "LC_ALL=C.UTF-8 bash", "busybox sh"] {
                let passed = printed("sh", &format!("{shell} -c {}", word(&line)));
                let is_plain = bytes.iter().all(|byte| (b'\t'..=b'~').contains(byte));
                prop_assert!(passed == bytes || (passed == b"refused\n" && !is_plain), "{shell}: {passed:?}");
            }
        }

        #[test]
        fn real_shells_read_back_any_arguments(arguments in prop::collection::vec(r"[\x01-\x7fé€]{0,10}|[a-c=~,{}]{0,5}", 1..6)) {
            let line = format!(r"printf '%s\0' {}", quote::line(&arguments));
            for shell in ["sh", "bash"] {
                prop_assert_eq!(printed(shell, &line), (arguments.join("\0") + "\0").into_bytes());
            }
        }
    }
}
