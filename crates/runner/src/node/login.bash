# shellcheck shell=bash
# Performs a login in `bash --noprofile -lic`, and saves its environment. It sources the startup files itself, so that
# it learns which files they source, and can save the environment when one of them exits or starts another program.
#
# Arguments: DIRECTORY SETUP. Files in DIRECTORY:
#   login, setup  Shell code that sets the umask, the soft limits and the variables, before and after SETUP. Each exists only if it is complete.
#   functions     The functions that change an environment.
#   files         The quoted paths of the files that were sourced.
#   pid, error, setup.log

set +H +m
unset HISTFILE
_runward_directory=$1
_runward_setup=$2
set --
echo "$$" >|"$_runward_directory/pid"
compgen -e >|"$_runward_directory/inherited"
declare -A _runward_files

_runward_quote() {
    local quote="'"
    printf "'%s'" "${1//$quote/"$quote\\$quote$quote"}"
}

_runward_print_environment() {
    local _runward_name
    umask -p
    for _runward_name in c d l n s t v; do
        printf 'ulimit -S -%s ' "$_runward_name"
        ulimit -S "-$_runward_name"
    done
    while IFS= read -r _runward_name; do
        case $_runward_name in
        _ | _[a-z]* | HOME | PWD | OLDPWD | TERM | BASH_ENV | IFS | UID | EUID | PPID | OPTIND) continue ;;
        SHELLOPTS | BASHOPTS | PS1 | PROMPT_COMMAND) continue ;;
        esac
        if [ -z "${!_runward_name+1}" ]; then
            echo "unset $_runward_name"
        else
            printf 'export %s=' "$_runward_name"
            _runward_quote "${!_runward_name}"
            echo
        fi
    done <"$_runward_directory/names"
}

# _runward_save_environment FILE
_runward_save_environment() {
    local _runward_name
    {
        compgen -e
        while IFS= read -r _runward_name; do
            [ -n "${!_runward_name+1}" ] || echo "$_runward_name"
        done <"$_runward_directory/inherited"
    } >|"$_runward_directory/names"
    _runward_print_environment >|"$_runward_directory/variables" &&
        command -p mv -f "$_runward_directory/variables" "$_runward_directory/$1"
}

_runward_save_functions() {
    local _runward_name
    local IFS=$'\n'
    for _runward_name in $(compgen -A function); do
        case $_runward_name in
        conda | mamba | micromamba | __conda_* | __mamba_* | pyenv) declare -f "$_runward_name" ;;
        module | ml | _module_raw | _mlshdbg | spack | _spack_shell_wrapper) declare -f "$_runward_name" ;;
        esac
    done
    [ -z "${BASH_ENV-}" ] || declare -F module >/dev/null || printf '. %q\n' "$BASH_ENV"
}

# Adds the variables of the account's own shell, or of the shell that a startup file starts, whose startup files bash does not read.
_runward_import_login_shell() {
    local _runward_variable
    local _runward_file=$_runward_directory/shell
    # shellcheck disable=SC2016 # expanded by that shell
    local _runward_command='/usr/bin/env -0 >"$_runward_file"'
    local _runward_options=(-i -c "$_runward_command")
    local _runward_shell=${_runward_next_shell:-$SHELL}
    [ -x "$_runward_shell" ] || return 0
    case ${_runward_shell##*/} in
    fish) ;;
    zsh)
        # This file runs first, and saves the variables if a later file exits or starts another program.
        # shellcheck disable=SC2016 # expanded by zsh
        printf '%s\n' 'unset ZDOTDIR' 'zshexit() { [[ -e $_runward_file ]] || '"$_runward_command"'; }' \
            'TRAPDEBUG() { if [[ $ZSH_DEBUG_CMD = *exec\ [0-9\<\>\&\{]* ]]; then disable -f exec; else enable -f exec; fi; }' \
            'exec() { (( ZSH_SUBSHELL )) || { zshexit; kill -KILL $$; }; builtin exec "$@"; }' \
            '[[ ! -r ~/.zshenv ]] || . ~/.zshenv' >|"$_runward_directory/.zshenv"
        ;;
    tcsh | csh)
        # With -c it sets no prompt, which its startup files test for. With any option it skips ~/.login.
        _runward_options=(-i)
        _runward_command="unset savehist; test -r ~/.login && source ~/.login"$'\n'$_runward_command
        ;;
    *) return 0 ;;
    esac
    # The command is also on stdin, for a shell that a startup file replaces with another.
    printf '\n\n\n\n%s\n' "$_runward_command" |
        ZDOTDIR=$_runward_directory _runward_file=$_runward_file builtin exec -l "$_runward_shell" "${_runward_options[@]}"
    if [ ! -s "$_runward_file" ]; then
        echo "its shell $_runward_shell ends before it runs a command" >|"$_runward_directory/error"
        return 1
    fi
    while IFS= read -rd '' _runward_variable; do
        case $_runward_variable in
        _* | SHLVL=* | PWD=* | OLDPWD=* | "ZDOTDIR=$_runward_directory") ;;
        *) export "${_runward_variable?}" ;;
        esac
    done <"$_runward_file"
}

