//! A shell word with its quotes removed.

/// Stands in a word's text for what is known only at run time. A command can hold no NUL.
pub(crate) const UNKNOWN: char = '\0';

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Word {
    pub text: String,
    /// Whether file names may take its place.
    pub is_glob: bool,
    /// Whether it is `$$` or `$!`, a process of the run itself.
    pub is_own_process: bool,
    /// `text` with the values of `$HOME` and of variables that the command itself sets. Empty if it has no expansion.
    pub substituted: String,
    /// Set for the program `git` only.
    pub resolver: Resolver,
}

/// What resolves a program's name, which decides whether a shell function can replace the program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Resolver {
    /// A search of `PATH`, as by `env`, or a shell that imports no function.
    #[default]
    Path,
    /// The shell that runs the command.
    OuterShell,
    /// A `bash -c` that is started by that shell.
    NestedBash,
}

impl Word {
    pub fn plain(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn unknown() -> Self {
        Self::plain(UNKNOWN)
    }

    pub fn is_known(&self) -> bool {
        !self.text.contains(UNKNOWN)
    }

    /// The likely text at run time. It is uncertain, so it must never be a reason to allow a command.
    pub fn best_known_text(&self) -> &str {
        if self.substituted.is_empty() { &self.text } else { &self.substituted }
    }

    pub fn is_option(&self) -> bool {
        self.text.len() > 1 && self.text.starts_with('-')
    }

    /// The letters of a group of short options such as `-rf`.
    pub fn letters(&self) -> Option<&str> {
        self.text.strip_prefix('-').filter(|letters| !letters.is_empty() && !letters.starts_with('-'))
    }

    /// As a program: its name without the directory.
    pub fn name(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }

    /// As a program: whether it is the system's own of that name, and not a file that someone called so.
    pub fn is_system_program(&self) -> bool {
        ["", "/bin/", "/usr/bin/", "/sbin/", "/usr/sbin/"]
            .contains(&&self.text[..self.text.len() - self.name().len()])
    }
}

pub(crate) fn join(words: &[Word]) -> String {
    words.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ")
}
