//! A command on a node runs in the account's login environment, or does not run.

use std::fs;
use std::time::Duration;

use runward_tests::{Lab, cannot_run, source};
use serde_json::{Value, json};

use crate::{assert_has, counts, text};

/// As `conda init` leaves it: below the return, as a function.
const BASHRC: &str = r#"case $- in *i*) ;; *) return ;; esac
echo Welcome; echo read >>~/logins; sleep 600 &
export ODD="it's a \\ & \$b
"
__conda_activate() { export PATH=~/envs/$1:$PATH; }
conda() { __conda_activate "$2"; }
"#;

#[test]
fn commands_get_a_login_s_environment_which_is_read_once() {
    let lab = Lab::default();
    lab.append("node/home/.bashrc", BASHRC);
    lab.append("node/home/.bash_profile", ". ~/.bashrc");
    lab.shell("mkdir -p node/home/envs/train; printf '#!/bin/sh\necho trained' >node/home/envs/train/tool; chmod +x node/home/envs/train/tool");
    assert_has(lab.run("tool"), "a program was not found");
    let outcome =
        lab.run("printf %s \"$ODD\"; conda activate train && tool; bash -c 'conda activate train; tool'");
    assert_eq!(outcome.to_string(), "it's a \\ & $b\ntrained\ntrained\n[exit 0]\n");
    assert_eq!(lab.cli(&["run", "--on", "dev", "--env", "ODD=own", "--", "echo $ODD"]).stdout, "own\n");
    assert_eq!(lab.on_node("logins"), "read\n");

    lab.reconfigure("tier = 'dev'", "tier = 'dev'\nsetup = 'conda activate train'");
    assert_eq!(lab.run("tool").stdout, "trained\n");
    lab.reconfigure("conda activate train", "mamba activate train");
    assert_has(lab.run("true"), "mamba: command not found");
}

#[test]
fn a_broken_setup_holds_back_only_new_commands_and_only_until_it_is_mended() {
    let lab = Lab::default();
    lab.append("node/home/activate", "export READY=yes");
    lab.reconfigure("tier = 'dev'", "tier = 'dev'\nsetup = '. ~/activate'");
    let job = lab.start("sleep 600");
    lab.over_ssh("mv ~/activate ~/moved");
    lab.kill_daemon();
    assert_has(lab.run("touch ran"), "the node's setup does not work");
    assert_has(lab.cli(&["doctor", "dev"]), "activate: No such file");
    assert_eq!(lab.json(&["stop", &job])["state"], "stopped");
    lab.over_ssh("mv ~/moved ~/activate");
    assert_eq!(lab.run("echo $READY; ls ~").stdout, "yes\nactivate\n");
}

#[test]
fn real_environment_modules_load_in_the_setup_and_in_a_command() {
    let program = source(".tools/modules/usr/lib/modulecmd.tcl");
    if !program.exists() {
        return cannot_run("scripts/setup has not unpacked Environment Modules");
    }
    let lab = Lab::default();
    lab.append(
        "node/home/.bash_profile",
        &format!("eval \"$(tclsh {} bash autoinit)\"; module use ~/modules", program.display()),
    );
    lab.shell("mkdir node/home/modules; cd node/home/modules; for name in cuda mpi; do printf '#%%Module\nappend-path LOADED %s\n' $name >$name; done");
    lab.reconfigure("tier = 'dev'", "tier = 'dev'\nsetup = 'module load cuda'");
    assert_eq!(
        lab.run("module load mpi; echo $LOADED; module unload cuda; echo $LOADED").stdout,
        "cuda:mpi\nmpi\n"
    );
}

