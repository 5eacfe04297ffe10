# shellcheck shell=sh
# Starts a run under a wrapper that needs nothing more from the connection.

# start ID OUT ERR DOUBT DIRECTORY LIMIT GRACE STDIN COMMAND VARIABLES pipes|terminal|helper MASKS
# OUT and ERR are the bytes that the client has already. An earlier attempt may have been made DOUBT hundredths of a
# second ago. STDIN counts the bytes that _stdin has in base64. VARIABLES are quoted assignments.
# MASKS is a script for sed that hides the secrets among them.
# _mode is empty, queued or batch, and _plan has the assignments that say what more the run needs. _start_marker is the run's
# process marker, or empty. _quoted has the arguments from
# DIRECTORY on once more, quoted, if a spare may take the run.
start() {
    _id=$1
    jobs >/dev/null # lets the shell forget finished wrappers
    clock
    if [ "$4" -gt "$_now" ]; then
        # This machine has booted since then, and a crash may have taken that attempt's claim with it.
        watch "$1" "$2" "$3"
        return
    fi
    private_root
    # A spare would write to files that someone has removed.
    [ -e "$_root/$_id/stdout" ] && [ -e "$_root/$_id/stderr" ] || _quoted=''
    if ! claim; then
        if [ -e "$_root/$_id/record" ]; then watch "$1" "$2" "$3"; else refuse && rmdir "$_root/$_id"; fi
        dismiss_spare
        return
    fi
    shift 4
    [ $((_now - _counted)) -lt 1000 ] || count_memory_kills
    if note "claim 1 $_boot $_host $_own_session $_own_process $_now $_mode${_start_marker:+
marker $_start_marker}" &&
        true >>"$_root/$_id/stdout" && true >>"$_root/$_id/stderr" &&
        printf '%s\n' "$5" >"$_root/$_id/command" &&
        { [ "$4" = 0 ] || echo "$_stdin" | base64 -d >"$_root/$_id/stdin"; }; then
        _stdin=''
        echo "launched $_id" >&3
        if ! hand_over "$2" "$3"; then { detach && launch "$@"; } & fi
    else
        refuse
        rm -rf "${_root:?}/$_id"
    fi
    dismiss_spare
}

refuse() {
    echo "unwritable $_id $_root" >&4
}

# With redirections on a function's call, a shell would keep copies of these.
detach() {
    exec </dev/null 4>&- 9>&-
}

launch() {
    eval "$_plan"
    if [ -n "$_unready" ]; then
        if [ "$_login" = failed ]; then remark login_failed "$_unready"; else remark unready "$_unready"; fi
        give_up
        exit
    fi
    if [ "$_mode" = batch ]; then submit "$@"; else wrap "$@"; fi
}

count_memory_kills() {
    _kills=$(grep '^oom_kill ' /proc/vmstat) _counted=$_now
}

wrap() {
    identify self
    _wrapper=$_process _first_pid=${_process%:*}
    [ "$_mode" = spare ] || note "outer $_process"
    if [ "$_mode" = queued ]; then
        (await_turn) || { give_up && return; }
        read_record
        count_memory_kills
        clock
    fi
    _is_unused=''
    execute "$@"
    if [ -n "$_is_unused" ]; then
        remove_spare
        return
    fi
    [ -n "$_exited" ] || return
    case $_facts in
    *';alone '* | *';stop 0:0;'*) ;;
    *) if has_newer_processes "$7"; then find_run_processes; fi ;;
    esac
    close_record
}

# Ends a run whose command will not start.
give_up() {
    clock
    note "exit 125 $_now"
    wait_for_stop
    close_record
    true
}

execute() {
    if [ "$2" != 0 ]; then enforce_limit "$2" "$3" & fi
    if [ -n "$_gpus" ]; then sample 3>&- & fi
    open_output
    _has_output=$?
    if [ "$_mode" = spare ]; then
        { [ "$_has_output" = 0 ] && exec 7>&- 8>&- && await_order "$7"; } &
        enlist "${_wrapper%:*} $_copiers $!"
    else
        note "wrapper $_wrapper"
        {
            [ "$_has_output" = 0 ] || { note pipeless; exit 125; }
            exec >/dev/null 7>&- 8>&- && trap - TERM && announce && become_command "$@"
        } &
    fi
    exec 5>&- 6>&- 9<&-
    wait "$!"
    _code=$?
    [ "$_mode" != spare ] || is_used || { await_output ''; return; }
    [ -z "$_image" ] || { read_record && remove_container; }
    [ "$_code" != 137 ] || [ "$(grep '^oom_kill ' /proc/vmstat)" = "$_kills" ] || note starved
    clock
    until note "exit $_code $_now" || [ ! -d "$_root/$_id" ]; do sleep 1; done
    wake_waiters
    [ "$_mode" != batch ] || end_leftovers "$3"
    await_output "$8"
    if [ "$_mode" = spare ]; then read_on; else read_record; fi
    wait_while_stopping
}

has_remaining_process() {
    for _member in $_tree; do alive "$_member" && return; done
    ! find_run_processes || [ -n "$_tree" ]
}

# enforce_limit SECONDS GRACE. It also ends what the command has left running.
enforce_limit() {
    _deadline=$((_now + $1 * 100))
    while clock && [ "$_now" -lt "$_deadline" ]; do
        _pause=$(((_deadline - _now + 99) / 100))
        _before=$_now
        sleep $((_pause > 5 ? 5 : _pause))
        clock
        # The time for which Slurm suspends a job does not count.
        [ "$_mode" != batch ] || [ $((_now - _before)) -lt 1000 ] || _deadline=$((_deadline + _now - _before - 500))
        read_record || return
        case $_done$_left in
        1*:*) has_remaining_process || return ;;
        1*) return ;;
        esac
    done
    identify self
    note "timeout $_process"
    read_record
    terminate_run "$2"
}
