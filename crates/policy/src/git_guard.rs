//! Git inspection on a production node, which is safe only through the shell function of `git_guard.sh`.

use runward_core::quote;

use crate::catalog::CATALOG;
use crate::shell::Part;
use crate::word::{Resolver, Word};

/// Whether `words` is a git inspection that the shell resolves to the guard function.
pub(crate) fn is_guarded_inspection(words: &[Word]) -> bool {
    let [program, arguments @ ..] = words else { return false };
    if program.resolver == Resolver::Path || words.iter().any(|word| !word.is_known() || word.is_glob) {
        return false;
    }
    let arguments = match skip_no_pager(arguments) {
        [option, _directory, remaining @ ..] if option.text == "-C" => skip_no_pager(remaining),
        remaining => remaining,
    };
    CATALOG.is_git_inspection(arguments)
}

fn skip_no_pager(arguments: &[Word]) -> &[Word] {
    match arguments {
        [option, remaining @ ..] if option.text == "--no-pager" => remaining,
        _ => arguments,
    }
}

/// Returns the shell code that defines the guard function, if any of `parts` is a guarded inspection.
pub(crate) fn build_prelude<'a>(parts: impl Iterator<Item = &'a Part>) -> Option<String> {
    let resolvers = parts.filter_map(|part| match part {
        Part::Command(words) if is_guarded_inspection(words) => Some(words[0].resolver),
        _ => None,
    });
    let export = match resolvers.max()? {
        // This fails unless the outer shell is bash, and the command is then not run.
        Resolver::NestedBash => "export -f git || exit 126\n",
        Resolver::OuterShell | Resolver::Path => "",
    };
    Some(quote::bare_script(include_str!("git_guard.sh")) + export)
}
