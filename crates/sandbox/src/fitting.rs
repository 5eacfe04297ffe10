//! What one run needs of its sandbox that only a new start can give: a read-only workspace, or a program of the host.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use runward_core::{Sandbox, Tool};

use crate::place::Place;
use crate::wire::INSIDE;

/// Where a sandbox has its tool, on the PATH.
pub(crate) const TOOLS: &str = "/.runward/bin";

type Fitting = (bool, Option<Tool>);

/// Whether the sandbox as it was last started will do.
pub(crate) fn serves(place: &Place, sandbox: &Sandbox) -> io::Result<bool> {
    let (is_read_only, tool) = place.load::<Fitting>("fitting")?.unwrap_or_default();
    Ok(is_read_only == sandbox.read_only && (sandbox.tool.is_none() || sandbox.tool == tool))
}

/// Notes how the sandbox is being started, and gives what to show it for that, each with its place inside.
pub(crate) fn fit(place: &Place, sandbox: &Sandbox) -> io::Result<Vec<(PathBuf, PathBuf)>> {
    if sandbox.read_only || sandbox.tool.is_some() || place.join("fitting").exists() {
        fs::write(place.join("fitting"), serde_json::to_vec(&(sandbox.read_only, &sandbox.tool))?)?;
    }
    let Some(Tool { name, program }) = &sandbox.tool else { return Ok(Vec::new()) };
    // A package's program may need the packages beside it.
    let program = Path::new(program);
    let shown = program.ancestors().filter(|path| path.ends_with("node_modules")).last().unwrap_or(program);
    let (inside, above) = (Path::new(INSIDE).join("tool"), shown.parent().unwrap_or(shown));
    let seen = |path: &Path| inside.join(path.strip_prefix(above).unwrap_or(path));
    crate::workspace::remove(&place.join("bin"))?;
    fs::create_dir(place.join("bin"))?;
    std::os::unix::fs::symlink(seen(program), place.join("bin").join(name))?;
    Ok(vec![(place.join("bin"), TOOLS.into()), (shown.into(), seen(shown))])
}
