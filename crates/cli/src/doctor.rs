//! `doctor` and `recover`.

use runward_core::{RecoverRequest, Result, text};
use runward_daemon::{Finding, Severity};

use crate::Context;
use crate::arguments::Recover;
use crate::output::{BAD, BOLD, GOOD, WAITING, plain, print, table};

pub async fn doctor(Context { client, output }: &Context, targets: Vec<String>) -> Result<u8> {
    let findings = client.diagnose(targets).await?;
    output.show(&findings, |findings| {
        let row = |Finding { subject, check, status, message, .. }: &Finding| {
            let (status, style) = match status {
                Severity::Ok => ("ok", GOOD),
                Severity::Warning => ("warning", WAITING),
                Severity::Problem => ("problem", BAD),
            };
            vec![plain(subject), plain(check), (status.into(), style), plain(message)]
        };
        print(table(&[], findings.items.iter().map(row)));
        for Finding { subject, check, fix, .. } in &findings.items {
            if let Some(fix) = fix {
                print(format_args!("\n{BOLD}{subject}, {check}:{BOLD:#} {}", text::visible(fix)));
            }
        }
    });
    Ok(findings.items.iter().any(|finding| finding.status == Severity::Problem).into())
}

pub async fn recover(Context { client, output }: &Context, arguments: Recover) -> Result<u8> {
    let Recover { run_ids, targets, all, dry_run } = arguments;
    let answer = client.repair_and_recover(RecoverRequest { targets, run_ids, all, dry_run }).await?;
    output.answer(&answer, |recovered| print(text::visible(&recovered.summary)));
    Ok(answer.done().is_ok_and(|recovered| !recovered.failures.is_empty()).into())
}
