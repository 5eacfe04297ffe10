//! Makes and revokes tokens, and tells who holds one.

use std::path::Path;
use std::time::Duration;

use runward_core::{
    Access, Answer, Caller, Clock, Error, ErrorCode, Event, Interface, Page, Plan, Result, limits, text,
};
use runward_store::{SystemClock, Token};
use serde::{Deserialize, Serialize};

use crate::host::Host;
use crate::roots::is_open;
use crate::{Changed, check_name};

const ROOTS: usize = 100;

/// Asks for a token.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AddToken {
    /// Its name. It gets the runs of earlier tokens of that name.
    pub name: String,
    /// How long it lasts.
    pub seconds: u64,
    /// What it may do with the work of others. Default: as the token that it replaces, else nothing.
    pub others: Option<Access>,
    /// The directories that it may use, absolute and without links. Default: likewise.
    pub roots: Vec<String>,
    /// Take the place of a token of that name that still holds.
    pub replace: bool,
    /// Only say what would happen.
    pub dry_run: bool,
}

/// A new token.
#[derive(Clone, Serialize, Deserialize)]
pub struct TokenAdded {
    /// Its secret, which is given only this once.
    pub token: String,
    /// What it allows.
    #[serde(flatten)]
    pub terms: Token,
    /// The same in words.
    pub summary: String,
}

/// Asks to revoke a token.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RevokeToken {
    /// Its name.
    pub name: String,
    /// Only say what would happen.
    pub dry_run: bool,
}

/// 240 random bits, behind a prefix that scanners for leaked secrets can look for.
pub fn new_secret() -> Result<String> {
    Ok(format!("rw_{}", runward_core::random_text(48)?))
}

fn describe(Token { others, roots, expires_at, .. }: &Token) -> String {
    let roots = if roots.is_empty() { "none".into() } else { roots.join(", ") };
    format!("until {expires_at:.0}; access to others' work: {}; roots: {roots}", others.name())
}

impl Host {
    pub async fn add_token(&self, caller: &Caller, request: AddToken) -> Result<Answer<TokenAdded>> {
        let AddToken { name, seconds, others, roots, replace, dry_run } = request;
        // Rules match callers in any letter case, so two names must differ by more than that.
        let (name, now) = (name.trim().to_lowercase(), SystemClock.now());
        check_name("token", &name)?;
        if !(1..=limits::TIMEOUT_SECONDS).contains(&seconds) {
            return Err(Error::invalid(
                "the token's lifetime is out of range",
                "Keep it from a second to a year.",
            ));
        }
        if roots.len() > ROOTS {
            return Err(Error::invalid(format!("a token has up to {ROOTS} roots"), "Make several."));
        }
        let (mut same, mut rest): (Vec<_>, Vec<_>) =
            self.store.tokens()?.into_iter().partition(|token| token.name == name);
        rest.retain(|token| now < token.expires_at);
        let old = same.pop().filter(|token| replace || now < token.expires_at);
        let others = others.or(old.as_ref().map(|old| old.others)).unwrap_or_default();
        let roots = old.as_ref().filter(|_| roots.is_empty()).map_or(roots, |old| old.roots.clone());
        let all: Vec<_> = rest.iter().flat_map(|token| &token.roots).chain(&roots).map(Path::new).collect();
        roots.iter().try_for_each(|root| self.check_root(root.as_ref(), &all))?;
        if !replace && old.is_some() {
            let fix = "Choose another name, or add --replace to end that one and pass its runs on.";
            return Err(Error::new(ErrorCode::Conflict, format!("there is a token {name} already"), fix));
        }
        let expires_at = now.checked_add(Duration::from_secs(seconds)).unwrap_or(now);
        let terms = Token { name: name.clone(), others, roots, created_at: now, expires_at };
        if dry_run {
            return Ok(Answer::Plan(Plan::ungoverned(format!(
                "Would make the token {name}, {}.",
                describe(&terms)
            ))));
        }
        let (token, summary) =
            (new_secret()?, format!("Made the token {name}, {}. It is not shown again.", describe(&terms)));
        self.store.save_token(
            &terms,
            &token,
            Event::TokenMade { name, terms: describe(&terms), caller: caller.label() },
        )?;
        Ok(Answer::Done(TokenAdded { token, terms, summary }))
    }

    pub async fn tokens(&self, _caller: &Caller, (): ()) -> Result<Page<Token>> {
        Ok(Page { items: self.store.tokens()?, next_cursor: None })
    }

    pub async fn revoke_token(
        &self,
        caller: &Caller,
        RevokeToken { name, dry_run }: RevokeToken,
    ) -> Result<Answer<Changed>> {
        let name = name.trim().to_lowercase();
        if !self.store.tokens()?.iter().any(|token| token.name == name) {
            let message = format!("there is no token named {:?}", text::clip(&name, 20));
            return Err(Error::new(ErrorCode::NotFound, message, "`runward token ls` has their names."));
        }
        if dry_run {
            return Ok(Answer::Plan(Plan::ungoverned(format!("Would revoke the token {name}."))));
        }
        let summary = format!("Revoked the token {name}. Its runs go on, also those that wait.");
        self.store.remove_token(&name, Event::TokenRevoked { name: name.clone(), caller: caller.label() })?;
        Ok(Answer::Done(Changed { summary }))
    }

    /// The holder of `secret`. Of what they claim, only a directory inside their roots counts.
    pub fn identify(&self, secret: &str, claimed: Caller) -> Result<Caller> {
        let refuse = |message| {
            Error::new(
                ErrorCode::Unauthorized,
                message,
                "The server's operator makes a new one with `runward token add NAME`.",
            )
        };
        let Token { name, others, roots, expires_at, .. } = self
            .store
            .token(secret.trim())?
            .ok_or_else(|| refuse("the token is unknown, or was revoked".into()))?;
        if expires_at <= SystemClock.now() {
            return Err(refuse(format!("the token {name} expired at {expires_at:.0}")));
        }
        let first = roots.first().filter(|_| claimed.interface == Interface::Mcp).cloned();
        let caller = Caller {
            name,
            others: Some(others),
            has_open_roots: roots
                .iter()
                .any(|root| is_open(root.as_ref()) || is_open(&Path::new(root).join(".git"))),
            roots: Some(roots),
            ..claimed
        };
        let real = caller
            .directory
            .clone()
            .or(first)
            .and_then(|directory| Path::new(&directory).canonicalize().ok());
        let directory = real
            .and_then(|real| real.into_os_string().into_string().ok())
            .filter(|real| caller.root_of(real).is_some());
        Ok(Caller { directory, ..caller })
    }

    pub async fn identity(&self, caller: &Caller, (): ()) -> Result<Identity> {
        Ok(Identity {
            caller: caller.label(),
            others: caller.others.unwrap_or(Access::Manage),
            dashboard: self
                .dashboard
                .get()
                .filter(|_| caller.others.is_none())
                .map(|dashboard| dashboard.home.clone()),
        })
    }
}

/// Who the daemon takes a client for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    /// Their label.
    pub caller: String,
    /// What they may do with the work of others.
    pub others: Access,
    /// Where the account's owner logs in to the daemon's dashboard.
    pub dashboard: Option<String>,
}
