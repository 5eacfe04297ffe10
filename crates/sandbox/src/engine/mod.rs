//! Starts a sandbox's process 1 on whichever engine works.

mod boot;
mod bubblewrap;
mod cgroup;
mod container;
mod host;

pub use host::is_shown;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub(crate) use boot::boot;
pub(crate) use cgroup::release;
pub(crate) use host::trusted_path;
use parking_lot::Mutex;
use runward_core::{Engine, Error, ErrorCode, Resources, Sandbox, text};

use crate::Settings;
use crate::place::{Place, Setup, home_path, workspace_path};
use crate::wire::{Charter, INSIDE};

const DEFAULT_PROCESSES: u32 = 4096;
const DEFAULT_IDLE_SECONDS: u64 = 1800;
/// Long enough to pull an image.
const START: Duration = Duration::from_secs(1800);

/// A sandbox's limits with the defaults filled in.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub memory: u64,
    pub cpus: u32,
    pub processes: u32,
}

impl Limits {
    pub fn of(asked: Resources) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        Self {
            memory: asked.memory.unwrap_or(crate::kernel::total_memory() / 2),
            cpus: asked.cpus.unwrap_or(if cores > 2 { cores - 1 } else { cores }).min(cores),
            processes: asked.processes.unwrap_or(DEFAULT_PROCESSES),
        }
    }
}

/// All that an engine needs to start one sandbox.
struct Job<'a> {
    engines: &'a Engines,
    place: &'a Place,
    sandbox: &'a Sandbox,
    settings: &'a Settings,
    setup: Setup,
}

pub(crate) struct Engines {
    helper: PathBuf,
    private: Vec<PathBuf>,
    /// By the command that asked.
    abilities: Mutex<HashMap<String, container::Abilities>>,
}

fn unenforceable(limit: &str, why: &str) -> io::Error {
    io::Error::other(format!("it cannot enforce a limit on {limit}, {why}"))
}

impl Engines {
    pub fn new(helper: PathBuf, private: Vec<PathBuf>) -> Self {
        Self { helper, private, abilities: Mutex::default() }
    }

    pub fn private(&self) -> &[PathBuf] {
        &self.private
    }

    /// The paths of the host that bubblewrap would show or hide.
    pub fn sources(&self, sandbox: &Sandbox, settings: &Settings) -> impl Iterator<Item = PathBuf> {
        let own =
            self.private.iter().chain([&self.helper]).cloned().chain(sandbox.project.iter().map(Into::into));
        own.chain(host::visible(sandbox, &settings.expose)).chain(host::caches(sandbox))
    }

    /// Starts a new sandbox on the first engine that works. Where no overlay can be mounted, `copy` fills the workspace.
    pub fn choose(
        &self,
        place: &Place,
        sandbox: &Sandbox,
        settings: &Settings,
        fits_overlay: bool,
        copy: &dyn Fn() -> io::Result<()>,
    ) -> io::Result<Setup> {
        let is_wanted = |engine: &Engine| {
            sandbox
                .engine
                .map_or(sandbox.image.is_none() || *engine != Engine::Bubblewrap, |asked| asked == *engine)
        };
        let (mut causes, mut is_copy) = (Vec::new(), !fits_overlay);
        if is_copy {
            copy()?;
        }
        for engine in Engine::ALL.into_iter().filter(is_wanted) {
            let attempt = |is_copy| {
                Job {
                    engines: self,
                    place,
                    sandbox,
                    settings,
                    setup: Setup { engine, is_copy, counts_processes: false },
                }
                .start()
            };
            let mut started = attempt(is_copy);
            if !is_copy && started.as_ref().is_err_and(|error| error.to_string().contains("overlay")) {
                copy()?;
                is_copy = true;
                started = attempt(is_copy);
            }
            match started {
                Ok(setup) => return Ok(setup),
                Err(error) => causes.push(format!("{}: {error}", engine.name())),
            }
        }
        Err(refusal(&causes.join("; "), sandbox))
    }

    /// Starts a sandbox again as it was.
    pub fn start(
        &self,
        place: &Place,
        sandbox: &Sandbox,
        settings: &Settings,
        setup: Setup,
    ) -> io::Result<()> {
        let started = Job { engines: self, place, sandbox, settings, setup }.start();
        started.map(drop).map_err(|error| refusal(&format!("{}: {error}", setup.engine.name()), sandbox))
    }
}

fn refusal(causes: &str, sandbox: &Sandbox) -> io::Error {
    let fix = if causes.contains("cannot enforce") {
        "Leave that limit out, or use an engine that has cgroups: Docker, Podman on cgroup v2, or any as root."
    } else if causes.contains("GPU") {
        "Ask for fewer GPUs, or run it on a node that has them."
    } else if sandbox.image.is_some() || sandbox.engine.is_some_and(|engine| engine != Engine::Bubblewrap) {
        "Check that the engine runs for this account and has the image. For an agent, a person pulls it first."
    } else {
        "Install bubblewrap and allow this account user namespaces (on Ubuntu, by the AppArmor profile in docs/sandbox.md), \
         or name an image for Docker or Podman."
    };
    io::Error::other(Error::new(
        ErrorCode::Unsupported,
        format!("no sandbox can be started, so nothing ran. {causes}"),
        fix,
    ))
}

