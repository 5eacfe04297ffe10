# shellcheck shell=sh
# Sends the client each watched run's record and new output. It alone writes to stdout, and takes its orders from
# descriptor 3. It looks once a second; while someone is waiting, `tail -f` also wakes it at each write.

pump() {
    _watched=' ' _has_forgotten_runs='' _exited_runs='' _files='' _heard='' _tail='' _live='' _armed='' _rung='' _scanned='' _ticks=0 _in_line='' _queue='' _has_jobs='' _is_sized=''
    trap 'deafen; echo >&5' EXIT
    trap exit PIPE TERM
    while read -r _order _id _out _err; do
        case $_order in
        launched) remember 0 0 ;;
        watch) remember "$_out" "$_err" && ring ;;
        forget) forget ;;
        ended) _is_sized=$_err && check '' "${_out:-0}" "${_err:-0}"; _is_sized='' ;;
        live) _live=$_id && scan ;;
        sync) _request=$_id && scan && echo "synced $_request" ;;
        look) scan ;;
        ring) _rung='' && scan ;;
        bell) _armed='' && scan ;;
        tick) jobs >/dev/null && scan $((_ticks += 1)) && echo beat ;;
        quit) exit ;; # bash 4 would not run the trap at a return
        esac
        # shellcheck disable=SC2086 # a list of ids
        [ -z "$_exited_runs" ] || { finalize_exited_runs $_exited_runs >/dev/null 5>&- & }
        _exited_runs=''
    done <&3
}

tick() {
    while sleep 1 && alive "$_own_process"; do echo tick; done
    echo quit
}

# Asks for one more scan, after the orders that are already waiting.
ring() {
    [ -n "$_rung" ] || { _rung=1 && echo ring >&3; }
}

# Kept for each run: bytes sent of stdout and stderr, size of the record, a pid to look for, and the phase.
remember() {
    eval "_is_listed=\${_run_$_id+1} _run_$_id='$1 $2 - - open'"
    [ -n "$_is_listed" ] || list_watched_run
}

list_watched_run() {
    _watched="$_watched$_id "
    _files="$_files $_id/record $_id/stdout $_id/stderr"
}

# Removing one id from the lists takes quadratic time in a shell, so prune_watched_runs removes all in one pass.
forget() {
    eval "[ -z \"\${_run_$_id-}\" ] || _run_$_id='' _has_forgotten_runs=1"
}

prune_watched_runs() {
    [ -n "$_has_forgotten_runs" ] || return 0
    # shellcheck disable=SC2086 # a list of ids
    set -- $_watched
    _watched=' ' _files='' _has_forgotten_runs=''
    for _id; do
        eval "_kept=\$_run_$_id"
        if [ -n "$_kept" ]; then list_watched_run; else unset "_run_$_id"; fi
    done
}

# scan [TICK]: where no file has changed, only every fifth tick looks for processes that have vanished.
scan() {
    _flood=''
    prune_watched_runs
    if [ "$_watched" = ' ' ]; then
        _in_line='' _has_jobs=''
    else
        [ -z "$_in_line" ] || send_queue
        # NFS tells the size that another machine has given a file only once it is opened.
        [ -z "$_has_jobs" ] || [ $((${1:-1} % 5)) != 0 ] || for _file in $_files; do true <"$_root/$_file"; done
        # shellcheck disable=SC2086 # a list of files
        _sizes=$(cd "$_root" && exec stat -c %n:%s $_files) || report_missing
        if [ "$_sizes" != "$_scanned" ]; then _scanned=$_sizes; elif [ $((${1:-0} % 5)) != 0 ]; then _sizes=''; fi
        for _entry in $_sizes; do
            case $_entry in
            */record:*) _record_size=${_entry#*:} ;;
            */stdout:*) _stdout_size=${_entry#*:} ;;
            *) _id=${_entry%/*} && check "$_record_size" "$_stdout_size" "${_entry#*:}" ;;
            esac
        done
    fi
    prune_watched_runs
    listen
    true
}

# Sets _queue to ` TICKET.RUN` for each run in line.
list_queue() {
    _queue=''
    set +f
    set -- "$_state"/waiting/*
    set -f
    for _entry; do
        _entry=${_entry##*/}
        _waiter=${_entry#*.}
        [ ! -e "/proc/${_waiter%.*}/root" ] || _queue="$_queue ${_entry%%.*}.${_waiter#*.}"
    done
}

send_queue() {
    _before=$_queue
    list_queue
    [ "$_queue" = "$_before" ] || echo "queue$_queue"
}

report_missing() {
    for _id in $_watched; do
        [ -e "$_root/$_id/record" ] && [ -e "$_root/$_id/stdout" ] && [ -e "$_root/$_id/stderr" ] && continue
        # A file system that is not mounted says nothing about the run.
        [ -d "${_node_directory%/*}/" ] && echo "missing $_id" && forget
    done
}

