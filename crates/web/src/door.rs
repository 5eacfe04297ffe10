//! Who gets in. A secret always comes in the `Authorization` header: a cookie would also go to every other port of
//! the host, and so to preview apps, and a browser would add it to requests that another site has forged.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use maud::html;
use parking_lot::Mutex;
use runward_core::{Error, ErrorCode, Result, sha256};
use runward_daemon::{Client, Identity, new_secret};

const TICKET: Duration = Duration::from_secs(300);
const LOGIN: Duration = Duration::from_secs(7 * 24 * 3600);

pub(crate) enum Door {
    /// For the account's owner: the digests of their logins. These end with the process, so they are of no use to
    /// another account that takes its port later.
    Logins { host: String, known: Mutex<Vec<(String, Instant)>> },
    /// For the holders of tokens.
    Tokens,
}

/// Someone who has got in.
pub(crate) struct Visitor {
    pub client: Client,
    pub identity: Identity,
}

/// Logs one browser in to an account's own dashboard, within five minutes.
pub struct Ticket {
    /// The page, with the ticket in its fragment.
    pub link: String,
    /// A private file that leads there. Unlike the link it can be a program's argument, which every account can read.
    pub file: PathBuf,
}

fn ticket_file(state: &Path, code: &str) -> PathBuf {
    state.join("tickets").join(sha256(code.as_bytes())).with_extension("html")
}

fn is_fresh(file: &Path) -> bool {
    file.metadata()
        .and_then(|file| file.modified())
        .is_ok_and(|time| time.elapsed().unwrap_or_default() < TICKET)
}

impl Ticket {
    /// Only who can write to the state directory can make one.
    pub fn new(state: &Path, page: &str) -> Result<Self> {
        let code = new_secret()?;
        let (link, file) = (format!("{page}#ticket={code}"), ticket_file(state, &code));
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(state.join("tickets"))?;
            for old in fs::read_dir(state.join("tickets"))?.flatten().filter(|old| !is_fresh(&old.path())) {
                drop(fs::remove_file(old.path()));
            }
            let page = html! { meta http-equiv="refresh" content={ "0;url=" (link) }; a href=(link) { "Open runward" } };
            File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&file)?
                .write_all(page.into_string().as_bytes())
        };
        write().map_err(|error| {
            Error::new(
                ErrorCode::Storage,
                format!("cannot write {}: {error}", file.display()),
                "Check that directory's owner and disk.",
            )
        })?;
        Ok(Self { link, file })
    }
}

impl Door {
    /// The name at which a browser is to log in, unless this is a shared server.
    pub fn host(&self) -> Option<&str> {
        if let Self::Logins { host, .. } = self { Some(host) } else { None }
    }

    fn shut(&self, message: &str) -> Error {
        let fix = match self {
            Self::Logins { .. } => "Run `runward ui` in a terminal.",
            Self::Tokens => {
                "Send a token as `Authorization: Bearer TOKEN`; the CLI takes it from RUNWARD_TOKEN."
            }
        };
        Error::new(ErrorCode::Unauthorized, message, fix)
    }

    /// Trades a ticket for a login.
    pub fn log_in(&self, state: &Path, code: &str) -> Result<String> {
        let file = ticket_file(state, code);
        match self {
            Self::Logins { known: logins, .. } if is_fresh(&file) && fs::remove_file(&file).is_ok() => {
                let (secret, mut logins) = (new_secret()?, logins.lock());
                logins.retain(|(_, since)| since.elapsed() < LOGIN);
                logins.push((sha256(secret.as_bytes()), Instant::now()));
                Ok(secret)
            }
            _ => Err(self.shut("that link has been used, or is over five minutes old")),
        }
    }

    pub async fn admit(&self, client: &Client, authorization: Option<&str>) -> Result<Visitor> {
        let bearer = authorization
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let (mut client, secret) =
            (client.clone(), bearer.ok_or_else(|| self.shut("the request has no token"))?.1.trim());
        match self {
            Self::Tokens => client.token = Some(secret.into()),
            Self::Logins { known: logins, .. } => {
                let digest = sha256(secret.as_bytes());
                if !logins.lock().iter().any(|(known, since)| *known == digest && since.elapsed() < LOGIN) {
                    return Err(self.shut("your login has ended"));
                }
            }
        }
        Ok(Visitor { identity: client.identity(()).await?, client })
    }

    pub fn log_out(&self, authorization: Option<&str>) {
        if let Self::Logins { known: logins, .. } = self {
            let digest = sha256(
                authorization.and_then(|value| value.rsplit(' ').next()).unwrap_or_default().as_bytes(),
            );
            logins.lock().retain(|(known, _)| *known != digest);
        }
    }
}