fn write_node_file(lab: &Lab, name: &str, content: &str) {
    let path = lab.sshd.home().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

fn configure_node(lab: &Lab, settings: &str) {
    lab.reconfigure("tier = 'dev'", &format!("tier = 'dev'\n{settings}"));
}

/// Makes the login wait until the node's home has the file `go`.
const BLOCKING_PROFILE: &str =
    "touch ~/entered; until [ -e ~/go ]; do sleep 0.05; done; export ENVIRONMENT=login";

#[test]
fn command_waits_for_slow_login_while_other_requests_proceed() {
    let lab = Lab::default();
    let running_id = lab.start("sleep 600");
    write_node_file(&lab, ".profile", BLOCKING_PROFILE);
    let waiting_command = lab.spawn(&["run", "--on", "dev", "--", "echo $ENVIRONMENT"]);
    runward_tests::until("the login has begun", || lab.sshd.home().join("entered").exists());
    assert_eq!(lab.json(&["stop", &running_id])["gone"], true);
    lab.signal("go");
    assert_eq!(waiting_command.wait_with_output().unwrap().stdout, b"login\n");
}

#[test]
fn stop_withdraws_command_that_waits_for_login() {
    let lab = Lab::default();
    write_node_file(&lab, ".profile", BLOCKING_PROFILE);
    let mut waiting_command = lab.spawn(&["run", "--on", "dev", "--name", "waiting", "--", "touch ran"]);
    runward_tests::until("the login has begun", || lab.sshd.home().join("entered").exists());
    let stopped = lab.json(&["stop", "waiting"]);
    assert_eq!(json!([stopped["state"], stopped["gone"]]), json!(["stopped", true]));
    waiting_command.wait().unwrap();
    lab.signal("go");
    assert_eq!(lab.run("ls ~").stdout, "entered\ngo\n");
}

#[test]
fn login_timeout_fails_command_and_next_command_retries() {
    let lab = Lab::with_gpus(1);
    configure_node(&lab, "login_timeout = '1s'");
    lab.append(
        "node/home/.bash_profile",
        "[ -e ~/go ] || { trap '' TERM; sleep 601; }; export ENVIRONMENT=login",
    );
    let run = lab.json(&["run", "--on", "dev", "--", "touch ran"]);
    assert_eq!((text(&run["state"]), &run["exit_code"]), ("failed", &Value::Null));
    assert_has(&run["summary"], "login_timeout");
    assert!(!lab.sshd.home().join("ran").exists());
    assert_has(lab.cli(&["run", "--on", "dev", "--gpus", "1", "--", "true"]), "login_timeout");
    let is_login_process =
        |pid: &u32| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line == b"sleep\x00601\0");
    assert!(!lab.sshd.processes().iter().any(is_login_process));

    lab.signal("go");
    assert_eq!(lab.run("echo $ENVIRONMENT").stdout, "login\n");
}

#[test]
fn startup_file_that_leaves_the_shell_gives_its_environment_so_far() {
    let lab = Lab::default();
    configure_node(&lab, "setup = 'activate train'");
    write_node_file(&lab, ".profile", ". ~/.bashrc");
    write_node_file(&lab, ".bash_logout", "touch ~/logged-out");
    let endings = [
        "tmux attach || tmux new-session; exit",
        "exit 3",
        "logout",
        "exec tmux new-session",
        "exec sh -l",
        "[ -z \"$TMUX\" ] && TERM=$(echo xterm 256) exec tmux",
        "command exec sh",
        "builtin exit",
        "trap 'true' EXIT DEBUG; leave() { exec sh; }; leave",
        "set -e; false",
        "exec 3>&1; alias d='docker exec x'; (exec true); (exit 1); echo >&3 && return",
    ];
    for (index, ending) in endings.iter().enumerate() {
        let bashrc = format!(
            "case $- in *i*) ;; *) return ;; esac\nexport BEFORE={index}\nactivate() {{ export ACTIVE=$1; }}\n{ending}\nexport AFTER=wrong\n"
        );
        write_node_file(&lab, ".bashrc", &bashrc);
        let output = lab.run("echo $BEFORE $ACTIVE $AFTER");
        assert_eq!(output.stdout, format!("{index} train\n"), "{ending}: {output}");
    }
    assert!(!lab.sshd.home().join("logged-out").exists());
}

