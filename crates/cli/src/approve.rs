//! `approve` and `deny`, and approval on the spot.

use jiff::Timestamp;
use runward_core::{
    Answer, DenyRequest, ErrorCode, ListRequest, Page, Pending, Plan, ReadRequest, Result, RunBrief, State,
    limits, text,
};
use runward_daemon::{Client, Signer};

use crate::arguments::approval::Approve;
use crate::consent::Consent;
use crate::output::{complain, print, review, talk, unstyled};
use crate::{Context, exit, grant, inspect};

pub async fn approve(context @ Context { client, output }: &Context, arguments: Approve) -> Result<u8> {
    let Approve { runs, patterns, extent, signing } = arguments;
    let ids = if runs.is_empty() { waiting(client, !output.json).await? } else { runs.clone() };
    let (mut answers, mut consent, mut terms, mut code) = (Vec::new(), None, None, 0);
    let mut start_failure_code = None;
    for id in ids {
        let mut pending = match client.pending(id).await {
            // It was withdrawn, or has changed, while the person was reading another.
            Err(error) if error.code == ErrorCode::Conflict && runs.len() != 1 => {
                complain("skipped", &error);
                continue;
            }
            pending => pending?,
        };
        if !patterns.is_empty() && terms.is_none() {
            let request = grant::request(pending.action.target.name.clone(), patterns.clone(), &extent);
            terms = Some(client.draft_grant(request).await?);
        }
        if signing.dry_run {
            let also =
                terms.as_ref().map(|terms| format!("\n{}", grant::plan(terms).summary)).unwrap_or_default();
            // Anyone can ask for a dry run, and values are for the person who signs.
            pending.action.env.values_mut().for_each(|value| *value = "...".into());
            let summary = format!(
                "Would ask you to approve this:\n{}{also}",
                unstyled(&review(pending.fields(Timestamp::now())))
            );
            answers.push(Answer::Plan(Plan::new(pending.verdict, summary)));
        } else {
            let consent = match &mut consent {
                Some(consent) => consent,
                None => consent.insert(Consent::of(client, signing.approver.as_deref()).await?),
            };
            let Some(signer) = consent.ask(&review(pending.fields(Timestamp::now())), "approve").await?
            else {
                talk(format_args!("Left waiting. `runward deny {} -m MESSAGE` refuses it.", pending.run_id));
                code = exit::AWAITING_APPROVAL;
                continue;
            };
            match sign(client, signer, &pending).await {
                Err(error) if error.code == ErrorCode::Conflict && runs.len() != 1 => {
                    complain("skipped", &error);
                    code = exit::AWAITING_APPROVAL;
                    continue;
                }
                approved => {
                    let run = approved?;
                    code = if run.state == State::Denied { exit::DENIED } else { code };
                    start_failure_code = start_failure_code.max(find_start_failure_code(&run));
                    answers.push(Answer::Done(run));
                }
            }
        }
        if let Some(answer) = answers.last().filter(|_| !output.json || runs.len() == 1) {
            output.answer(answer, |run| {
                print(format_args!("Approved {}. {}", run.run_id, text::visible(&run.summary)))
            });
        }
    }
    if let Some((terms, consent)) = terms.zip(consent.as_mut()).filter(|_| code == 0) {
        grant::give(context, consent, terms).await?;
    }
    if runs.len() != 1 {
        output.show(&Page { items: answers, next_cursor: None }, |_| ());
    }
    Ok(start_failure_code.unwrap_or(code))
}

/// Returns the exit code for a run that has ended without executing its command. A command's own exit code is
/// reported by `wait`, so that the result of `approve` does not depend on how quickly the command ends.
fn find_start_failure_code(run: &RunBrief) -> Option<u8> {
    let has_failed_to_start =
        run.state.is_final() && run.state != State::Succeeded && run.exit_code.is_none();
    has_failed_to_start.then(|| exit::of(run))
}

/// The runs that wait, oldest first.
async fn waiting(client: &Client, must_list: bool) -> Result<Vec<String>> {
    let request = ListRequest {
        state: vec![State::AwaitingApproval],
        limit: Some(limits::PAGE_ITEMS),
        ..ListRequest::default()
    };
    let runs = client.list(request).await?.items;
    match runs.len() {
        0 => talk("Nothing waits for approval."),
        2.. if must_list => print(inspect::runs(runs.iter().rev())),
        _ => {}
    }
    Ok(runs.iter().rev().map(|run| run.run_id.to_string()).collect())
}

async fn sign(client: &Client, signer: &Signer, pending: &Pending) -> Result<RunBrief> {
    client.approve(signer.approve(pending)?).await
}

/// Lets the person who has just asked for a run approve it, unless someone settles it elsewhere first.
pub async fn offer(client: &Client, id: &str) {
    let Ok(mut consent) = Consent::of(client, None).await else { return };
    let Ok(pending) = client.pending(id.into()).await else { return };
    let settled = async {
        let request = ReadRequest {
            run_id: id.into(),
            wait_seconds: Some(limits::WAIT_SECONDS),
            ..ReadRequest::default()
        };
        while client.read(request.clone()).await.is_ok_and(|read| read.brief.state == State::AwaitingApproval)
        {
        }
    };
    let shown = review(pending.fields(Timestamp::now()));
    let approved = tokio::select! {
        answer = consent.ask(&shown, "approve") => match answer {
            Ok(Some(signer)) => sign(client, signer, &pending).await.map(drop),
            other => other.map(drop),
        },
        () = settled => return talk("\nIt was settled elsewhere."),
    };
    approved.unwrap_or_else(|error| complain("error", &error));
}

pub async fn deny(
    Context { client, output }: &Context,
    run_id: String,
    message: Option<String>,
    dry_run: bool,
) -> Result<u8> {
    output.answer(&client.deny(DenyRequest { run_id, message, dry_run }).await?, |run| print(&run.summary));
    Ok(0)
}
