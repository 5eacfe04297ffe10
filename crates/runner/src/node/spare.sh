# shellcheck shell=sh
# A spare is a wrapper that is started ahead, for an id that the client has yet to give out. All its processes are there
# when the command comes, which then starts in the time of one program. It has a directory, and no claim.

# reserve ID pipes|helper
reserve() {
    exec 9>&-
    _id=$1 _spare='' _mode=spare _spare_is_outdated=''
    [ -z "$_unready" ] && [ -n "$_tells_pids" ] || return
    _spare_streams=$2
    # shellcheck disable=SC2094 # the ends of a pipe
    if mkdir "$_root/$1" && true >>"$_root/$1/stdout" && true >>"$_root/$1/stderr" && echo "$$" >"$_root/$1/spare" &&
        open_pipe && command exec 8</proc/self/fd/7 9>/proc/self/fd/7 && exec 7<&-; then
        _spare=$1
        { detach && exec 9<&8 8<&- && wrap . 0 0 0 '' '' "$2" ''; } &
        identify "$!"
        _spare_wrapper=$_process
        exec 8<&-
        [ "$2" = helper ] || tell_spare "${_last_steps:?}"'be_spare "$@"'
    else
        (remove_spare) # which spares a run that another connection has started under this id meanwhile
    fi
}

# enlist PIDS: notes a spare's shells, since the run could not do without any of them.
enlist() {
    # shellcheck disable=SC2086 # a list
    printf '%s\n' $1 >>"$_root/$_id/spare"
}

is_whole() {
    while read -r _member; do [ -e "/proc/$_member/exe" ] || return; done <"$_root/$_id/spare"
}

# The record goes last, so a start that finds the directory taken can wait and make it anew.
remove_spare() {
    make_record && cd "$_root/$_id" && rm -f spare stdout stderr record && cd .. && rmdir "$_id"
}

# It fails if the spare has been killed.
tell_spare() {
    trap '' PIPE
    printf '%s\n' "$1" >&9
    set -- "$?"
    trap - PIPE
    return "$1"
}

# hand_over LIMIT GRACE: has the spare run the command that was just claimed, if it is the one for it.
hand_over() {
    [ -n "$_quoted" ] && [ "$_id" = "$_spare" ] && [ -z "$_spare_is_outdated" ] && is_whole || return
    if [ "$1" != 0 ]; then { detach && enforce_limit "$1" "$2"; } & fi
    read -r _ _ _ _ _last_pid </proc/loadavg
    set -- "spare $_last_pid $_kills"
    [ "$_spare_streams" = helper ] || set -- "{ announce \"\$_own_facts
$1\" && become_command $_quoted </dev/null; }"
    tell_spare "$1" || return
    # Should it die before it has read that, the run must not seem to be in this shell's care.
    note "outer $_spare_wrapper"
    true
}

dismiss_spare() {
    [ "$_id" != "$_spare" ] || exec 9>&-
}

# await_order pipes|helper: becomes the program that reads from the shell that takes requests, and ends if that says nothing.
await_order() {
    identify self
    _own_facts="wrapper $_wrapper
command $_process"
    exec <&9 9<&-
    if [ "$1" = helper ]; then
        exec "${RUNWARD_HELPER:?}" sandbox enter "$_root/$_id" "$_own_facts" >&5 2>&6 3>&- 5>&- 6>&-
    fi
    eval "$_login_variables"
    trap : INT QUIT
    # shellcheck disable=SC2086 # programs with their options
    exec $_launcher /bin/sh -s "$_root" "$_id" "$_own_facts" "$_shell" 5>&5 6>&6 # mksh passes on only those that are named
}

# Whether this spare has had a command; another connection may have run one under its id. It leaves the record open as 4.
is_used() {
    forget_record
    command exec 4<"$_root/$_id/record" && read_facts <&4
    _unfinished=$_key
    case $_facts in *';spare '*) ;; *) _is_unused=1 && exec 4<&- && false ;; esac
}

# Reads what the record has got since then. A shell reads a byte at a time, so all of it would delay a quick command's answer.
read_on() {
    if [ -z "$_unfinished" ]; then read_facts <&4; else read_record; fi
}
