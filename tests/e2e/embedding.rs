//! The examples work as their comments say.

use runward_tests::{Lab, Outcome, built, stdout_of};

#[test]
fn with_an_executor_of_its_own() {
    let lab = Lab::default();
    let printed = stdout_of(&mut lab.program(built("examples/own_executor")));
    assert_eq!(
        printed,
        "hello there: succeeded \"HELLO THERE\\n\"\nrm -rf everything: awaiting_approval \"\"\n"
    );
    assert_eq!(lab.daemon(), None);
}

#[test]
fn with_the_ssh_executor() {
    let lab = Lab::default();
    let mut example = lab.program(built("examples/ssh"));
    let outcome = Outcome::from(example.args(["node", "seq 3", "ssh_config"]).output().unwrap());
    assert!(outcome.stdout == "1\n2\n3\n" && outcome.stderr.starts_with("Succeeded"), "{outcome}");
    assert_eq!(lab.daemon(), None);
}

#[test]
fn the_demo_passes_its_own_checks_and_leaves_the_user_s_home_alone() {
    let lab = Lab::default();
    std::fs::create_dir(lab.path("user")).unwrap();
    let printed =
        stdout_of(lab.program(built("demo")).env_remove("RUNWARD_HOME").env("HOME", lab.path("user")));
    ["+final", "step 12/12"].iter().for_each(|part| crate::assert_has(&printed, part));
    assert_eq!(std::fs::read_dir(lab.path("user")).unwrap().count(), 0);
}