_runward_finish() {
    local _runward_path
    _runward_is_finishing=1
    builtin trap - EXIT
    set +eu
    if _runward_import_login_shell && _runward_save_environment login && builtin cd "$HOME" &&
        eval "$_runward_setup"$'\n''[ $? = 0 ]' >|"$_runward_directory/setup.log" 2>&1; then
        builtin trap - DEBUG
        for _runward_path in "${!_runward_files[@]}"; do
            [ -f "$_runward_path" ] && _runward_quote "$_runward_path" && printf ' '
        done >|"$_runward_directory/files"
        _runward_save_functions >|"$_runward_directory/functions"
        _runward_save_environment setup
    fi
    # `exit` would run ~/.bash_logout, which may stop an agent that the environment refers to.
    builtin exec /bin/sh -c :
}

_runward_finish_in_login_shell() {
    [ "$BASHPID" != "$$" ] || [ -n "${_runward_is_finishing-}" ] || _runward_finish
}

_runward_intercept_exec() {
    local _runward_argument
    for _runward_argument; do
        case ${_runward_argument##*/} in zsh | fish | tcsh | csh) _runward_next_shell=$(type -P "$_runward_argument") ;; esac
    done
    _runward_finish_in_login_shell
    builtin exec "$@"
}

exit() {
    local _runward_status=$?
    _runward_finish_in_login_shell
    builtin exit "${1:-$_runward_status}"
}

logout() {
    exit "$@"
}

# _runward_watch_command LAST_ARGUMENT: runs before each command.
# shellcheck disable=SC2317 # startup files call exec
_runward_watch_command() {
    _runward_files[${BASH_SOURCE[1]:-.}]=''
    # A sourced file without commands is known only as the previous command's last argument.
    [ -z "${_runward_has_sourced-}" ] || _runward_files[${1:-.}]=''
    _runward_has_sourced=''
    case $BASH_COMMAND in
    '. '* | 'source '*) _runward_has_sourced=1 ;;
    # Redirections last only if `exec` is the builtin.
    'exec '[0-9\<\>\&\{]*) unset -f exec ;;
    'command exit'* | 'builtin exit'* | 'command exec '[!0-9\<\>\&\{]* | 'builtin exec '[!0-9\<\>\&\{]*) _runward_finish_in_login_shell ;;
    *'exec '*) exec() { _runward_intercept_exec "$@"; } ;;
    esac
    return 0
}

# The startup files must not replace the two traps below. Their own traps would not affect the environment.
trap() {
    # shellcheck disable=SC2064 # passes the caller's arguments on
    [ "$BASHPID" = "$$" ] || builtin trap "$@"
}

builtin trap _runward_finish EXIT
set -o functrace
builtin trap '_runward_watch_command "$_"' DEBUG

# shellcheck source=/dev/null
[ ! -r /etc/profile ] || . /etc/profile
for _runward_profile in ~/.bash_profile ~/.bash_login ~/.profile; do [ ! -r "$_runward_profile" ] || break; done
# shellcheck source=/dev/null
[ ! -r "$_runward_profile" ] || . "$_runward_profile"
_runward_finish
