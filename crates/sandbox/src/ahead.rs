//! A sandbox that is started ahead, like the last one, for the next session. Nothing runs in it until then.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use runward_core::{Engine, Id, Sandbox, Source};

use crate::place::{Place, Setup};
use crate::sessions::{Sessions, greet, quit};
use crate::{Settings, blocking, engine, wire, workspace};

/// How long the run that has just got its sandbox has the cores to itself.
const HEAD_START: Duration = Duration::from_millis(25);

/// It is locked while the sandbox starts, since to wait for that is quicker than to start another.
pub(crate) type Slot = Mutex<Option<Ahead>>;

/// The places of those that were not taken, and that a thread is ending.
pub(crate) type Ending = Arc<Mutex<HashSet<PathBuf>>>;

pub(crate) struct Ahead {
    sandbox: Sandbox,
    settings: Arc<Settings>,
    setup: Setup,
    host: Vec<HostPath>,
}

/// A path of the host, with what tells whether it still leads to the same thing. An inode's number is soon used again.
type HostPath = (Option<(u64, u64, u32, Option<SystemTime>)>, PathBuf);

impl Sessions {
    fn ahead_place(&self, id: &Id) -> Place {
        Place(self.directory.join("ahead").join(id.as_str()))
    }

    /// All that the sandbox would be made of if it were started now.
    fn host(&self, sandbox: &Sandbox, settings: &Settings) -> Vec<HostPath> {
        let identity = |path: &PathBuf| {
            path.metadata().ok().map(|file| (file.dev(), file.ino(), file.mode(), file.created().ok()))
        };
        self.engines.sources(sandbox, settings).map(|path| (identity(&path), path)).collect()
    }

    /// Moves the sandbox that waits to `place`, if a new one would be the same.
    pub fn adopt(&self, place: &Place, sandbox: &Sandbox, settings: &Arc<Settings>) -> Option<Setup> {
        // Until it has been moved, nothing may clear it away.
        let mut slot = self.ahead.lock();
        let ahead = slot.take()?;
        let (own, Sandbox { session, directory, .. }) =
            (self.ahead_place(&ahead.sandbox.session), ahead.sandbox.clone());
        let is_same = Sandbox { session, directory, trusted: ahead.sandbox.trusted, ..sandbox.clone() }
            == ahead.sandbox
            && Arc::ptr_eq(settings, &ahead.settings)
            && matches!(greet(&own), Ok(Some(_)))
            && self.host(sandbox, settings) == ahead.host;
        // The workspace's root is its own directory, which must not seem older than what has been put in it since.
        let renew = || fs::File::open(own.join("upper"))?.set_modified(SystemTime::now());
        (is_same && renew().and_then(|()| fs::rename(&own.0, &place.0)).is_ok()).then_some(ahead.setup)
    }

    /// At a new sandbox's first command, starts another like it soon, and ends that if no session has come for it in time.
    pub fn start_ahead(self: &Arc<Self>, like: &Sandbox) {
        let Some((settings, setup)) = self.get(&like.session).unused.lock().take() else { return };
        let is_plain = like.gpus == 0 && like.tool.is_none() && !like.read_only;
        let needs_no_copy =
            like.source == Source::Empty || (like.source == Source::Project && !setup.is_copy);
        let Ok(session) = Id::random() else { return };
        if setup.engine != Engine::Bubblewrap || !is_plain || !needs_no_copy {
            return;
        }
        let (sessions, sandbox) = (self.clone(), Sandbox { session: session.clone(), ..like.clone() });
        tokio::spawn(async move {
            tokio::time::sleep(HEAD_START).await;
            let starter = sessions.clone();
            // The next session finds out for itself what is wrong.
            drop(blocking(move || starter.replace_ahead(sandbox, settings, setup)).await);
            let sessions = Arc::downgrade(&{ sessions });
            tokio::time::sleep(wire::EMPTY).await;
            let Some(sessions) = sessions.upgrade() else { return };
            drop(tokio::task::spawn_blocking(move || sessions.expire_ahead(&session)).await);
        });
    }

    fn replace_ahead(&self, sandbox: Sandbox, settings: Arc<Settings>, setup: Setup) -> io::Result<()> {
        let mut slot = self.ahead.lock();
        *slot = None;
        self.clear_ahead();
        let (place, host) = (self.ahead_place(&sandbox.session), self.host(&sandbox, &settings));
        workspace::create(&place, &sandbox, &settings)?;
        std::os::unix::fs::symlink(sandbox.session.as_str(), place.join("born"))?;
        self.engines.start(&place, &sandbox, &settings, setup)?;
        *slot = Some(Ahead { sandbox, settings, setup, host });
        Ok(())
    }

    fn expire_ahead(&self, session: &Id) {
        let mut slot = self.ahead.lock();
        slot.take_if(|ahead| ahead.sandbox.session == *session);
        if slot.is_none() {
            self.clear_ahead();
        }
    }

    /// Ends those that were not taken, an earlier process's too. Nothing waits for that, since the unmounting of an overlay
    /// writes out all that its disk has pending. What stays is tried again next time.
    pub fn clear_ahead(&self) {
        for entry in fs::read_dir(self.directory.join("ahead")).into_iter().flatten().flatten() {
            let (place, ending) = (Place(entry.path()), self.ending.clone());
            if !ending.lock().insert(entry.path()) {
                continue;
            }
            let end = move || {
                quit(&place);
                engine::release(&place);
                drop(fs::remove_dir(place.join("work/work")));
                drop(workspace::remove(&place.0));
                ending.lock().remove(&place.0);
            };
            if std::thread::Builder::new().spawn(end).is_err() {
                self.ending.lock().remove(&entry.path());
            }
        }
    }
}
