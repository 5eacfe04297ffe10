# shellcheck shell=sh
# Brings a command's output to its files. It goes through pipes, since `echo >/dev/stderr` would empty a file that the command
# held itself.

# Opens a new pipe as descriptor 7, from which /proc gives either end. Most shells make one for a here-document, which starts
# no program. Where `command exec` replaces a descriptor, bash keeps a copy of the old one for good, so each is closed first.
open_pipe() {
    exec 7<&-
    command exec 7<<END
.
END
    [ -p /proc/self/fd/7 ] && read -r _ <&7 && return
    exec 7<&-
    identify self
    for _pipe in /dev/shm /tmp "$_root"; do
        _pipe=$_pipe/runward-$_boot-$_process
        mkfifo -m 600 "$_pipe" && command exec 7<>"$_pipe" && rm -f "$_pipe" && return
    done
    false
}

# open_stream stdout|stderr: leaves the file open as descriptor 7, and as 5 a pipe that is copied to it.
open_stream() {
    exec 5>&-
    # shellcheck disable=SC2094 # the ends of a pipe
    open_pipe && command exec 4</proc/self/fd/7 5>/proc/self/fd/7 && exec 7<&- && command exec 7>>"$_root/$_id/$1" || return
    { exec <&4 >/dev/null 3>&- 4<&- 5>&- 6>&- 8>&- 9<&- && copy_output; } &
    _copiers="$_copiers $!"
    exec 4<&-
}

# Leaves the pipes for stdout and stderr as 5 and 6, and their files as 7 and 8.
open_output() {
    _copiers=''
    open_stream stderr && exec 6>&5 8>&7 && open_stream stdout
}

# await_output MASKS: returns when nothing holds the pipes open any more, and all is in the files.
await_output() {
    for _copier in $_copiers; do wait "$_copier" || record_dropped_output; done
    # Where the copies have got to, which spares the pump a `stat`.
    read -r _key _out </proc/self/fdinfo/7 && read -r _key _err </proc/self/fdinfo/8 && [ "$_key" = pos: ] && _written="$_out $_err"
    # NFS keeps a file that is removed while it is open.
    exec 7>&- 8>&-
    [ -z "$1" ] || { scrub "$1" "$_root/$_id/stdout"; scrub "$1" "$_root/$_id/stderr"; }
}

# scrub MASKS FILE. printf is built in, so no argument list holds a secret. Without room for a copy it works in place.
scrub() {
    printf '%s\n' "$1" 't hit' d :hit = q | LC_ALL=C sed -n -f /dev/stdin "$2" | grep -q . || return
    if printf '%s' "$1" | LC_ALL=C sed -f /dev/stdin "$2" >"$2.masked"; then
        mv "$2.masked" "$2"
    else
        rm -f "$2.masked"
        # shellcheck disable=SC2094 # it writes as many bytes as it has read
        printf '%s' "$1" | LC_ALL=C sed -f /dev/stdin "$2" 1<>"$2"
    fi
}
