//! The operator's rules.

use std::collections::BTreeMap;
use std::path::Path;

use runward_core::{Action, Decision, Kind, Tier};
use wildmatch::WildMatch;

use crate::catalog::CATALOG;
use crate::paths::{self, PathContext};
use crate::shell::{self, Part};
use crate::word::{self, Word};

/// A verdict on what meets all of its conditions. A list that is empty sets none.
#[derive(Clone, Debug)]
pub struct Rule {
    /// The verdict. Of several rules that match, the strictest wins.
    pub decision: Decision,
    /// A simple command that it is about.
    pub command: Option<Pattern>,
    /// Files or directories, with wildcards. It holds up a command that names one, and allows one that names no other.
    pub paths: Vec<String>,
    /// The kinds of action that it holds for.
    pub kinds: Vec<Kind>,
    /// Where and for whom it holds.
    pub scope: Scope,
    /// Why, and what to do instead, for whoever meets the rule.
    pub reason: Option<String>,
}

/// Where and for whom something holds. A list that is empty sets no condition.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// The targets' names.
    pub targets: Vec<String>,
    /// The targets' tiers.
    pub tiers: Vec<Tier>,
    /// The callers, as [`runward_core::Caller::label`] with wildcards. `mcp:*` is every agent, tokens too.
    pub callers: Vec<String>,
    /// The apps' names. What is about no app is then outside it.
    pub apps: Vec<String>,
}

fn admits<T>(list: &[T], is_it: impl Fn(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(is_it)
}

impl Scope {
    pub(crate) fn admits(&self, action: &Action, caller: &str) -> bool {
        admits(&self.targets, |name| *name == action.target.name)
            && admits(&self.apps, |name| {
                action.deployment.as_ref().is_some_and(|deployment| deployment.app == *name)
            })
            && admits(&self.tiers, |tier| *tier == action.target.tier)
            && admits(&self.callers, |pattern| {
                (pattern.eq_ignore_ascii_case("mcp:*") && runward_core::Caller::is_agent(caller))
                    || WildMatch::new_case_insensitive(pattern).matches(caller)
            })
    }
}

/// A command's words without quotes. `*` is any text; a last ` *` also matches no argument.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    /// The program's name without a directory, if it has no wildcard. It rules out nearly every command at once.
    program: Option<String>,
    as_written: Vec<WildMatch>,
    without_directory: Vec<WildMatch>,
}

impl Pattern {
    /// An error says why no command could match it.
    pub fn new(text: &str) -> Result<Self, &'static str> {
        let mut words: Vec<_> = text.split_whitespace().collect();
        if words.iter().any(|word| ["|", "||", "&&", "&", ";", ">", ">>", "<"].contains(word)) {
            return Err("holds a shell operator, and each simple command is matched alone");
        }
        if text.trim_start().starts_with('^') {
            return Err("is a regular expression, and only * and ? are special here");
        }
        if text.contains(['"', '\'']) {
            return Err("holds quotes, and words are matched without theirs");
        }
        let compile =
            |text: &str| [text].into_iter().chain(text.strip_suffix(" *")).map(WildMatch::new).collect();
        let (text, first) = (words.join(" "), *words.first().ok_or("is empty")?);
        words[0] = first.rsplit('/').next().filter(|name| *name != "*").unwrap_or(first);
        let program = (!first.contains(['*', '?'])).then(|| words[0].into());
        Ok(Self { program, as_written: compile(&text), without_directory: compile(&words.join(" ")), text })
    }

    /// The pattern as text.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    fn has_word(&self, word: &str) -> bool {
        self.text.split(' ').any(|pattern_word| pattern_word.contains(word))
    }

    pub(crate) fn matches(&self, words: &[Word], decision: Decision) -> bool {
        let [program, arguments @ ..] = words else { return false };
        let matches_alias =
            |alias: String| self.matches_exact_name(&[&[Word::plain(alias)], arguments].concat(), decision);
        self.matches_exact_name(words, decision)
            || (decision != Decision::Allow
                && CATALOG.list_aliases(program.name()).into_iter().any(matches_alias))
    }

    fn matches_exact_name(&self, words: &[Word], decision: Decision) -> bool {
        let [program, arguments @ ..] = words else { return false };
        if self.program.as_ref().is_some_and(|name| !program.text.ends_with(name)) {
            return false;
        }
        let fits = |patterns: &[WildMatch], line: &str| patterns.iter().any(|pattern| pattern.matches(line));
        let is_as_written = fits(&self.as_written, &word::join(words));
        if is_as_written || decision == Decision::Allow {
            return is_as_written;
        }
        // Neither a path before the program nor options before its verb, as in `git -C repo push`, escape a refusal.
        let is_skipped =
            |position: usize| arguments[position.saturating_sub(1)..=position].iter().any(Word::is_option);
        let skipped = (0..arguments.len().min(16)).take_while(|position| is_skipped(*position)).count();
        let line = |from| format!("{} {}", program.name(), word::join(&arguments[from..]));
        (0..=skipped).any(|from| fits(&self.without_directory, line(from).trim_end()))
    }
}