impl Job<'_> {
    fn start(mut self) -> io::Result<Setup> {
        // The last sandbox could write here, so nothing that it left is used.
        crate::workspace::remove(&self.place.join("door"))?;
        fs::create_dir(self.place.join("door"))?;
        let mut command = match self.setup.engine {
            Engine::Bubblewrap => bubblewrap::command(&mut self)?,
            Engine::Docker | Engine::Podman => container::command(&mut self)?,
        };
        let log = self.place.join("engine.log");
        command
            .current_dir(&self.place.0)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log)?);
        let mut child = command.spawn().map_err(crate::about(command.get_program().as_ref()))?;
        let (socket, asked) = (self.place.join("door/socket"), Instant::now());
        while !socket.symlink_metadata().is_ok_and(|file| file.file_type().is_socket()) {
            if asked.elapsed() > START {
                child.kill()?;
            }
            if child.try_wait()?.is_some() {
                let said = String::from_utf8_lossy(&fs::read(&log)?).into_owned();
                let lines: Vec<_> =
                    said.lines().filter(|line| !line.trim().is_empty() && !line.contains("--help")).collect();
                return Err(io::Error::other(text::clip(
                    lines.last().unwrap_or(&"it ended without a word"),
                    600,
                )));
            }
            std::thread::sleep(
                (asked.elapsed() / 20).clamp(Duration::from_micros(300), Duration::from_millis(50)),
            );
        }
        fs::rename(socket, self.place.join("socket"))?;
        if self.setup.engine != Engine::Bubblewrap {
            // The container goes on without the client that started it.
            child.kill()?;
        }
        std::thread::Builder::new().stack_size(64 << 10).spawn(move || child.wait())?;
        Ok(self.setup)
    }

    /// A program of the host, in the environment of the sandbox's maker.
    fn program(&self, name: &str) -> Command {
        // By its whole path it is started without a copy of this process, which takes milliseconds.
        let path = host::trusted_path(self.sandbox);
        let is_program =
            |file: &PathBuf| file.is_file() && rustix::fs::access(file, rustix::fs::Access::EXEC_OK).is_ok();
        let found = std::env::split_paths(&path).map(|directory| directory.join(name)).find(is_program);
        let mut command = Command::new(found.unwrap_or(name.into()));
        command
            .env_clear()
            .envs(["PATH", "HOME"].iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        command.envs(&self.sandbox.variables).env("PATH", path);
        command
    }

    /// The arguments of process 1.
    fn init(&self) -> io::Result<[String; 4]> {
        let idle_seconds = self.settings.idle_seconds.unwrap_or(DEFAULT_IDLE_SECONDS);
        let charter = serde_json::to_string(&Charter {
            memory: Limits::of(self.sandbox.resources).memory,
            idle_seconds,
        })?;
        Ok([format!("{INSIDE}/helper"), "sandbox".into(), "init".into(), charter])
    }

    /// Directories of the session's own, each with where the sandbox sees it.
    fn own_directories(&self) -> [(PathBuf, PathBuf); 3] {
        let seen = [
            ("tmp", "/tmp".into()),
            ("home", home_path(self.sandbox)),
            ("door", Path::new(INSIDE).join("door")),
        ];
        seen.map(|(name, seen)| (self.place.join(name), seen))
    }

    /// Makes a mount point that lies in the session's own directories. A link that an earlier run left on the way
    /// there could lead the engine out of the sandbox, so it is removed.
    fn prepare(&self, mount_point: &Path) -> io::Result<()> {
        for (mut path, seen) in self.own_directories() {
            for name in mount_point.strip_prefix(seen).into_iter().flatten() {
                path.push(name);
                if path.symlink_metadata().is_ok_and(|file| !file.is_dir()) {
                    fs::remove_file(&path)?;
                }
                fs::create_dir_all(&path)?;
            }
        }
        Ok(())
    }

    fn prepare_own(&self) -> io::Result<()> {
        self.prepare(&home_path(self.sandbox)).and_then(|()| self.prepare(workspace_path(self.sandbox)))
    }

    /// Files for `/etc` that name the sandbox's one account and its loopback.
    fn identity(&self, (uid, gid): (u32, u32)) -> io::Result<[(PathBuf, PathBuf); 4]> {
        let (name, home) = (if uid == 0 { "root" } else { "sandbox" }, home_path(self.sandbox));
        let files = [
            (
                "passwd",
                format!(
                    "{name}:x:{uid}:{gid}::{}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
                    home.display()
                ),
            ),
            ("group", format!("{name}:x:{gid}:\nnogroup:x:65534:\n")),
            ("gitconfig", "[user]\n\tname = runward sandbox\n\temail = sandbox@localhost\n".into()),
            ("hosts", "127.0.0.1 localhost sandbox\n::1 localhost\n".into()),
        ];
        files.iter().try_for_each(|(name, text)| fs::write(self.place.join(name), text))?;
        Ok(files.map(|(name, _)| (self.place.join(name), Path::new("/etc").join(name))))
    }
}

fn own_account() -> (u32, u32) {
    (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw())
}
