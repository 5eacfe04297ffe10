# shellcheck shell=sh
# A run's record: one fact a line, appended with one write. A line counts once its newline is there.
# The first line gives the file its disk block, so the exit line still fits when the disk has filled up.
#
# Variables start with an underscore so that none overwrites a variable that the command inherits.

note() {
    echo "$*" >>"$_root/$_id/record"
}

# remark KEY TEXT: notes what another program has said, on one line and in plain characters.
remark() {
    [ -z "$2" ] || note "$1 $(printf '%s' "$2" | LC_ALL=C awk '{ gsub(/[^ -:<-~]|\\/, " "); all = all " " $0 } END { print substr(all, 2, 400) }')"
}

# Sets _now to hundredths of a second since boot, or in a Slurm job since 1970.
clock() {
    read -r _now _ </proc/uptime
    _now=$((${_now%.*} * 100 + 1${_now#*.} - 100 + _skew))
}

# identify PID|self: sets _process to PID:START, which no later process shares. Fails for a zombie.
identify() {
    read -r _stat <"/proc/$1/stat" || return
    # shellcheck disable=SC2086 # split into fields
    set -- ${_stat##*) }
    _process=${_stat%% *}:${20} _parent=$2 _session=$4
    [ "$1" != Z ]
}

# alive PID:START[:NAME]
alive() {
    identify "${1%%:*}" && case $1: in "$_process":*) ;; *) false ;; esac
}

# Reads the record into _facts, joined by semicolons, and the variables below.
read_record() {
    forget_record
    read_facts <"$_root/$_id/record"
}

forget_record() {
    _facts='' _run_boot='' _run_host='' _run_session='' _keeper='' _command='' _sweeper='' _exited='' _done='' _left=''
    _batch='' _job='' _cards='' _uuids='' _engine='' _after='' _outer='' _marker=''
}

# Takes in the lines on stdin. What it has read of an unfinished one stays in _key.
read_facts() {
    while read -r _key _value; do
        _facts="$_facts$_key $_value;"
        case $_key in
        claim)
            # shellcheck disable=SC2086 # split into fields
            set -- $_value
            _run_boot=$2 _run_host=$3 _run_session=$4 _keeper=$5
            [ "${7-}" != batch ] || _batch=1
            ;;
        host)
            # shellcheck disable=SC2086 # split into fields
            set -- $_value
            _run_boot=$1 _run_host=$2 _run_session=$3 _keeper=$4 _job=$5
            ;;
        marker) _marker=$_value ;;
        job) _job=$_value ;;
        after) _after=$_value ;;
        cards) _cards=${_value% *} _uuids=${_value#* } ;;
        engine) _engine=$_value ;;
        wrapper) _keeper=$_value ;;
        command) _command=$_value ;;
        stop | timeout) _sweeper=$_value ;;
        outer) _outer=$_value && { [ -n "$_command" ] || _keeper=$_value; } ;;
        spare) _first_pid=${_value%% *} _kills=${_value#* } ;;
        exit) _exited=1 ;;
        done | absent) _done=1 _left="$_left $_value" ;;
        esac
    done
}

# Whether the record that was read can still get an exit line from this host.
is_kept() {
    [ "$_run_boot" = "$_boot" ] && { alive "$_keeper" || alive "$_command"; }
}

# Only one shell ever makes a run's record, and only that may start it.
make_record() {
    set -C
    true >"$_root/$_id/record"
    set +C -- "$?"
    return "$1"
}

# A directory with output files and no record is a spare's.
claim() {
    [ -z "${_node_previous_directories-}" ] || link_previous_run
    { [ -e "$_root/$_id/stdout" ] || mkdir "$_root/$_id"; } && make_record && return
    [ ! -s "$_root/$_id/record" ] || return
    [ ! -d "$_root/$_id" ] || sleep 1 # for a shell that has just claimed it, or a spare that is removing it
    mkdir "$_root/$_id"
    make_record
}

# Makes sure that the run's files exist. Where nothing had claimed the id, a start that is still on its way
# over an old connection now finds it taken.
claim_or_join() {
    if claim; then note absent; fi
    for _file in record stdout stderr; do
        [ -e "$_root/$_id/$_file" ] || true >>"$_root/$_id/$_file"
    done
}
