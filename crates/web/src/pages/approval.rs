//! What waits, exactly as `runward approve` shows it, and the forms that sign.

use jiff::Timestamp;
use maud::{Html, html};
use runward_core::{Access, Kind, Result, TargetView};

use super::parts::{link, prose};
use crate::door::Visitor;

/// It is fetched once: what a person is reading must not change under their eyes.
pub(super) async fn region(visitor: &Visitor, id: &str) -> Result<Html> {
    let pending = visitor.client.pending(id.into()).await?;
    let (approvers, action, id) = (visitor.client.signers().await?, &pending.action, &pending.run_id);
    let manages = visitor.identity.others == Access::Manage;
    Ok(html! {
        div { article.card.approval aria-label={ "Run " (id) } {
            h3 { (pending.caller) " asks: " (action.kind.name()) " on " (action.target.name) (link(id)) }
            dl.facts { @for field in pending.fields(Timestamp::now()) { dt { (field.label) } dd.key[field.is_key].command[field.label == "command"] { (field.text) } } }
            div.decide {
                @if approvers.is_empty() {
                    p.muted { (prose(&format!(
                        "Approving takes a key, and there is none for you on this machine. Run `runward approve {id}` or `runward ui` where yours is, or enrol with `runward approver add NAME`."
                    ))) }
                } @else {
                    form method="post" action="/act/approve" {
                        input type="hidden" name="id" value=(id);
                        input type="hidden" name="digest" value=(action.digest());
                        (signature(&approvers, "Approve"))
                        @if manages && action.kind == Kind::Command { details { summary { "Also grant such commands on " (action.target.name) } (terms(false)) } }
                        p.error role="alert" {}
                    }
                }
                @if pending.is_manageable {
                    form method="post" action="/act/deny" {
                        input type="hidden" name="id" value=(id);
                        div.line { label { "A word to the caller" input name="message" placeholder="Optional" autocomplete="off"; } button.danger { "Deny" } }
                        p.error role="alert" {}
                    }
                }
            }
        } }
    })
}

pub(super) fn new_grant(nodes: &[&TargetView], approvers: &[String]) -> Html {
    html! {
        details.pad #new-grant {
            summary { "Approve commands in advance" }
            form method="post" action="/act/grant" {
                label { "Node" select name="target" { @for node in nodes { option value=(node.target) { (node.target) ", " (node.user.as_deref().unwrap_or("?")) "@" (node.host.as_deref().unwrap_or("?")) } } } }
                (terms(true))
                (signature(approvers, "Grant"))
                p.error role="alert" {}
            }
        }
    }
}

fn terms(is_required: bool) -> Html {
    html! {
        label { "Commands, one pattern on each line" textarea name="patterns" rows="2" spellcheck="false" placeholder="systemctl restart app*" required[is_required] {} }
        div.line {
            label { "For" input name="lasts" value="1h" autocomplete="off"; }
            label { "Runs" input name="count" type="number" min="1" placeholder="Any number"; }
        }
        p.muted { "A grant holds for any caller, directory and input. * is any text, further arguments too." }
    }
}

/// Marked as a code that serves once, so that no browser offers to keep the passphrase where an agent could use it.
fn signature(approvers: &[String], verb: &str) -> Html {
    html! {
        div.line {
            @if approvers.len() > 1 { label { "As" select name="approver" { @for name in approvers { option { (name) } } } } }
            label {
                "Passphrase" @if let [only] = approvers { " of " (only) }
                input name="passphrase" type="password" autocomplete="one-time-code" title="Leave it empty for a hardware key";
            }
            button.primary { (verb) }
        }
    }
}
