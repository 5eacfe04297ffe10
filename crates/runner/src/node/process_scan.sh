# shellcheck shell=sh
# Finds the processes of any number of runs in one pass over /proc.
#
# A process belongs to a run if it has the run's marker (see mark_process) or id in its environment, if an earlier scan
# found it, or if it descends from such a process or shares its session.

# print_scan_run queued|started: prints the line of _scan_runs that describes the run whose record was read.
# Its fields are `run ID KIND MARKER SESSION COMMAND LEADER KNOWN_PROCESS...`. SESSION is the wrapper's, which other
# runs share. For a queued run the wrapper is included, because no command has started below it.
print_scan_run() {
    if [ "${_run_boot:-$_boot}" != "$_boot" ]; then
        echo "run $_id started - - - -"
    elif [ "$1" = queued ]; then
        echo "run $_id queued - $_run_session - - $_outer $_command"
    else
        # A session id can be reused once the session is empty, so it identifies processes only while the run is open.
        _scan_leader=-
        if [ -z "$_done" ] && { [ -n "$_exited" ] || alive "$_keeper"; }; then _scan_leader=${_command:--}; fi
        [ -z "$_engine" ] || set -- container
        echo "run $_id $1 ${_marker:--} ${_run_session:--} ${_command:--} $_scan_leader $_command $_left"
    fi
}

# Reads: _scan_runs.
# Sets: _tree to `PID:START:NAME:RUN:SIGNAL` for each process, where SIGNAL is the first signal that a stop sends it;
#   _scan_groups to their process groups; _scan_empty_runs to `RUN:KIND` for each run that is proven to have no process.
#   Those runs are removed from _scan_runs.
# Returns: 1 if the scan was incomplete, and so proves nothing.
scan_processes() {
    read -r _ _ _ _ _scan_last_pid </proc/loadavg
    _scan_output=$(
        set +f
        export LC_ALL=C
        {
            printf '%s\n' "$_scan_runs"
            grep -aHoE 'RUNWARD_RUN_ID=[a-z0-9]+|^Max file locks +[0-9]+ +[0-9]*' /proc/[0-9]*/environ /proc/[0-9]*/limits
            [ $? -le 2 ] || echo failed
            grep -aH '' /proc/[0-9]*/stat
        } | awk -v inspected="$_scan_last_pid" -v own_session="$_own_session" "${_scan_program:?}"
    )
    IFS='|'
    # shellcheck disable=SC2086 # split into sections
    set -- $_scan_output
    unset IFS
    _scan_empty_runs=''
    [ $# = 5 ] || return
    _scan_runs=$1 _tree=$2 _scan_groups=$3 _scan_empty_runs=$4
    [ "$5" = complete ]
}

# Repeats scan_processes until a scan is complete, at most ten times. mawk aborts if a process exits between the open
# and the read of its file.
list_processes() {
    _tree='' _scan_attempt=0
    until scan_processes; do [ $((_scan_attempt += 1)) -lt 10 ] || return; done
}

# Sets _tree to the processes of the run whose record was read.
find_run_processes() {
    _scan_runs=$(print_scan_run started)
    list_processes
}

# read_marked_record ID:MARKER: reads a run's record. The client's marker also works if the record has been removed.
read_marked_record() {
    _id=${1%:*}
    read_record
    _marker=${1#*:}
}

# is_on_other_host REQUEST: if the run whose record was read is open on another host, reports that as its failure.
is_on_other_host() {
    [ "${_run_boot:-$_boot}" != "$_boot" ] && [ "$_run_host" != "$_host" ] && [ -z "$_done$_batch" ] || return
    echo "item $1 failed $_id it runs on the host $_run_host, and this connection reached $_host" >&4
}

# send_processes REQUEST LABEL PROCESSES: replies with one item for each process.
send_processes() {
    for _member in $3; do echo "item $1 $2 $_member"; done >&4
}

# list_run_processes REQUEST ID:MARKER...
list_run_processes() {
    {
        _request=$1
        shift
        _scan_runs=$(for _entry; do
            read_marked_record "$_entry"
            is_on_other_host "$_request" || print_scan_run started
        done)
        if list_processes; then
            send_processes "$_request" found "$_tree"
            echo "ok $_request" >&4
        else
            echo "error $_request its processes cannot be listed" >&4
        fi
    } </dev/null &
}

# has_newer_processes pipes|terminal|helper: whether a process newer than _first_pid may belong to the run. This saves a
# short command the full scan. A plain command has left this shell's session, which holds the pump's helpers.
has_newer_processes() {
    _scan_inspected_pid=$_first_pid
    # A process may fork and exit while the others are inspected, so repeat until no pid has been allocated.
    while read -r _ _ _ _ _last_pid </proc/loadavg && [ "$_last_pid" != "$_scan_inspected_pid" ]; do
        [ "$_last_pid" -gt "$_scan_inspected_pid" ] && [ "$_last_pid" -lt $((_first_pid + 100)) ] || return 0
        while [ $((_scan_inspected_pid += 1)) -le "$_last_pid" ]; do
            [ -d "/proc/$_scan_inspected_pid" ] || continue
            [ "$1$_image" = pipes ] && is_connection_process "$_scan_inspected_pid" || return 0
        done
        _scan_inspected_pid=$_last_pid
    done
    false
}

# is_connection_process PID: whether it is a helper of this connection, or was started by one, as a spare and another run's command are.
is_connection_process() {
    identify "$1" || return
    [ "$_session" = "$_own_session" ] ||
        { identify "$_parent" && [ "$_session" = "$_own_session" ] && [ "${_process#*:}" -ge "${_own_process#*:}" ]; }
}
