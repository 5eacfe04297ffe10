//! Parses the reply of `list_runs` in `node/listing.sh`.

use runward_core::ListedRun;

/// Stands for a newline in a directory or a command.
const LINE_SEPARATOR: char = '\x1e';
/// Separates the directory from the command.
const FIELD_SEPARATOR: char = '\x1f';

/// `None` for a directory whose name is no run id. `has_slurm` is whether the target is configured for Slurm.
pub(crate) fn parse_listed_run(line: &str, has_slurm: bool) -> Option<ListedRun> {
    let mut fields = line.splitn(4, ' ');
    let id = fields.next()?.parse().ok()?;
    let is_finished = match fields.next()? {
        "finished" => true,
        "unfinished" => false,
        _ => return None,
    };
    let is_followable = match fields.next()? {
        "local" => true,
        "batch" => has_slurm,
        "remote" => false,
        _ => return None,
    };
    let (directory, command) = fields.next()?.split_once(FIELD_SEPARATOR)?;
    let directory = directory.starts_with(['/', '~']).then(|| directory.replace(LINE_SEPARATOR, "\n"));
    let command = command.trim_end_matches(LINE_SEPARATOR).replace(LINE_SEPARATOR, "\n");
    Some(ListedRun { id, command, directory, is_finished, is_followable })
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    /// The runs that `list_runs` finds in `runs_directory`, with `shell` and its `awk`.
    fn list_runs(shell: &[&str], runs_directory: &std::path::Path) -> Vec<ListedRun> {
        let script = format!(
            "{}\nreply() {{ cat; }}\nset -f; _root=$1 _boot=boot _host=host; list_runs 1; wait",
            include_str!("node/listing.sh")
        );
        let output = Command::new(shell[0])
            .args(&shell[1..])
            .args(["-c", &script, "sh"])
            .arg(runs_directory)
            .env("HOME", "/usr")
            .output()
            .unwrap();
        let lines = String::from_utf8_lossy(&output.stdout).into_owned();
        let mut runs: Vec<_> = lines.split('\n').filter_map(|line| parse_listed_run(line, false)).collect();
        runs.sort_by_key(|run| run.id.clone());
        runs
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 16, ..Default::default() })]

        #[test]
        fn listing_reports_state_and_exact_command(command in r"[ -~é\n\t]{0,40}[a-z]") {
            let cases = [
                ("claim 1 boot host 1 2:3 100 \nwrapper 4:5\n", Some((false, true))),
                ("claim 1 boot host 1 2:3 100 \nexit 0 200\ndone \n", Some((true, true))),
                ("claim 1 earlier host 1 2:3 100 queued\n", Some((true, true))),
                ("claim 1 other other 1 2:3 100 \n", Some((false, false))),
                ("claim 1 earlier host 1 2:3 100 batch\n", Some((false, false))),
                ("absent\n", None),
                ("", None),
            ];
            let directory = tempfile::tempdir().unwrap();
            let mut expected = Vec::new();
            for (index, (record, flags)) in cases.into_iter().enumerate() {
                let id = format!("task{index:08}");
                let run_directory = directory.path().join(&id);
                fs::create_dir(&run_directory).unwrap();
                fs::write(run_directory.join("record"), record).unwrap();
                fs::write(run_directory.join("command"), format!("{command}\n")).unwrap();
                let (recorded, directory) = [
                    (None, None),
                    (Some("/usr\n"), Some("~")),
                    (Some("/usr/a b\nc\n"), Some("~/a b\nc")),
                    (Some("/usr2/a\n"), Some("/usr2/a")),
                    (Some(""), None),
                ][index % 5];
                if let Some(recorded) = recorded {
                    fs::write(run_directory.join("directory"), recorded).unwrap();
                }
                let directory = directory.map(String::from);
                expected.extend(flags.map(|(is_finished, is_followable)| {
                    ListedRun { id: id.parse().unwrap(), command: command.clone(), directory, is_finished, is_followable }
                }));
            }
            for shell in [&["sh"][..], &["bash"], &["busybox", "sh"]] {
                prop_assert_eq!(&list_runs(shell, directory.path()), &expected);
            }
        }
    }
}
