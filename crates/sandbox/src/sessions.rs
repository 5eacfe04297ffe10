//! Starts, finds and ends the sandboxes of sessions.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use runward_core::{Id, Result, Sandbox, Source};
use tokio::net::TcpListener;
use tokio::task::AbortHandle;

use crate::engine::{self, Engines};
use crate::gate::{Gate, LiveSettings};
use crate::place::{Place, Setup};
use crate::workspace::{self, Secrets};
use crate::{Settings, Vault, ahead, blocking, fitting, told, wire};

/// A sandbox that has been in use since this process started.
pub(crate) struct Open {
    pub gate: Arc<Gate>,
    /// How a new sandbox was made, until its first command.
    pub unused: Mutex<Option<(Arc<Settings>, Setup)>>,
    /// Held while the sandbox is started or ended. It has the inode of the proxy's socket, and the task that serves it.
    proxy: tokio::sync::Mutex<Option<(u64, AbortHandle)>>,
}

pub(crate) struct Sessions {
    pub directory: PathBuf,
    pub settings: LiveSettings,
    pub vault: Vault,
    pub engines: Engines,
    pub secrets: Secrets,
    pub open: Mutex<HashMap<Id, Arc<Open>>>,
    pub ahead: ahead::Slot,
    pub ending: ahead::Ending,
}

/// The proxy's socket if the sandbox runs.
pub(crate) fn greet(place: &Place) -> io::Result<Option<std::net::TcpListener>> {
    let is_gone = |error: &io::Error| {
        use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
        matches!(error.kind(), NotFound | ConnectionRefused | ConnectionReset | BrokenPipe | UnexpectedEof)
    };
    let ask = || {
        let mut stream = place.connect()?;
        stream.set_read_timeout(Some(Duration::from_secs(20)))?;
        stream.write_all(&[wire::GREET])?;
        Ok(wire::receive(&stream)?.descriptors.pop().map(Into::into))
    };
    ask().or_else(|error| if is_gone(&error) { Ok(None) } else { Err(error) })
}

impl Sessions {
    pub fn place(&self, session: &Id) -> Place {
        Place(self.directory.join("sessions").join(session.as_str()))
    }

    pub fn get(&self, session: &Id) -> Arc<Open> {
        let new = || {
            Arc::new(Open {
                gate: Arc::new(Gate::new(self.settings.clone(), self.vault.clone())),
                unused: Mutex::default(),
                proxy: Default::default(),
            })
        };
        self.open.lock().entry(session.clone()).or_insert_with(new).clone()
    }

    /// Serves the proxy of the sandbox, if that runs. With a description, it is started if need be.
    pub async fn attach(self: &Arc<Self>, session: &Id, sandbox: Option<&Sandbox>) -> Result<()> {
        let (sessions, session, sandbox) = (self.clone(), session.clone(), sandbox.cloned());
        // A task of its own, so that an impatient caller leaves no sandbox half made.
        let attach = tokio::spawn(async move {
            let (open, place) = (sessions.get(&session), sessions.place(&session));
            let mut proxy = open.proxy.lock().await;
            let (starter, at) = (sessions.clone(), place.clone());
            let listener = blocking(move || match (greet(&at)?, sandbox) {
                (None, Some(sandbox)) => starter.start(&at, &sandbox).and_then(|()| greet(&at)),
                // Without its setup it was left half made, and its next start would make it anew, over any work.
                (Some(_), Some(sandbox))
                    if !at.join("setup").try_exists()? || !fitting::serves(&at, &sandbox)? =>
                {
                    quit(&at);
                    starter.start(&at, &sandbox).and_then(|()| greet(&at))
                }
                (listener, _) => Ok(listener),
            });
            let Some(listener) = listener.await? else { return Ok(()) };
            let inode = rustix::fs::fstat(&listener).map_err(|error| told(error.into()))?.st_ino;
            if proxy.as_ref().is_none_or(|(served, _)| *served != inode) {
                let listener = listener
                    .set_nonblocking(true)
                    .and_then(|()| TcpListener::from_std(listener))
                    .map_err(told)?;
                let task = tokio::spawn(sessions.clone().serve(session, listener, open.gate.clone()));
                proxy.replace((inode, task.abort_handle())).into_iter().for_each(|(_, old)| old.abort());
            }
            Ok(())
        });
        attach.await.map_err(|error| told(error.into()))?
    }