impl Rule {
    /// A rule with no condition yet.
    pub fn new(decision: Decision) -> Self {
        let (paths, kinds, scope) = Default::default();
        Self { decision, command: None, paths, kinds, scope, reason: None }
    }

    /// Whether its command and paths match some part of a shell line that runs in the home directory.
    pub fn matches_example(&self, line: &str) -> bool {
        let mut context = PathContext::new("user", "~");
        shell::parts(line, &BTreeMap::new(), &[]).iter().any(|part| {
            let is_match = self.matches(&context, part);
            context.track_directory_change(part);
            is_match
        })
    }

    pub(crate) fn holds_for(&self, action: &Action, caller: &str) -> bool {
        self.scope.admits(action, caller) && admits(&self.kinds, |kind| *kind == action.kind)
    }

    /// Whether it is about whole actions, whatever their commands are.
    pub(crate) fn is_blanket(&self) -> bool {
        self.command.is_none() && self.paths.is_empty()
    }

    fn matches_words(&self, words: &[Word]) -> bool {
        self.command.as_ref().is_none_or(|pattern| pattern.matches(words, self.decision))
    }

    pub(crate) fn matches(&self, context: &PathContext, part: &Part) -> bool {
        let is_allowing = self.decision == Decision::Allow;
        let (words, named) = match part {
            _ if self.is_blanket() => return true,
            Part::Command(words) => (&words[..], &words[1..]),
            Part::Launched { words, .. } if !is_allowing => (&words[..], &words[1..]),
            Part::Launched { words, launcher } => {
                // `bundle exec rails db:drop` as a pattern allows that program, and `bundle exec *` does not.
                let names_program =
                    self.command.as_ref().is_some_and(|pattern| pattern.has_word(&words[0].text));
                (
                    if names_program && self.matches_words(launcher) { &launcher[..] } else { &words[..] },
                    &words[1..],
                )
            }
            Part::Wrapper(words) if !is_allowing => (&words[..], &[][..]),
            Part::Write(path) | Part::Read(path) | Part::Transfer(_, path) => {
                (&[][..], std::slice::from_ref(path))
            }
            _ => return false,
        };
        if !self.matches_words(words) {
            return false;
        }
        if self.paths.is_empty() {
            true
        } else if is_allowing {
            // An earlier `cd` decides what a relative path means, a glob may stand for `..`, and an option may hold a path.
            let is_certain = |word: &Word| {
                word.is_known()
                    && word.text.starts_with(['/', '~'])
                    && !(word.is_glob && word.text.contains("/."))
            };
            let is_flag = |word: &&Word| {
                word.text.bytes().all(|byte| byte.is_ascii_digit())
                    || word.letters().is_some_and(|letters| {
                        // With these grep reads its directory, and takes the path for the text to look for.
                        (letters.len() == 1 && !"rRd".contains(letters))
                            || letters.bytes().all(|byte| byte.is_ascii_digit())
                    })
            };
            let is_listed = |path: &str| {
                let path = paths::normalize(Path::new(path));
                self.paths.iter().any(|pattern| paths::is_below(&path, pattern))
            };
            let mut paths = named.iter().filter(|word| !is_flag(word)).peekable();
            paths.peek().is_some() && paths.all(|word| is_certain(word) && is_listed(&word.text))
        } else {
            let mut all = words.first().filter(|program| program.text.contains('/')).into_iter().chain(named);
            all.any(|word| {
                // As in `--out=PATH`, `@PATH`, `PATH:/inside` and `-CPATH`.
                let attached = word
                    .letters()
                    .and_then(|letters| letters.get(1..))
                    .filter(|rest| rest.starts_with(['/', '~']));
                let text = word.best_known_text();
                let is_glob = word.is_glob || (!word.is_known() && text.contains(['*', '?']));
                let mut candidates = text.split(['=', ':', '@']).chain([text]).chain(attached);
                candidates.any(|path| {
                    !path.is_empty()
                        && !path.starts_with('-')
                        && context.may_match(&self.paths, path, is_glob)
                })
            })
        }
    }
}
