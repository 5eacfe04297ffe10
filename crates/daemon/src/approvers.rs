//! Enrols and lists approvers.

use runward_core::{Answer, Caller, Error, ErrorCode, Page, Plan, Policy, Result};
use runward_policy::{Approver, TierPolicy};
use serde::{Deserialize, Serialize};

use crate::host::Host;
use crate::{Changed, check_name};

/// Asks to enrol an approver.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AddApprover {
    /// Their name.
    pub name: String,
    /// Their public key. Without it, this is a dry run.
    pub key: Option<String>,
}

/// Checks that a signature would count if `public_key` were an approver's.
pub fn check_signature(public_key: &str, statement: &str, signature: &str) -> Result<()> {
    let policy = TierPolicy { approvers: vec![Approver::new("new", public_key)?], ..TierPolicy::default() };
    let fix = "Make a key that needs a touch, with `ssh-keygen -t ed25519-sk`.";
    policy.verify(statement, signature).map(drop).map_err(|error| Error { fix: fix.into(), ..error })
}

impl Host {
    pub async fn add_approver(
        &self,
        _caller: &Caller,
        AddApprover { name, key }: AddApprover,
    ) -> Result<Answer<Changed>> {
        check_name("approver", &name)?;
        if self.config.written()?.policy.approvers.iter().any(|approver| approver.name() == name) {
            let fix = format!(
                "Choose another name, or remove [approvers.{name}] from {}.",
                self.paths.config.display()
            );
            return Err(Error::new(ErrorCode::Conflict, format!("there is an approver {name} already"), fix));
        }
        let Some(key) = key else {
            return Ok(Answer::Plan(Plan::ungoverned(format!("Would enrol {name}."))));
        };
        self.insert("approvers", &name, &[("key", &key)])?;
        Ok(Answer::Done(Changed {
            summary: format!("Enrolled {name}. Approve what waits with `runward approve`."),
        }))
    }

    pub async fn approvers(&self, _caller: &Caller, (): ()) -> Result<Page<String>> {
        let items =
            self.config.current()?.policy.approvers.iter().map(|approver| approver.name().into()).collect();
        Ok(Page { items, next_cursor: None })
    }
}
