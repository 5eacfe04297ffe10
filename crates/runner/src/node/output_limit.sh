# shellcheck shell=sh
# Copies one stream of a command from stdin to its file, descriptor 7, within the output limit and the disk's reserve.
# The command is never stopped or blocked for its output: what does not fit is read, and its end is kept in memory.
#
# dd returns after a number of reads without losing a byte, so the capacity is checked between two copy steps.
# It must get no `conv` operand: uutils would then hold back partial blocks. Without one, uutils truncates the file at
# the descriptor's offset, which is always its end.

copy_output() {
    export LC_ALL=C
    _copy_block_bytes=1024 _copy_tail='' _copy_has_gap='' _copy_reserve_end=''
    trap copy_without_forking EXIT
    while :; do
        if [ "$_copy_block_bytes" = 0 ]; then
            buffer_output_tail && break
        else
            write_output_tail
            if ! _copy_report=$(exec dd "bs=$_copy_block_bytes" count=256 2>&1 >&7); then
                # A quota is not visible in the free space.
                record_dropped_output
                _copy_block_bytes=0 _copy_is_over_limit=''
                continue
            fi
            is_input_exhausted 256 && break
        fi
        select_copy_block_size
    done
    write_output_tail
    trap - EXIT
}

# A shell exits when it cannot fork, as at the account's process limit, and the command would then get SIGPIPE.
# tee takes over, since it continues to read after a write error. Its exit status reports that error.
copy_without_forking() {
    [ -z "$_copy_tail" ] || record_dropped_output
    trap '' XFSZ
    ulimit -f $((${_node_max_output_bytes:?} / 512 + 1))
    exec tee /dev/null >&7
}

# is_input_exhausted COUNT: whether dd's report in _copy_report has fewer than COUNT reads.
is_input_exhausted() {
    case $_copy_report in *[0-9]' records in'*) ;; *) return 1 ;; esac
    _copy_report=${_copy_report%%' records in'*}
    [ $((${_copy_report##*[!0-9+]})) -lt "$1" ]
}

# Sets _copy_block_bytes so that a step takes at most an eighth of the space above the reserve, or to 0 if nothing fits.
# The reserve is 1 GiB, or 5% of a smaller disk. Once it is reached, a stream may still take 1/256 of the free space,
# which keeps ordinary logs going while another process fills the disk.
select_copy_block_size() {
    # shellcheck disable=SC2046 # four numbers
    set -- $(exec stat -L -c %s /proc/self/fd/7) $(exec stat -f -c '%a %b %S' /proc/self/fd/7)
    [ $# = 4 ] || set -- "${1:-0}" 0 0 0
    _copy_capacity=$((${_node_max_output_bytes:?} - $1)) _copy_is_over_limit=''
    [ "$_copy_capacity" -gt 0 ] || _copy_is_over_limit=1
    _copy_available=$(($2 * $4 - ($3 * $4 / 20 < 1073741824 ? $3 * $4 / 20 : 1073741824)))
    if [ "$3" = 0 ]; then
        _copy_available=$_copy_capacity # the file system reports no size
    elif [ "$_copy_available" -gt 0 ]; then
        _copy_available=$((_copy_available / 8 + 1)) _copy_reserve_end=''
    else
        _copy_reserve_end=${_copy_reserve_end:-$(($1 + $2 * $4 / 256))}
        _copy_available=$((_copy_reserve_end - $1))
    fi
    [ "$_copy_capacity" -le "$_copy_available" ] || _copy_capacity=$_copy_available
    _copy_block_bytes=$((_copy_capacity <= 0 ? 0 : _copy_capacity >= 16777216 ? 65536 : _copy_capacity / 256 + 1))
    [ "$_copy_block_bytes" = 0 ] || [ "$_copy_block_bytes" -ge 1024 ] || _copy_block_bytes=1024
}

# Reads one step into _copy_tail, which holds the last 256 KiB in base64. Returns 0 at the end of the input.
buffer_output_tail() {
    # Disk space may return, so check for it more often.
    set -- 16
    if [ -n "$_copy_is_over_limit" ]; then
        set -- 256
        [ -n "$_copy_has_gap" ] || note "limited $_node_max_output_bytes"
        mark_output_gap "the limit is $_node_max_output_bytes bytes"
    fi
    _copy_tail=$({
        {
            printf %s "$_copy_tail" | base64 -d
            dd bs=65536 "count=$1" 2>&8
            printf '|' >&8
        } | tail -c 262143 | base64 | tr -d '\n'
    } 8>&1)
    _copy_report=${_copy_tail%%|*}
    _copy_tail=${_copy_tail#*|}
    [ "${#_copy_tail}" -lt 349524 ] || mark_output_gap 'the disk is almost full'
    is_input_exhausted "$1"
}

# mark_output_gap CAUSE
mark_output_gap() {
    [ -z "$_copy_has_gap" ] || return 0
    _copy_has_gap=1
    record_dropped_output
    printf '\n[runward: output is omitted here, because %s; its last 256 KiB follow later]\n' "$1" >&7
}

write_output_tail() {
    [ -z "$_copy_tail" ] || printf %s "$_copy_tail" | base64 -d >&7 || record_dropped_output
    _copy_tail='' _copy_has_gap=''
}

record_dropped_output() {
    [ -n "$_dropped" ] || [ ! -e "$_root/$_id/record" ] || { note dropped && _dropped=1; }
}
