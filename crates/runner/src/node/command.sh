# shellcheck shell=sh
# The last steps of the process that becomes a run's command.

# Makes this process the one that a stop ends. A stop notes itself and then reads the record, so one of the two sees the other.
# announce [FACTS]: a spare has its own lines ready.
announce() {
    [ -n "${1-}" ] || { identify self && set -- "command $_process"; }
    note "$1"
    read_record
    [ -z "$_sweeper" ] || exit 143
}

# Marks this process and all its descendants. Linux does not enforce RLIMIT_LOCKS, shows it in /proc/PID/limits, and keeps it
# across fork, exec and setsid. Only root can raise the hard limit; a nested run sets the soft limit alone.
# shellcheck disable=SC3045 # the option is -x in bash and BusyBox, and -w in dash
mark_process() {
    for _option in -x -w; do
        ulimit -S "$_option" unlimited && ulimit "$_option" "2$_marker"
        ulimit -S "$_option" "1$_marker" && return
    done
}

become_command() {
    if ! cd "$HOME" || ! CDPATH='' cd "$1"; then
        note nowhere
        exit 125
    fi
    [ "$7" = helper ] || eval "$_login_variables"
    if [ -n "$_image" ]; then
        choose_engine || { note engineless && exit 125; }
    elif [ "$7" = terminal ] && ! script -V; then
        note unscripted
        exit 125
    fi
    # The sandbox's helper must outlive a stop, to report the exit code. The sandbox marks the command itself.
    if [ "$7" != helper ]; then
        [ -z "$_marker" ] || mark_process
        printf '%s\n' "$PWD" >"$_root/$_id/directory"
    fi
    [ -z "$_mode" ] || { clock && note "start $_now"; }
    [ "$4" = 0 ] || exec <"$_root/$_id/stdin"
    exec >&5 2>&6 3>&- 5>&- 6>&-
    if [ "$7" = helper ]; then
        [ -z "$6" ] || eval "export $6"
        exec "${RUNWARD_HELPER:?}" sandbox enter "$_root/$_id"
    fi
    # Background work ignores these two, and the command would inherit that. This helps in bash; see choose_launcher.
    trap : INT QUIT
    _variables="PYTHONUNBUFFERED=\"\${PYTHONUNBUFFERED-1}\" $6"
    [ -z "$_image" ] || become_container "$5"
    [ -z "$_cards" ] || pin_cards
    _variables="$_variables RUNWARD_RUN_ID=$_id"
    # shellcheck disable=SC2086 # programs with their options
    if [ "$7" = terminal ]; then
        # script runs its line with SHELL, which may be fish. The command travels in a variable, to need no quoting.
        set -- "TERM=xterm $_variables _login=\"\$SHELL\" SHELL=/bin/sh _line=\"\$2\"" "$5" $_launcher "$(command -v script)" \
            -qefc "stty cols 120 rows 40; SHELL=\$_login; set -- \"\$_line\"; unset _login _line; exec $_shell -c \"\$1\"" /dev/null
    else
        set -- "$_variables" '' $_launcher $_shell -c "$5"
    fi
    eval "export $1"
    shift 2
    exec "$@"
}

# be_spare ROOT ID FACTS SHELL: what a new shell needs for those, when it is in the command's session already.
be_spare() {
    set -f
    _root=$1 _id=$2 _own_facts=$3 _shell=$4 _launcher='' _login_variables='' _mode='' _image=''
}
