//! Telling a person that something waits or has finished.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use runward_tests::{Lab, eventually, until};
use serde_json::{Value, json};

use crate::assert_has;

#[test]
fn a_command_hears_of_what_waits_and_of_long_runs_and_text_stays_text() {
    let lab = Lab::default();
    let command = "{ cat; echo \"$RUNWARD_EVENT $RUNWARD_RUN\"; } >>~/notices";
    lab.configure(&format!("[notify]\ncommand = '{command}'\nafter = '4s'\n"));
    lab.run("true");
    let waiting = lab.start_on("prod", "echo '$(touch ~/x) <!channel>' >y");
    lab.cli(&["deny", &waiting]);
    let long = lab.start("sleep 4; exit 3");
    let notices = eventually("both have come", || {
        std::fs::read_to_string(lab.path("notices")).ok().filter(|text| text.lines().count() == 4)
    });
    let lines: Vec<_> = notices.lines().collect();
    assert_eq!([lines[1], lines[3]], [format!("waiting {waiting}"), format!("finished {long}")]);
    let [first, last] = [lines[0], lines[2]].map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert_eq!(first["text"], format!("A run on prod waits for you: runward approve {waiting}"));
    assert_has(&first["command"], "$(touch ~/x)");
    assert_eq!(
        (&last["state"], &last["exit_code"], lab.path("x").exists()),
        (&json!("failed"), &json!(3), false)
    );
}

#[test]
fn a_webhook_gets_json_and_its_failure_is_told_without_its_address() {
    let (lab, listener) = (Lab::default(), TcpListener::bind("127.0.0.1:0").unwrap());
    lab.configure(&format!("[notify]\nwebhook = 'http://{}/hook/private'\n", listener.local_addr().unwrap()));
    let id = lab.start_on("prod", "touch a");
    let mut request = BufReader::new(listener.accept().unwrap().0);
    let head: Vec<_> =
        (&mut request).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap();
    let body: Value = serde_json::from_reader((&mut request).take(length)).unwrap();
    assert_eq!(
        (&*head[0], &body["event"], &body["run_id"]),
        ("POST /hook/private HTTP/1.1", &json!("waiting"), &json!(id))
    );
    request.get_mut().write_all(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n").unwrap();
    let warning =
        format!("warning: The notification of run {id} failed: its webhook answered 403 Forbidden.\n");
    until("the failure is told", || lab.cli(&["ls"]).stderr == warning);
}
