# shellcheck shell=sh
# Closes the record of a run whose command has exited.

# Whether a stop or a timeout is terminating the run whose record was read.
is_stopping() {
    [ -n "$_sweeper" ] && [ "$_run_boot" = "$_boot" ] && alive "$_sweeper"
}

# Reads the record once no stop is active.
wait_for_stop() {
    read_record
    wait_while_stopping
}

wait_while_stopping() {
    for _pause in 0.02 0.03 0.05 0.1; do
        is_stopping || return 0
        sleep "$_pause"
        read_record
    done
    while is_stopping; do
        sleep 0.25
        read_record
    done
}

# Sets _left to up to 40 of the run's processes in _tree, as ` PID:START:NAME`.
select_remaining_processes() {
    _left='' _count=0
    for _member in $_tree; do
        case $_member in *":$_id:"*) [ $((_count += 1)) -gt 40 ] || _left="$_left ${_member%:*:*}" ;; esac
    done
}

# Writes the line after which the run counts as ended.
close_record() {
    select_remaining_processes
    note "done$_left"
    echo "ended $_id $_written" >&3
    wake_waiters
}

# Wakes the runs that wait for this run or for its GPUs.
wake_waiters() {
    [ -z "$_cards" ] || echo 1<>"$_state/bell"
    wake_followers
}

wake_followers() {
    [ -d "$_root/$_id/followers" ] || return 0
    set +f
    set -- "$_root/$_id"/followers/*
    set -f
    for _follower; do [ ! -p "$_follower" ] || echo 1<>"$_follower"; done
}

# finalize_exited_runs ID...: closes the record of each command that has exited while another process holds its output
# open, or whose wrapper died before it had copied all output.
finalize_exited_runs() {
    for _finalize_pause in 0.1 0.2 0.5 1 3; do
        sleep "$_finalize_pause"
        _scan_runs=$(for _id; do ! needs_finalization || print_scan_run started; done)
        [ -n "$_scan_runs" ] || return 0
        list_processes
        for _id; do
            # A live wrapper may close the record at any time, so test for it before the record is read again.
            needs_finalization || continue
            _is_truncated=''
            [ -z "$_outer" ] || { [ "$_run_boot" = "$_boot" ] && alive "$_outer"; } || _is_truncated=1
            needs_finalization || continue
            [ -z "$_is_truncated" ] || note dropped
            select_remaining_processes
            if [ -n "$_is_truncated$_left" ] || [ "$_finalize_pause" = 3 ]; then close_record; fi
        done
    done
}

# The pump passes a run on again when its stop has finished.
needs_finalization() {
    read_record && [ -z "$_done" ] && ! is_stopping
}
