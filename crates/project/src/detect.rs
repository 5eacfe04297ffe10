//! Tells what app a project holds, and how that is built and started.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::Regex;
use runward_core::Recipe;
use serde_json::Value;

use crate::Root;
use crate::secrets::constant;

/// The source files that are read, and the bytes of each.
const FILES: usize = 2000;
const BYTES: u64 = 256 << 10;
const NOT_THE_APP: [&str; 10] =
    ["node_modules", "target", "venv", "vendor", "dist", "build", "test", "tests", "scripts", "examples"];
/// What the host sets, or an app does without.
const GIVEN: [&str; 7] = ["NODE_ENV", "HOME", "PATH", "USER", "PWD", "CI", "DEBUG"];

/// A variable that is read, and then whether a default or a test follows.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    constant(
        r#"(?-u)(?:process\.env\.|process\.env\[["']|os\.environ\[["']|env::var\("|os\.Getenv\(")([A-Z][A-Z0-9_]+)["'\])]*(\s*(?:\|\||\?|&&|[!=]?=|\.(?:unwrap_or|ok\(|is_|map)))?"#,
    )
});
static PORT: LazyLock<Regex> = LazyLock::new(|| {
    constant(
        r#"(?i-u)(?:\bport\b[^\n\d]{1,50}|listen(?:AndServe)?\(\s*"?:?|(?:0\.0\.0\.0|127\.0\.0\.1)(?::|["'], *))(\d{4,5})\b"#,
    )
});
static OWN_PORT: LazyLock<Regex> =
    LazyLock::new(|| constant(r#"(?-u)(?:env\.PORT\b|["']PORT["'])(?:[^\n\d]{1,50}(\d{4,5})\b)?"#));
static HEALTH: LazyLock<Regex> =
    LazyLock::new(|| constant(r#"(?-u)["'](?:GET )?((?:/api)?/(?:healthz?|healthcheck|readyz))["']"#));
static EXPOSE: LazyLock<Regex> = LazyLock::new(|| constant(r"(?im-u)^\s*EXPOSE\s+(\d+)"));
static PYTHON_APP: LazyLock<Regex> =
    LazyLock::new(|| constant(r"(?m-u)^(\w+)\s*=\s*(?:\w+\.)?(FastAPI|Starlette|Flask)\("));

struct Project(Root);

impl Project {
    fn text(&self, path: impl AsRef<Path>) -> Option<String> {
        let mut bytes = Vec::new();
        self.0.open_file(path.as_ref()).ok()?.take(BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
    }

    fn has(&self, path: &str) -> bool {
        self.0.stat(path.as_ref()).is_ok_and(|stamp| stamp.is_some())
    }

    fn node(&self) -> Option<(&'static str, Recipe)> {
        let package: Value = serde_json::from_str(&self.text("package.json")?).ok()?;
        let needs = |name: &str| {
            ["dependencies", "devDependencies"].iter().any(|list| package[list].get(name).is_some())
        };
        let managers = [
            ("pnpm-lock.yaml", "pnpm", "pnpm install --frozen-lockfile"),
            ("yarn.lock", "yarn", "yarn install --frozen-lockfile"),
            ("bun.lock", "bun", "bun install --frozen-lockfile"),
            ("package-lock.json", "npm", "npm ci --include=dev"),
        ];
        let (_, manager, install) = managers.into_iter().find(|(lock, ..)| self.has(lock)).unwrap_or((
            "",
            "npm",
            "npm install --include=dev",
        ));
        let has_any = |list: &&str| package[list].as_object().is_some_and(|list| !list.is_empty());
        let install = ["dependencies", "devDependencies"].iter().any(has_any).then(|| install.to_owned());
        let script = |name| package["scripts"][name].as_str();
        let build = install
            .into_iter()
            .chain(script("build").map(|_| format!("{manager} run build")))
            .reduce(|one, other| format!("{one} && {other}"));
        let is_served = script("start").is_some_and(|start| start.starts_with("node "));
        let bundlers = [
            ("react-scripts", "build"),
            ("astro", "dist"),
            ("vite", "dist"),
            ("parcel", "dist"),
            ("@11ty/eleventy", "_site"),
        ];
        let is_bundled = |name: &str| {
            needs(name)
                && script("start").is_none_or(|start| start.contains(name))
                && script("build").is_some()
        };
        if let Some((_, directory)) = bundlers.into_iter().find(|(name, _)| is_bundled(name)) {
            return Some((
                "a static site that Node builds",
                Recipe { build, directory: Some(directory.into()), ..Recipe::default() },
            ));
        }
        let files = package["main"].as_str().into_iter().chain([
            "server.js",
            "app.js",
            "index.js",
            "server.mjs",
            "index.mjs",
        ]);
        let serves = |file: &&str| self.text(file).is_some_and(|text| text.contains("listen("));
        let start = match script("start") {
            Some(start) if is_served && script("prestart").is_none() => start.into(),
            Some(_) => format!("{manager} start"),
            None => runward_core::quote::line(&["node", files.into_iter().find(serves)?]),
        };
        Some((
            "a Node app",
            Recipe { build, start: Some(start), port: needs("next").then_some(3000), ..Recipe::default() },
        ))
    }

    fn python(&self) -> Option<(&'static str, Recipe)> {
        let lists = [("requirements.txt", "-r requirements.txt"), ("pyproject.toml", ".")];
        let is_filled =
            |text: &String| text.lines().any(|line| !line.trim().is_empty() && !line.starts_with('#'));
        let list = lists
            .into_iter()
            .find_map(|(file, what)| Some((self.text(file).filter(is_filled)?.to_lowercase(), what)));
        let build =
            list.as_ref().map(|(_, what)| format!("python3 -m venv .venv && .venv/bin/pip install {what}"));
        let python = if build.is_some() { ".venv/bin/python" } else { "python3" };
        let has_gunicorn = list.is_some_and(|(text, _)| text.contains("gunicorn"));
        let gunicorn = |app: String| format!("{python} -m gunicorn {app} --bind $HOST:$PORT");
        let of_file =
            |file: &str| {
                let (text, module) = (self.text(file)?, file.trim_end_matches(".py").replace('/', "."));
                if file == "manage.py" {
                    let project = text
                        .split(['"', '\''])
                        .find_map(|word| word.strip_suffix(".settings"))
                        .filter(|_| has_gunicorn);
                    return Some(project.map_or(
                        format!("{python} manage.py runserver --noreload $HOST:$PORT"),
                        |project| gunicorn(format!("{project}.wsgi")),
                    ));
                }
                let Some(found) = PYTHON_APP.captures(text.as_bytes()) else {
                    return ["PORT", "http.server", "aiohttp"]
                        .iter()
                        .any(|word| text.contains(word))
                        .then(|| format!("{python} {file}"));
                };
                let app = format!("{module}:{}", String::from_utf8_lossy(&found[1]));
                Some(match &found[2] {
                    b"Flask" if has_gunicorn => gunicorn(app),
                    b"Flask" => format!("{python} -m flask --app {app} run --host $HOST --port $PORT"),
                    _ => format!("{python} -m uvicorn {app} --host $HOST --port $PORT"),
                })
            };
        let start = ["manage.py", "app.py", "main.py", "server.py", "wsgi.py", "app/main.py", "src/main.py"]
            .into_iter()
            .find_map(of_file);
        let start = start.or(self.procfile().filter(|_| build.is_some()));
        Some(("a Python app", Recipe { build, start: Some(start?), ..Recipe::default() }))
    }

    fn compiled(&self) -> Option<(&'static str, Recipe)> {
        let recipe = |build: &str, start: String| Recipe {
            build: Some(build.into()),
            start: Some(start),
            ..Recipe::default()
        };
        if self.has("go.mod") {
            let commands = self.0.list("cmd".as_ref()).map(|(commands, _)| commands).unwrap_or_default();
            let inner =
                commands.iter().filter_map(|(name, _)| name.to_str()).min().filter(|_| !self.has("main.go"));
            let package =
                inner.map_or(".".into(), |name| runward_core::quote::line(&[format!("./cmd/{name}")]));
            return Some(("a Go app", recipe(&format!("go build -o bin/app {package}"), "bin/app".into())));
        }
        let cargo: toml::Table = self.text("Cargo.toml")?.parse().ok()?;
        let program = cargo
            .get("bin")
            .and_then(|all| all.get(0))
            .or(cargo.get("package").filter(|_| self.has("src/main.rs")));
        let start =
            runward_core::quote::line(&[format!("target/release/{}", program?.get("name")?.as_str()?)]);
        Some(("a Rust app", recipe("cargo build --release --target-dir target", start)))
    }

    fn site(&self) -> Option<(&'static str, Recipe)> {
        let inner = ["public", "dist", "build", "site", "_site", "www"]
            .into_iter()
            .find(|name| self.has(&format!("{name}/index.html")));
        let directory = self.has("index.html").then_some(".").or(inner)?;
        Some(("a static site", Recipe { directory: Some(directory.into()), ..Recipe::default() }))
    }

    fn procfile(&self) -> Option<String> {
        self.text("Procfile")?.lines().find_map(|line| Some(line.strip_prefix("web:")?.trim().into()))
    }

    /// Fills in what the app's own code tells.
    fn read_sources(&self, top: &Path, recipe: &mut Recipe) {
        let is_source = |path: &&Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            [".js", ".mjs", ".cjs", ".ts", ".py", ".rs", ".go"].iter().any(|end| name.ends_with(end))
                && !name.contains("test")
                && !name.contains(".spec.")
        };
        let (mut sources, skips) = (Vec::new(), |name: &std::ffi::OsStr| {
            name.as_encoded_bytes().starts_with(b".") || NOT_THE_APP.iter().any(|other| name == *other)
        });
        drop(crate::walk(top, skips, |path| {
            sources.extend(Some(path).filter(is_source).map(Path::to_owned))
        }));
        let sources = sources.iter().filter_map(|path| self.text(path));
        let (mut needed, mut optional) = (BTreeSet::new(), BTreeSet::new());
        let (mut own_port, mut any_port) = (None, None);
        for text in sources.take(FILES) {
            for found in VARIABLE.captures_iter(text.as_bytes()) {
                let before = &text.as_bytes()[..found.get_match().start()];
                let is_tested = [&b"if ("[..], b"if (!", b"Ok("].iter().any(|test| before.ends_with(test));
                if found.get(2).is_some() || is_tested { &mut optional } else { &mut needed }
                    .insert(String::from_utf8_lossy(&found[1]).into_owned());
            }
            let default = |found: regex::bytes::Captures<'_>| {
                String::from_utf8_lossy(found.get(1)?.as_bytes()).parse().ok()
            };
            own_port = own_port.or_else(|| OWN_PORT.captures(text.as_bytes()).map(default));
            any_port = any_port.or_else(|| first(&PORT, &text)?.parse().ok());
            recipe.health = recipe.health.take().or_else(|| first(&HEALTH, &text));
        }
        // Where the code reads PORT, any other port is for something else.
        recipe.port = recipe.port.or(own_port.unwrap_or(any_port));
        let sample = [".env.example", ".env.sample", ".env.template"]
            .iter()
            .find_map(|name| crate::env_file::parse(&self.text(name)?).ok());
        needed.extend(sample.into_iter().flatten().map(|(name, _)| name));
        recipe.variables = needed
            .difference(&optional)
            .filter(|name| !GIVEN.contains(&name.as_str()) && !crate::is_reserved(name))
            .cloned()
            .collect();
    }
}

fn first(pattern: &Regex, text: &str) -> Option<String> {
    Some(String::from_utf8_lossy(&pattern.captures(text.as_bytes())?[1]).into())
}

/// What `top` seems to be, in words, and the settings for that. With a Dockerfile they may also say how it runs without.
pub fn detect(top: &Path) -> Option<(&'static str, Recipe)> {
    let project = Project(Root::open(top).ok()?);
    let mut found = project.node().or_else(|| project.python()).or_else(|| project.compiled());
    if let Some(line) = project.procfile() {
        let (_, recipe) = found.get_or_insert(("an app with a Procfile", Recipe::default()));
        let has_venv = recipe.build.as_ref().is_some_and(|build| build.contains(".venv"));
        let start = if has_venv { format!(". .venv/bin/activate && {line}") } else { line };
        (recipe.start, recipe.directory) = (Some(start), None);
    }
    found = found.or_else(|| project.site());
    if let Some(text) = project.text("Dockerfile") {
        let recipe = found.map(|(_, recipe)| recipe).unwrap_or_default();
        let port = first(&EXPOSE, &text).and_then(|port| port.parse().ok()).filter(|port| *port > 0);
        found = Some((
            "an app with a Dockerfile",
            Recipe { dockerfile: Some("Dockerfile".into()), port, ..recipe },
        ));
    }
    let (kind, mut recipe) = found?;
    if recipe.directory.is_none() {
        project.read_sources(top, &mut recipe);
    }
    Some((kind, recipe))
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_kind_of_project_gets_its_settings() {
        let node = "app.get('/healthz', f); db(process.env.DATABASE_URL, process.env.POOL || 4); if (process.env.TRACE) t(); metrics.listen(9100); app.listen(process.env.PORT || 3000)";
        for (files, expected) in [
            (&[("public/index.html", "")][..], "static public"),
            (&[("index.html", ""), ("app.js", ""), ("package.json", "{}")], "static ."),
            (
                &[("package.json", "\u{feff}{}"), ("server.js", node)],
                "start node server.js|port 3000|health /healthz|DATABASE_URL",
            ),
            (
                &[
                    ("package.json", r#"{"scripts":{"build":"vite build"},"devDependencies":{"vite":"6"}}"#),
                    ("yarn.lock", ""),
                    ("index.html", ""),
                ],
                "build yarn install --frozen-lockfile && yarn run build|static dist",
            ),
            (
                &[
                    ("main.py", "api = FastAPI()\nos.environ['KEY']"),
                    ("requirements.txt", "fastapi"),
                    (".env.example", "OTHER=\r\nPORT=1"),
                ],
                "build python3 -m venv .venv && .venv/bin/pip install -r requirements.txt|start .venv/bin/python -m uvicorn main:api --host $HOST --port $PORT|KEY|OTHER",
            ),
            (
                &[
                    ("Cargo.toml", "[package]\nname = 'web'"),
                    ("src/main.rs", r#"bind("0.0.0.0:8000"); env::var("A1").unwrap(); env::var("B1").ok()"#),
                ],
                "build cargo build --release --target-dir target|start target/release/web|port 8000|A1",
            ),
            (
                &[("go.mod", ""), ("cmd/api/main.go", r#"os.Getenv("DSN"); http.ListenAndServe(":8081")"#)],
                "build go build -o bin/app ./cmd/api|start bin/app|port 8081|DSN",
            ),
            (&[("Dockerfile", "FROM a\r\nexpose 80/tcp\r\n")], "dockerfile Dockerfile|port 80"),
            (&[("Procfile", "web: ./serve\r\n")], "start ./serve"),
            (&[("main.py", "train()"), ("requirements.txt", "torch")], ""),
        ] {
            let top = tempfile::tempdir().unwrap();
            for (name, text) in files {
                std::fs::create_dir_all(top.path().join(name).parent().unwrap()).unwrap();
                std::fs::write(top.path().join(name), text).unwrap();
            }
            let recipe = super::detect(top.path()).map(|(_, recipe)| recipe).unwrap_or_default();
            let set = recipe
                .settings()
                .into_iter()
                .filter(|(_, value)| !value.is_empty())
                .map(|(key, value)| format!("{key} {value}"));
            assert_eq!(set.chain(recipe.variables.clone()).collect::<Vec<_>>().join("|"), expected);
        }
    }
}