    /// The socket keeps the sandbox's network in being, so it is let go once the sandbox has ended.
    async fn serve(self: Arc<Self>, session: Id, listener: TcpListener, gate: Arc<Gate>) {
        let place = self.place(&session);
        let ended = async {
            loop {
                tokio::time::sleep(Duration::from_secs(15)).await;
                let mut open = self.open.lock();
                if open.get(&session).is_none_or(|open| Arc::strong_count(open) == 1)
                    && place.connect().is_err()
                {
                    return drop(open.remove(&session));
                }
            }
        };
        tokio::select! {
            () = runward_proxy::serve(listener, gate) => {}
            () = ended => engine::release(&place),
        }
    }

    fn start(&self, place: &Place, sandbox: &Sandbox) -> io::Result<()> {
        let settings = self.settings.lock().clone();
        if let Some(setup) = place.load::<Setup>("setup")? {
            return self.engines.start(place, sandbox, &settings, setup);
        }
        let setup = self.make(place, sandbox, &settings).inspect_err(|_| drop(self.end(sandbox)))?;
        *self.get(&sandbox.session).unused.lock() = Some((settings, setup));
        Ok(())
    }

    /// The project is surveyed while the engine starts, which nearly always can use an overlay.
    fn make(&self, place: &Place, sandbox: &Sandbox, settings: &Arc<Settings>) -> io::Result<Setup> {
        let adopted = self.adopt(place, sandbox, settings);
        if adopted.is_none() {
            workspace::create(place, sandbox, settings)?;
        }
        std::thread::scope(|scope| {
            let survey =
                scope.spawn(|| workspace::survey(place, sandbox, settings, &self.secrets).map_err(told));
            let fits_overlay = LazyCell::new(|| {
                survey.join().unwrap_or_else(|_| Err(told(io::Error::other("the survey failed"))))
            });
            // A copy that is older than the survey would pass a later edit of the user's off as unchanged.
            let copy = || {
                fits_overlay.clone().map_err(io::Error::other).and_then(|_| workspace::copy(place, settings))
            };
            let choose =
                || self.engines.choose(place, sandbox, settings, sandbox.source != Source::Empty, &copy);
            let mut setup = adopted.map_or_else(choose, Ok)?;
            if !fits_overlay.clone().map_err(io::Error::other)? && !setup.is_copy {
                quit(place);
                setup.is_copy = true;
                copy().and_then(|()| self.engines.start(place, sandbox, settings, setup))?;
            }
            place.save("setup", &setup).map(|()| setup)
        })
    }

    /// Ends its processes, and keeps its files.
    pub async fn halt(&self, session: &Id) -> Result<()> {
        let (open, place) = (self.get(session), self.place(session));
        let _proxy = open.proxy.lock().await;
        blocking(move || {
            quit(&place);
            Ok(())
        })
        .await
    }

    pub async fn close(self: &Arc<Self>, sandbox: &Sandbox) -> Result<()> {
        let (open, sessions, sandbox) = (self.get(&sandbox.session), self.clone(), sandbox.clone());
        let mut proxy = open.proxy.lock().await;
        proxy.take().into_iter().for_each(|(_, task)| task.abort());
        self.open.lock().remove(&sandbox.session);
        blocking(move || sessions.end(&sandbox)).await
    }

    fn end(&self, sandbox: &Sandbox) -> io::Result<()> {
        let place = self.place(&sandbox.session);
        workspace::recover(&place, sandbox)?;
        quit(&place);
        // Where root has mounted the overlay, its work directory is root's, and only mounting it again empties that.
        let work = place.join("work/work");
        if fs::remove_dir(&work).is_err()
            && work.metadata().is_ok_and(|work| work.uid() != rustix::process::getuid().as_raw())
        {
            workspace::remove(&place.join("lower"))?;
            fs::create_dir(place.join("lower"))?;
            let settings = self.settings.lock().clone();
            place
                .load("setup")?
                .into_iter()
                .try_for_each(|setup| self.engines.start(&place, sandbox, &settings, setup))?;
            quit(&place);
            fs::remove_dir(&work)?;
        }
        engine::release(&place);
        workspace::remove(&place.0)
    }
}

/// Ends the sandbox's process 1, and with it all others.
pub(crate) fn quit(place: &Place) {
    let ask = |mut stream: std::os::unix::net::UnixStream| {
        stream.set_read_timeout(Some(Duration::from_secs(20)))?;
        stream.write_all(&[wire::QUIT]).and_then(|()| stream.read_to_end(&mut Vec::new()))
    };
    drop(place.connect().and_then(ask));
}