# check RECORD OUT ERR: the sizes of the three files of run _id.
check() {
    eval "_kept=\${_run_$_id-}"
    [ -n "$_kept" ] || return 0
    # shellcheck disable=SC2086 # split into fields
    set -- "$@" $_kept
    _out=$2 _err=$3 _pid=$7 _phase=$8
    if [ "$_phase" = over ]; then
        _out=$9 _err=${10}
    elif [ "$1" != "$6" ] || [ ! -e "/proc/$_pid/root" ]; then
        report
    fi
    _behind=''
    send stdout "$4" "$_out"
    _sent_out=$_sent
    send stderr "$5" "$_err"
    if [ "$_phase" = over ] && [ -z "$_behind" ]; then
        forget
    else
        eval "_run_$_id='$_sent_out $_sent ${1:--} $_pid $_phase $_out $_err'"
    fi
}

report() {
    read_record
    _pid=self _life=alive
    if [ -n "$_done" ]; then
        _phase=over
    elif [ -n "$_batch" ]; then
        _has_jobs=1
        # Only Slurm can say that it is over. `gone` means that its submission was cut short.
        if [ -z "$_job" ] && is_kept; then _pid=${_process%:*}; elif [ -z "$_job" ]; then _life=gone; fi
    elif [ -n "$_run_boot" ] && [ "$_run_boot" != "$_boot" ] && [ "$_run_host" != "$_host" ]; then
        _life=elsewhere
    elif [ -n "$_exited" ] && is_stopping; then
        _pid=${_process%:*} _phase=open
    elif [ -n "$_exited" ]; then
        [ "$_phase" = settling ] || _exited_runs="$_exited_runs $_id"
        _phase=settling
    elif is_kept; then
        _pid=${_process%:*}
        case $_in_line$_facts in claim*';waits cards '*) _in_line=1 && send_queue ;; esac
    else
        # It may have written its last lines, or handed over to the wrapper, since the record was read.
        _before=$_facts
        read_record
        if [ "$_facts" != "$_before" ]; then
            report
            return
        fi
        _phase=over _life=gone
    fi
    if [ "$_phase$_is_sized" = over ]; then
        [ -z "$_batch" ] || { true <"$_root/$_id/stdout"; true <"$_root/$_id/stderr"; }
        set --
        # Many runs that never started can end at once, and need no process each.
        if [ -s "$_root/$_id/stdout" ] || [ -s "$_root/$_id/stderr" ]; then
            # shellcheck disable=SC2046 # two numbers
            set -- $(stat -c %s "$_root/$_id/stdout" "$_root/$_id/stderr")
        fi
        _out=${1:-0} _err=${2:-0}
    fi
    if [ -n "$_batch" ]; then _now=$(date +%s)99; else clock; fi
    echo "record $_id $_life $_now $_out $_err $_facts"
}

# send STREAM FROM SIZE: at most one chunk, so that no run starves another. Sets _sent.
send() {
    _sent=$2 _length=$(($3 - $2))
    [ "$_length" -gt 0 ] || return 0
    [ "$_length" -le 32768 ] || _flood=1
    if [ "$_length" -gt "$_chunk" ]; then
        _length=$_chunk _behind=1
        ring
    fi
    echo "data $_id $1 $2 $_length"
    if [ "$2" = 0 ] && [ -n "$_is_sized" ] && [ "$_length" -le 512 ] && read_text <"$_root/$_id/$1"; then
        printf %s "$_text"
    elif [ "$2" = 0 ]; then
        head -c "$_length" "$_root/$_id/$1"
    else
        tail -c "+$(($2 + 1))" "$_root/$_id/$1" | head -c "$_length"
    fi
    echo "$_nonce"
    _sent=$(($2 + _length))
}

# Sets _text to the _length bytes on stdin, with no program started. It fails where a shell cannot hold them, as with a NUL.
read_text() {
    _text=''
    while IFS= read -r _line; do _text="$_text$_line
"; done
    _text=$_text$_line
    [ "${#_text}" = "$_length" ]
}

# What tail prints is only a signal that something was written. After a flood it starts afresh, not to lag.
listen() {
    if [ -z "$_live" ] || [ -n "$_flood" ] || [ "$_heard" != "$_watched" ]; then deafen; fi
    [ -n "$_live" ] && [ -z "$_rung" ] && [ "$_watched" != ' ' ] || return 0
    if [ -z "$_tail" ]; then
        # shellcheck disable=SC2086 # options and files
        { cd "$_root" && exec tail $_tail_pace -c 1 -f $_files; } >&5 3>&- 5>&- &
        _tail=$! _heard=$_watched
    fi
    if [ -z "$_armed" ]; then
        _armed=1
        { sleep 0.004; dd bs=65536 count=1 <&5; echo bell >&3; } >/dev/null &
    fi
}

deafen() {
    # Only while it is still ours: the pid of a tail that has ended may be anyone's.
    if [ -n "$_tail" ] && identify "$_tail" && [ "$_session" = "$_own_session" ]; then kill -s KILL "$_tail"; fi
    _tail=''
}
