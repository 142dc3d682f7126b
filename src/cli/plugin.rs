//! The command line as kubectl's users write it, and the two names by which kubectl runs this binary.

use std::{ffi::OsString, path::Path};

use clap::{Arg, Parser};

const PLUGIN: &str = "kubectl-rollcall";
const COMPLETER: &str = "kubectl_complete-rollcall";
/// The last line of a completion tells the shell whether to offer files as well.
const WITH_FILES: &str = ":0";
const WITHOUT_FILES: &str = ":4";

pub(super) enum Call<C> {
    Run(C),
    /// What to print for kubectl's completion.
    Complete(String),
}

pub(super) fn parse<C: Parser>(mut args: impl Iterator<Item = OsString>) -> Result<Call<C>, clap::Error> {
    let program = args.next().unwrap_or_default();
    let (mut cli, mut words) = (C::command(), args.collect::<Vec<_>>());
    match Path::new(&program).file_stem().and_then(|name| name.to_str()) {
        Some(COMPLETER) => return Ok(Call::Complete(complete(cli, words))),
        Some(PLUGIN) => cli = as_plugin(cli),
        _ => {}
    }
    put_command_first(&cli, &mut words);
    C::from_arg_matches(&cli.try_get_matches_from([program].into_iter().chain(words))?).map(Call::Run)
}

/// Usage and examples as they are typed.
fn as_plugin(cli: clap::Command) -> clap::Command {
    // The completion script is for the command `rollcall`, so it is of no use to the plugin.
    let cli = cli.mut_subcommand("completions", |command| command.hide(true));
    let calls: Vec<_> =
        cli.get_subcommands().map(|command| format!("rollcall {}", command.get_name())).collect();
    let retold = |command: clap::Command| {
        let Some(help) = command.get_after_help().map(ToString::to_string) else { return command };
        command
            .after_help(calls.iter().fold(help, |help, call| help.replace(call, &format!("kubectl {call}"))))
    };
    retold(cli).mut_subcommands(retold).bin_name("kubectl rollcall")
}

/// The flag that this word is, if the next word is its value.
fn awaits_value<'a>(command: &'a clap::Command, word: &OsString) -> Option<&'a Arg> {
    let is_named = |flag: &&Arg| {
        flag.get_long().is_some_and(|long| *word == *format!("--{long}"))
            || flag.get_short().is_some_and(|short| *word == *format!("-{short}"))
    };
    command.get_arguments().find(is_named).filter(|flag| flag.get_action().takes_values())
}

/// Makes `-n shop status` mean `status -n shop`, as it does for kubectl.
fn put_command_first(cli: &clap::Command, words: &mut [OsString]) {
    let mut at = 0;
    while let Some(word) = words.get(at).filter(|word| word.as_encoded_bytes().starts_with(b"-")) {
        if ["--", "-h", "--help", "-V", "--version"].iter().any(|own| word == own) {
            return;
        }
        at += 1 + usize::from(cli.get_subcommands().any(|command| awaits_value(command, word).is_some()));
    }
    if words.get(at).is_some_and(|word| cli.find_subcommand(word).is_some()) {
        words[..=at].rotate_right(1);
    }
}

/// The last word is the one being typed.
fn complete(cli: clap::Command, mut words: Vec<OsString>) -> String {
    let mut cli = as_plugin(cli);
    cli.build();
    let partial = words.pop().unwrap_or_default().to_string_lossy().into_owned();
    put_command_first(&cli, &mut words);
    let command = words.first().and_then(|word| cli.find_subcommand(word));
    let flag = command.zip(words.last()).and_then(|(command, word)| awaits_value(command, word));
    let is_path = |arg: &Arg| {
        matches!(
            arg.get_value_hint(),
            clap::ValueHint::AnyPath | clap::ValueHint::FilePath | clap::ValueHint::DirPath
        )
    };
    let (choices, files): (Vec<_>, _) = match (command, flag) {
        (_, Some(flag)) => (
            flag.get_possible_values().iter().map(|value| (value.get_name().to_owned(), None)).collect(),
            is_path(flag),
        ),
        (Some(command), None) if partial.starts_with('-') => {
            let flags = command.get_arguments().filter(|flag| !flag.is_hide_set());
            (
                flags.filter_map(|flag| Some((format!("--{}", flag.get_long()?), flag.get_help()))).collect(),
                false,
            )
        }
        (Some(command), None) => (Vec::new(), command.get_positionals().any(is_path)),
        (None, None) => {
            let commands = cli.get_subcommands().filter(|command| !command.is_hide_set());
            (commands.map(|command| (command.get_name().to_owned(), command.get_about())).collect(), false)
        }
    };
    let lines = choices.into_iter().filter(|(choice, _)| choice.starts_with(&partial));
    let lines = lines.map(|(choice, help)| help.map(|help| format!("{choice}\t{help}")).unwrap_or(choice));
    lines.chain([if files { WITH_FILES } else { WITHOUT_FILES }.to_owned()]).collect::<Vec<_>>().join("\n")
}
