# shellcheck shell=sh
# Terminates the processes of any number of runs, with one process and one series of scans for all of them.
#
# A stop appends `stop PID:START` to each record. While that process lives, the run keeps its GPUs and its record stays
# open. It appends `stop 0:0` as soon as the run has no process left, so a run does not wait for the others.

# stop_runs REQUEST GRACE ID:MARKER...: continues to the end if the connection is lost. Queued runs are killed in the
# order given. Replies `gone ID` for each run that is proven to have no process left.
stop_runs() {
    # Slurm's clients and container engines need the login's environment.
    if [ "$_login" = unread ]; then start_login; else collect_login; fi
    _stop_request=$1 _stop_grace=$2
    shift 2
    for _entry; do
        _id=${_entry%:*}
        # A start that waits for the login has no watch yet, and learns of the stop from this one.
        [ -e "$_root/$_id/record" ] || { claim_or_join && order watch "$_id" 0 0; }
    done
    execute_stop "$@" &
}

execute_stop() {
    exec </dev/null 9>&-
    trap '' PIPE
    identify self
    _stop_process=$_process
    _stop_table=$(for _entry; do record_stop "$_entry"; done)
    case $_stop_table in *'job '*) stop_listed_jobs & ;; esac
    _scan_runs=$_stop_table _stop_has_records=1 _stop_is_in_job=''
    terminate_runs "$_stop_grace"
    case $_stop_table in *' container '*) remove_listed_containers ;; esac
    send_processes "$_stop_request" survivor "$_tree"
    send_command_processes found "$_stop_found"
    send_command_processes killed "$_stop_killed"
    wait
    echo "ok $_stop_request" >&4
}

# send_command_processes LABEL PROCESSES: leaves out the shells that waited in a queue.
send_command_processes() {
    for _member in $2; do
        case $_member in *:KILL) ;; *) send_processes "$_stop_request" "$1" "$_member" ;; esac
    done
}

# record_stop ID:MARKER: records the stop, and prints the run's line of _scan_runs, or `job ID` for a Slurm job.
record_stop() {
    _id=${1%:*}
    forget_record
    {
        read_facts
        # Appending is not atomic over NFS, where a job may be writing.
        [ -z "$_batch" ] || { echo "job $_id" && return; }
        _stop_partial_line=$_key
        note "stop $_stop_process"
        read_facts
    } <"$_root/$_id/record"
    [ -z "$_stop_partial_line" ] || read_record
    _marker=${1#*:}
    is_on_other_host "$_stop_request" && return
    # Without a `wrapper` line the command has not started, and it no longer can: it would read the stop first.
    case $_done${_outer:+outer}$_facts in
    *';wrapper '*) print_scan_run started ;;
    outer*' queued;'*) print_scan_run queued ;;
    *) print_scan_run started ;;
    esac
}

stop_listed_jobs() {
    # shellcheck disable=SC2046 # a list of ids
    set -- $(printf '%s\n' "$_stop_table" | sed -n 's/^job //p')
    [ $# != 0 ] || return 0
    {
        if [ "$_login" != read ] && [ -z "$_login_variables" ]; then
            printf 'failed %s the login environment, which Slurm needs, cannot be read\n' "$@"
            exit
        fi
        stop_jobs "$_stop_grace" "$@"
        printf 'gone %s\n' "$@" # the client ignores this for a job that has failed
    } | while read -r _line; do printf '%s\n' "item $_stop_request $_line"; done >&4
}

remove_listed_containers() {
    for _id in $(printf '%s\n' "$_stop_table" | sed -n 's/^run \([^ ]*\) container .*/\1/p'); do
        read_record && remove_container
    done
}

# terminate_run GRACE: terminates the processes of the run whose record was read, and leaves the survivors in _tree.
terminate_run() {
    _scan_runs=$(print_scan_run started) _stop_has_records=$_sweeper _stop_request='' _stop_is_in_job=$_batch
    terminate_runs "$1"
}

# terminate_runs GRACE: sends TERM, waits up to GRACE seconds, then sends KILL for up to 5 seconds.
# Reads: _scan_runs. Sets: _stop_found, _stop_killed, and _tree to the survivors.
terminate_runs() {
    _tree='' _stop_found='' _stop_killed='' _scan_groups=''
    if [ "$1" != 0 ]; then
        # Only the first scan is followed by TERM, so it must not be one that failed.
        list_processes
        signal_and_release TERM
        _stop_found=$_tree
        clock
        _stop_start=$_now
        while [ -n "$_scan_runs" ] && [ $((_now - _stop_start)) -lt $(($1 * 100)) ]; do
            pause_stop
            if [ -z "$_tree" ] || has_exited_process; then
                scan_processes
                signal_and_release 0
            fi
            clock
        done
    fi
    clock
    _stop_start=$_now
    while [ -n "$_scan_runs" ] && [ $((_now - _stop_start)) -lt 500 ]; do
        scan_processes
        signal_and_release KILL
        _stop_killed=${_stop_killed:-$_tree}
        [ -z "$_scan_runs" ] || pause_stop
        clock
    done
    _stop_found=${_stop_found:-$_stop_killed}
}

# Most processes exit at once, so the pause grows with the time since _stop_start.
pause_stop() {
    case $((_now - _stop_start)) in ?) sleep 0.003 ;; ??) sleep 0.02 ;; *) sleep 0.1 ;; esac
}

has_exited_process() {
    for _member in $_tree; do [ -e "/proc/${_member%%:*}/root" ] || alive "$_member" || return 0; done
    false
}

# signal_and_release TERM|0|KILL: signals the processes of the last scan, and releases the runs that have none.
signal_and_release() {
    # Queued runs go first: a command that exits would pass its GPUs on to them.
    for _member in $_tree; do
        case $_member in *:KILL) kill -s KILL "${_member%%:*}" ;; esac
    done
    case $1 in
    TERM) send_term ;;
    KILL)
        # A signal to a process group also reaches a child that was forked after the scan.
        for _member in $_scan_groups; do kill -s KILL -- "-$_member"; done
        for _member in $_tree; do kill -s KILL "${_member%%:*}"; done
        ;;
    esac
    for _entry in $_scan_empty_runs; do release_run "${_entry%:*}" "${_entry#*:}"; done
    case $_scan_empty_runs in *:queued*) [ ! -p "$_state/bell" ] || echo 1<>"$_state/bell" ;; esac
}

send_term() {
    for _member in $_tree; do
        case $_member${_stop_is_in_job:+ job} in
        *:KILL | *:srun:*' job') continue ;;
        # Slurm signals the tasks of srun, on all machines.
        *' job') grep -q SLURM_STEP_ID= "/proc/${_member%%:*}/environ" && continue ;;
        esac
        kill -s "${_member##*:}" "${_member%%:*}"
        kill -s CONT "${_member%%:*}"
    done
    [ -n "$_stop_is_in_job" ] || return 0
    case $_tree in *:srun:*) timeout 20 scancel --signal=TERM "$_job" ;; esac
}

# release_run ID KIND: records that the run has no process left. A queued run has no wrapper left to close its record.
release_run() {
    _id=$1
    if [ "$2" = queued ]; then
        note "exit 125 $_now
done"
        echo "ended $_id 0 0" >&3
        wake_followers
    elif [ -n "$_stop_has_records" ]; then
        note 'stop 0:0'
    fi
    [ -z "$_stop_request" ] || echo "item $_stop_request gone $_id" >&4
}
