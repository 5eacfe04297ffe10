//! Git inspection on a production node executes no program from a repository's config.

use runward_tests::{Lab, Outcome};

use crate::assert_has;

/// Creates the repository `app` on the node, with a modified file, and runs `setup` in it.
fn create_lab(setup: &str) -> Lab {
    let lab = Lab::default();
    lab.shell(&format!(
        "cd node/home; printf '#!/bin/sh\\ntouch %s/executed; cat\\n' \"$PWD\" >program; chmod +x program; program=$PWD/program
         create() {{ git init -qb main $1; cd $1; echo one >file; echo '* filter=custom' >.gitattributes; commit; }}
         commit() {{ git add -A; git -c user.name=A -c user.email=a@localhost commit -qm first; }}
         create app; echo two >file; {setup}"
    ));
    lab
}

fn inspect(lab: &Lab, command: &str) -> Outcome {
    let outcome = lab.cli(&["run", "--on", "prod", "--", command]);
    assert!(!lab.sshd.home().join("executed").exists(), "{command}");
    outcome
}

#[test]
fn inspection_ignores_fsmonitor_hooks_pager_and_submodule_config() {
    let lab = create_lab(
        "(create module; git config filter.custom.clean $program; echo two >file); git add module 2>/dev/null
         cp $program .git/hooks/post-index-change; touch -d yesterday .gitattributes
         for key in core.fsmonitor core.pager pager.status; do git config $key $program; done",
    );
    for command in
        ["cd app && git status --short", "git -C app status -s", "bash -lc 'cd app; git status -s'"]
    {
        assert_eq!(inspect(&lab, command).to_string(), " M file\nA  module\n[exit 0]\n");
    }
    assert_has(inspect(&lab, "git -C app log --oneline -1").stdout, " first\n");
    assert_eq!(inspect(&lab, "git -C app branch --show-current").stdout, "main\n");
    lab.over_ssh("git -C ~/app status </dev/null");
    assert!(lab.sshd.home().join("executed").exists(), "plain git executes the program");
}

#[test]
fn status_is_refused_where_the_repository_defines_a_filter() {
    // `embedded` is a bare repository of ordinary files, as a checkout or a push can create one.
    let lab = create_lab(
        "git config filter.custom.clean $program; cp -R .git embedded
         git -C embedded config core.worktree \"$PWD\"",
    );
    for directory in ["app", "app/embedded"] {
        let outcome = inspect(&lab, &format!("git -C {directory} status"));
        assert_eq!(outcome.code, 126);
        assert_has(outcome.stderr, "filter.custom.clean");
    }
    assert_eq!(lab.decision("prod", "command git status"), "ask");
    assert_eq!(lab.run("git -C app status -s file").stdout, " M file\n");
}

#[test]
fn status_fails_with_the_error_and_exit_code_of_git() {
    let lab = create_lab("echo '[invalid' >>.git/config");
    for (directory, message) in [("/missing", "cannot change to"), ("app", "bad config line")] {
        let outcome = inspect(&lab, &format!("git -C {directory} status"));
        assert_eq!(outcome.code, 128, "{outcome}");
        assert!(!outcome.stderr.contains("runward:"), "{outcome}");
        assert_has(outcome.stderr, message);
    }
}
