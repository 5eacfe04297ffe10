//! Walks the syntax tree.

use brush_parser::ParserOptions;
use brush_parser::ast::{
    AssignmentName, Command, CommandPrefixOrSuffixItem as Item, CompoundCommand, CompoundList,
    IoFileRedirectKind, IoFileRedirectTarget, IoRedirect, RedirectList, SimpleCommand,
};

use super::{Analysis, Input, Part, nesting};
use crate::word::{Resolver, UNKNOWN, Word};

impl Analysis {
    pub(super) fn line(&mut self, line: &str, stdin: Input<'_>) {
        self.parsed += line.len();
        if self.depth >= nesting::LINES
            || self.parsed > nesting::BYTES
            || !nesting::expansions_are_shallow(line)
        {
            return self.unknown(line, "is too long or too deeply nested to be judged");
        }
        let options = ParserOptions::default();
        // The tokenizer loops for ever if the text ends between words while a here-document with an empty delimiter is
        // due. So the text gets a last word, of the one character that none of it can have.
        let ended = format!("{}\n{UNKNOWN}", line.replace(UNKNOWN, "\u{fffd}"));
        let mut tokens =
            brush_parser::uncached_tokenize_str(&ended, &options.tokenizer_options()).unwrap_or_default();
        if tokens.pop().is_none_or(|last| !last.to_str().chars().eq([UNKNOWN])) {
            return self.unknown(line, "does not parse as a shell line");
        }
        if !nesting::blocks_are_shallow(&tokens) {
            return self.unknown(line, "is too deeply nested to be judged");
        }
        let Ok(program) = brush_parser::parse_tokens(&tokens, &options) else {
            return self.unknown(line, "does not parse as a shell line");
        };
        self.depth += 1;
        program.complete_commands.iter().for_each(|list| self.list(list, stdin));
        self.depth -= 1;
    }

    fn list(&mut self, list: &CompoundList, stdin: Input<'_>) {
        for (_, pipeline) in list.0.iter().flat_map(|item| item.0.iter()) {
            let resolver = self.resolver;
            // `time` is a keyword in bash, but a program in other shells.
            if pipeline.timed.is_some() {
                self.resolver = Resolver::Path;
            }
            for (position, command) in pipeline.seq.iter().enumerate() {
                let echoed = match self.parts.last() {
                    Some(Part::Command(words))
                        if position > 0 && ["echo", "printf"].contains(&words[0].name()) =>
                    {
                        Some(words[1..].iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join("\n"))
                    }
                    _ => None,
                };
                let piped = echoed.as_deref().map_or(Input::Unknown, Input::Echoed);
                self.command(command, if position == 0 { stdin } else { piped });
            }
            self.resolver = resolver;
        }
    }

    fn command(&mut self, command: &Command, stdin: Input<'_>) {
        match command {
            Command::Simple(simple) => self.simple(simple, stdin),
            Command::Compound(compound, redirects) => {
                let mut given = None;
                self.redirects(redirects.as_ref(), &mut given);
                self.compound(compound, input(given.as_ref(), stdin));
            }
            Command::Function(function) => {
                self.parts.push(Part::Other(format!("{}() {{…}}", function.fname.value)));
                self.redirects(function.body.1.as_ref(), &mut None);
                self.compound(&function.body.0, Input::Unknown);
            }
        }
    }