#[test]
fn edited_startup_file_applies_to_next_command() {
    let lab = Lab::default();
    configure_node(&lab, "setup = '. ./activate'");
    write_node_file(&lab, "activate", "");
    let sourced_file = "my 'own' settings/paths";
    write_node_file(&lab, sourced_file, "export VALUE=0");
    let source_line = format!(". ~/\"{sourced_file}\"");
    for (name, content, expected) in [
        (".profile", "export VALUE=1", "1\n"),
        (".profile", "export VALUE=2", "2\n"),
        (".bash_profile", source_line.as_str(), "0\n"),
        (sourced_file, "export VALUE=3", "3\n"),
        (sourced_file, "", "\n"),
        ("activate", "export VALUE=4", "4\n"),
    ] {
        // The second command prepares a spare with the old environment.
        (0..2).for_each(|_| drop(lab.run("true")));
        write_node_file(&lab, name, content);
        assert_eq!(lab.run("echo $VALUE").stdout, expected, "{name}");
    }
}

#[test]
fn startup_files_of_other_shells_are_part_of_the_login() {
    for (shell, name, content) in [
        ("zsh", ".zshrc", "[[ -o interactive ]] && export OWN=yes"),
        ("zsh", ".zshrc", "export OWN=yes; exec tmux new-session"),
        ("zsh", ".zshrc", "export OWN=yes; [[ -o interactive ]] && exit"),
        ("zsh", ".zshrc", "exec 3>&1; echo >&3 && export OWN=yes; [ -z \"$TMUX\" ] && exec tmux"),
        ("fish", ".config/fish/config.fish", "status is-interactive; and set -x OWN yes"),
        ("tcsh", ".tcshrc", "if ($?prompt) setenv OWN yes\n"),
        ("tcsh", ".login", "setenv OWN yes\n"),
        ("tcsh", ".cshrc", "setenv OWN yes\nexec bash\n"),
    ] {
        let lab = Lab::with(&format!("ForceCommand SHELL=$(command -v {shell}) exec sh"), Duration::ZERO);
        write_node_file(&lab, ".profile", "export FROM_BASH=yes OWN=no");
        write_node_file(&lab, name, content);
        let output = lab.run("echo $FROM_BASH $OWN");
        assert_eq!(output.stdout, "yes yes\n", "{content}: {output}");
        write_node_file(&lab, name, "");
        assert_eq!(lab.run("echo $OWN").stdout, "no\n", "{content}");
    }
}

#[test]
fn shell_that_startup_file_starts_is_part_of_the_login() {
    let lab = Lab::default();
    write_node_file(&lab, ".profile", "exec zsh -l");
    write_node_file(&lab, ".zshrc", "export OWN=yes");
    assert_eq!(lab.run("echo $OWN").stdout, "yes\n");
}

#[test]
fn removed_variable_is_unset_for_next_command() {
    // As sshd's bash does, the connection's shell reads .bashrc before it starts sh.
    let lab = Lab::with("ForceCommand . ~/.bashrc; exec sh", Duration::ZERO);
    configure_node(&lab, "setup = 'unset THIRD'");
    write_node_file(&lab, ".bashrc", "export FIRST=1 SECOND=2 THIRD=3");
    write_node_file(&lab, ".profile", ". ~/.bashrc; unset SECOND");
    let print_variables = "echo ${FIRST-none} ${SECOND-none} ${THIRD-none}";
    assert_eq!(lab.run(print_variables).stdout, "1 none none\n");
    let running_id = lab.start(&format!("{}; echo $FIRST", crate::await_file("go")));
    write_node_file(&lab, ".bashrc", "");
    lab.cli(&["doctor", "dev"]);
    assert_eq!(lab.run(print_variables).stdout, "none none none\n");
    lab.signal("go");
    assert_eq!(lab.cli(&["wait", &running_id]).stdout, "1\n");

    // If no new connection can be made, the present one reads the login again.
    fs::write(lab.path("node/authorized_keys"), "").unwrap();
    write_node_file(&lab, ".bashrc", "export FIRST=again");
    assert_eq!(lab.run("echo $FIRST").stdout, "again\n");
}

#[test]
fn command_gets_umask_and_limits_of_login_and_setup() {
    crate::ahead::with_each_shell(|lab| {
        configure_node(lab, "setup = 'ulimit -S -n 777'");
        lab.append("node/home/.bash_profile", "umask 027; ulimit -S -s 4000\n");
        // The second command runs on a spare.
        for _ in 0..2 {
            assert_eq!(lab.run("umask; ulimit -S -n; ulimit -S -s").stdout, "0027\n777\n4000\n");
        }
    });
}

#[test]
fn doctor_reports_syntax_error_in_startup_file() {
    let lab = Lab::default();
    write_node_file(&lab, ".profile", "export VALUE=\"unterminated\n");
    assert_has(lab.cli(&["doctor", "dev"]), ".profile: line 1: unexpected EOF");
}

#[test]
fn stop_on_new_connection_reaches_slurm_with_login_environment() {
    let Some(cluster) = runward_tests::Cluster::start("", false) else { return };
    let lab = &cluster.lab;
    lab.sshd.install("scancel", "#!/bin/sh\ntouch ~/used; exec /usr/bin/scancel \"$@\"");
    lab.append("node/home/.bash_profile", "[ ! -e ~/slow ] || sleep 2.5");
    let run_id = lab.start_with("--on dev --cpus 1", "sleep 600");
    lab.await_field(&run_id, "state", "running");
    lab.cli(&["daemon", "stop"]);
    lab.signal("slow");
    assert_eq!(lab.json(&["stop", &run_id])["gone"], true);
    assert!(lab.sshd.home().join("used").exists());
}

#[test]
fn node_without_bash_gets_profile_and_setup() {
    let lab = Lab::with("ForceCommand PATH=$HOME/bin exec $HOME/bin/sh", Duration::ZERO);
    lab.shell("mkdir node/home/bin; busybox --install -s node/home/bin");
    configure_node(&lab, "setup = 'export ACTIVE=$VALUE'");
    for value in ["1", "22"] {
        write_node_file(&lab, ".profile", &format!("export VALUE={value}; exit"));
        assert_eq!(lab.run("echo $ACTIVE").stdout, format!("{value}\n"));
    }
}

/// The second makes the connection through OpenSSH's client.
const TRANSPORTS: [&str; 2] = ["", "Ciphers aes256-gcm@openssh.com"];

#[test]
fn startup_file_that_reads_stdin_does_not_consume_the_script() {
    for ssh_settings in TRANSPORTS {
        let lab = Lab::with(
            "ForceCommand bash -c 'read name; read -n 1 answer; read -p Sure? answer; exec sh'",
            Duration::ZERO,
        )
        .in_project();
        lab.configure_ssh(ssh_settings);
        write_node_file(&lab, ".profile", "read answer; export VALUE=login");
        assert_eq!(lab.run("echo $VALUE").to_string(), "login\n[exit 0]\n");
        lab.write(&[("file", "content")]);
        assert_eq!(counts(&lab.transfer("push", &[])), "1 files");
    }
}

#[test]
fn error_quotes_output_of_forced_command() {
    for ssh_settings in TRANSPORTS {
        for redirection in ["", ">&2"] {
            let lab = Lab::with(
                &format!("ForceCommand echo Log in as worker {redirection}; exit 142"),
                Duration::ZERO,
            );
            lab.configure_ssh(ssh_settings);
            let error = lab.json(&["run", "--on", "dev", "--", "true"])["error"].take();
            assert_has(&error["message"], "Log in as worker");
            assert_has(&error["fix"], "forced command");
        }
    }
}