    fn compound(&mut self, compound: &CompoundCommand, stdin: Input<'_>) {
        let lists = match compound {
            CompoundCommand::BraceGroup(group) => vec![&group.list],
            CompoundCommand::Subshell(subshell) => vec![&subshell.list],
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                vec![&clause.0, &clause.1.list]
            }
            CompoundCommand::IfClause(clause) => {
                let elses = clause
                    .elses
                    .iter()
                    .flatten()
                    .flat_map(|branch| branch.condition.iter().chain([&branch.body]));
                [&clause.condition, &clause.then].into_iter().chain(elses).collect()
            }
            CompoundCommand::ForClause(clause) => {
                self.assignment(&clause.variable_name);
                let mut values = Vec::new();
                for value in clause.values.iter().flatten() {
                    let word = self.word(&value.value);
                    if !word.is_known() {
                        self.parts.push(Part::Other(format!("for … in {}", value.value)));
                    }
                    values.push(word.best_known_text().to_owned());
                }
                // Path rules split a word at colons, so they match each of the values.
                self.set_variable(&clause.variable_name, &values.join(":"));
                vec![&clause.body.list]
            }
            CompoundCommand::CaseClause(clause) => {
                let patterns = clause.cases.iter().flat_map(|case| &case.patterns);
                patterns.chain([&clause.value]).for_each(|word| drop(self.word(&word.value)));
                self.parts.push(Part::Other("case … esac".into()));
                clause.cases.iter().filter_map(|case| case.cmd.as_ref()).collect()
            }
            CompoundCommand::Arithmetic(arithmetic) => return self.expression(&arithmetic.expr.value),
            CompoundCommand::ExtendedTest(test) => return self.expression(&test.to_string()),
            CompoundCommand::ArithmeticForClause(clause) => {
                let expressions = [&clause.initializer, &clause.condition, &clause.updater];
                expressions.into_iter().flatten().for_each(|expression| self.expression(&expression.value));
                vec![&clause.body.list]
            }
            CompoundCommand::Coprocess(coprocess) => {
                self.parts.push(Part::Other("coproc".into()));
                return self.command(&coprocess.body, Input::Unknown);
            }
        };
        lists.into_iter().for_each(|list| self.list(list, stdin));
    }

    fn simple(&mut self, simple: &SimpleCommand, stdin: Input<'_>) {
        let (mut words, mut given, first) = (Vec::new(), None, self.parts.len());
        for item in simple.prefix.iter().flat_map(|prefix| &prefix.0) {
            if let Item::AssignmentWord(assignment, word) = item {
                let (AssignmentName::VariableName(name) | AssignmentName::ArrayElementName(name, _)) =
                    &assignment.name;
                self.assignment(name);
                let is_scalar =
                    word.value.strip_prefix(&format!("{name}=")).is_some_and(|value| !value.starts_with('('));
                if !self.read_assignment(&word.value).is_known() || !is_scalar {
                    self.parts.push(Part::Other(word.value.clone()));
                }
            } else {
                self.item(item, &mut words, &mut given);
            }
        }
        words.extend(simple.word_or_name.as_ref().map(|name| self.word(&name.value)));
        let mut may_be_over = false;
        for item in simple.suffix.iter().flat_map(|suffix| &suffix.0) {
            match item {
                Item::IoRedirect(IoRedirect::OutputAndError(..)) => may_be_over = true,
                Item::IoRedirect(_) => {}
                _ if may_be_over => self.unknown(&simple.to_string(), "is one command to bash and two to sh"),
                _ => {}
            }
            self.item(item, &mut words, &mut given);
        }
        let items = simple
            .prefix
            .iter()
            .flat_map(|prefix| &prefix.0)
            .chain(simple.suffix.iter().flat_map(|suffix| &suffix.0));
        let is_emptying =
            |item| matches!(item, &Item::IoRedirect(IoRedirect::File(_, IoFileRedirectKind::Write, _)));
        if words.iter().all(|word| word.text == ":")
            && items.into_iter().any(is_emptying)
            && let Some(Part::Write(path)) = self.parts[first..].last()
        {
            self.parts.push(Part::Command(vec![Word::plain("truncate"), path.clone()]));
        }
        self.program(&words, input(given.as_ref(), stdin));
    }

    fn item(&mut self, item: &Item, words: &mut Vec<Word>, given: &mut Option<Word>) {
        match item {
            Item::Word(word) => words.push(self.word(&word.value)),
            Item::AssignmentWord(_, word) => words.push(self.read_assignment(&word.value)),
            Item::IoRedirect(redirect) => self.redirect(redirect, given),
            Item::ProcessSubstitution(_, subshell) => {
                self.list(&subshell.list, Input::Unknown);
                words.push(Word::unknown());
            }
        }
    }

    fn redirects(&mut self, redirects: Option<&RedirectList>, given: &mut Option<Word>) {
        redirects.iter().flat_map(|list| &list.0).for_each(|redirect| self.redirect(redirect, given));
    }

    /// Notes a redirection, and sets `given` to the text that it feeds to the command.
    fn redirect(&mut self, redirect: &IoRedirect, given: &mut Option<Word>) {
        // To sh, a number of two digits is an argument.
        if let IoRedirect::File(Some(10..), ..) | IoRedirect::HereDocument(Some(10..), _) = redirect {
            self.parts.push(Part::Other(redirect.to_string()));
        }
        let (path, reads) = match redirect {
            IoRedirect::HereString(_, word) => {
                let text = self.word(&word.value);
                return self.feed(text, given);
            }
            IoRedirect::HereDocument(_, here) => {
                let text = &here.doc.value;
                let text = if here.requires_expansion { self.document(text) } else { Word::plain(text) };
                return self.feed(text, given);
            }
            IoRedirect::File(_, _, IoFileRedirectTarget::Fd(_)) => return,
            IoRedirect::File(_, _, IoFileRedirectTarget::ProcessSubstitution(_, subshell)) => {
                *given = Some(Word::unknown());
                return self.list(&subshell.list, Input::Unknown);
            }
            IoRedirect::File(_, _, IoFileRedirectTarget::Duplicate(word))
                if ["0", "1", "2", "-"].contains(&word.value.as_str()) =>
            {
                return;
            }
            IoRedirect::File(
                _,
                kind,
                IoFileRedirectTarget::Filename(path) | IoFileRedirectTarget::Duplicate(path),
            ) => (path, matches!(kind, IoFileRedirectKind::Read | IoFileRedirectKind::DuplicateInput)),
            IoRedirect::OutputAndError(path, _) => (path, false),
        };
        match (self.word(&path.value), reads) {
            (path, _) if path.text == "/dev/null" => {}
            (path, false) if ["/dev/stdout", "/dev/stderr"].contains(&path.text.as_str()) => {}
            (path, false) => self.parts.push(Part::Write(path)),
            (path, true) => {
                *given = Some(Word::unknown());
                self.parts.push(Part::Read(path));
            }
        }
    }

    fn feed(&mut self, text: Word, given: &mut Option<Word>) {
        if !text.is_known() {
            self.parts.push(Part::Other(format!("<< {UNKNOWN}")));
        }
        *given = Some(text);
    }
}

fn input<'a>(given: Option<&'a Word>, inherited: Input<'a>) -> Input<'a> {
    given.map_or(inherited, |word| if word.is_known() { Input::Text(&word.text) } else { Input::Unknown })
}
