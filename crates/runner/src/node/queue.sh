# shellcheck shell=sh
# Waits, with no client, for earlier runs and for cards. Nothing here polls but the first in line.
#
# A place in line is a named pipe with a number, which its run holds open. So those behind it wake when it starts or dies in
# any way, and whoever has outwaited all lower numbers is alone in giving out cards: there is no lock to go stale.

# _earlier has the runs to wait for. _gpus cards of those in _suitable are needed, with _least MiB free.
await_turn() {
    announce
    for _other in $_earlier; do await_run "$_other" || { note "orphaned $_other" && exit 1; }; done
    [ -n "$_gpus" ] || return 0
    eval "$_login_variables"
    take_ticket || { note queueless && exit 1; }
    [ $((_ticket - _first)) -le "${_most:?}" ] || [ "$(list_queue && echo "$_queue" | awk '{ print NF }')" -le "$_most" ] || { note crowded && exit 1; }
    await_front
    _misses=0
    until take_cards; do
        doze 5
        # A driver may take a moment to see that a process has gone.
        [ -n "$_word" ] || remind 0.25 again
    done
    rm -f "$_state/waiting/$_ticket.$_own.$_id"
}

tell_wait() {
    [ "$_told" = "$*" ] || { _told=$* && note "waits $*" && order look; }
}

# remind SECONDS WORD. It must not hold this run's place in line, and only exec leaves no copy of a descriptor.
remind() {
    { exec >&8 3>&- 7>&-; sleep "$1"; echo "$2"; } &
}

# doze SECONDS: until a line comes on descriptor 8, which it does at least that often.
doze() {
    [ -n "$_ticking" ] || remind "$1" "$_id"
    _ticking=1
    read -r _word <&8
    [ "$_word" != "$_id" ] || _ticking=''
}

# fate_of RUN: 0 if it has succeeded, 2 if it still may, else 1.
fate_of() {
    (exit_with_fate "$1")
}

exit_with_fate() {
    _id=$1
    read_record || exit 1
    if [ -z "$_exited$_done" ]; then
        if [ -n "$_batch" ] || [ "$_run_host" != "$_host" ] || is_kept; then exit 2; fi
        read_record
    fi
    case ${_facts%%';exit '*} in *';stop '* | *';timeout '*) exit 1 ;; esac
    if [ -n "$_batch" ]; then
        case $_facts in *';slurm COMPLETED '* | *';slurm FORGOTTEN '*) ;; *';slurm '*) exit 1 ;; esac
        ! is_cancelled || exit 1
    fi
    case $_facts in *';exit 0 '*) exit 0 ;; *) exit 1 ;; esac
}

await_run() {
    _bell=$_root/$1/followers/$_id _ticking=''
    mkdir "${_bell%/*}"
    if mkfifo "$_bell"; then exec 8<>"$_bell"; else _bell=''; fi
    while fate_of "$1"; _fate=$?; [ "$_fate" = 2 ]; do
        tell_wait run "$1"
        if [ -n "$_bell" ]; then doze 60; else sleep 2; fi
    done
    exec 8>&-
    _ticking=''
    return "$_fate"
}

read_first() {
    read -r _first <"$_state/first" || _first=0
}

# Sets _ticket to a number that no other run has had, and holds it on descriptor 7.
take_ticket() {
    make_state && { [ -p "$_state/bell" ] || mkfifo "$_state/bell" || [ -p "$_state/bell" ]; } || return
    identify self
    _own=${_process%:*} _ticket=0 _first=0
    # Numbers below the first in line are cleared away, so one of those may be free again.
    until [ "$_ticket" -gt "$_first" ]; do
        mkfifo "$_state/tickets/$_id" || return
        exec 7<>"$_state/tickets/$_id"
        read_first
        _ticket=$((_first + 1))
        while [ -e "$_state/tickets/$_ticket" ] || ! ln "$_state/tickets/$_id" "$_state/tickets/$_ticket"; do
            read_first
            [ -e "$_state/tickets/$_ticket" ] || [ "$_ticket" -lt "$_first" ] || return
            _ticket=$((_ticket + 1))
        done
        rm -f "$_state/tickets/$_id"
        read_first
    done
    true >"$_state/waiting/$_ticket.$_own.$_id"
}

await_front() {
    list_queue
    case $_queue in *' '*' '*) tell_wait cards "$_ticket" ;; esac
    _other=$_ticket
    while read_first && [ $((_other -= 1)) -ge "$_first" ]; do
        # Opened for reading alone, it would block if its holder has gone.
        if [ -p "$_state/tickets/$_other" ] && command exec 8<>"$_state/tickets/$_other" && command exec 9<"$_state/tickets/$_other"; then
            exec 8>&-
            read -r _ <&9
            exec 9<&-
        fi
    done
    echo "$_ticket" 1<>"$_state/first"
    (
        set +f
        set --
        for _file in "$_state"/tickets/[0-9]* "$_state"/waiting/[0-9]*; do
            _other=${_file##*/}
            [ "${_other%%.*}" -ge "$_ticket" ] || set -- "$@" "$_file"
        done
        [ $# = 0 ] || rm -f "$@"
    )
    exec 8<>"$_state/bell"
}

take_cards() {
    _choice=$(survey_cards "${_least:?}" | awk -v suitable=" ${_suitable?} " -v wanted="$_gpus" '
        $1 == "stuck" { stuck = 1 }
        $1 == "trouble" { trouble = 1 }
        $1 == "card" { cards++; if (index(suitable, " " $3 " ")) present++ }
        $1 == "free" && index(suitable, " " $3 " ") && found < wanted { numbers = numbers "," $2; names = names "," $3; found++ }
        END {
            if (found == wanted) print (trouble ? "doubtful" : "sure"), substr(numbers, 2), substr(names, 2)
            else if (stuck || !cards) print "driver"
            else if (present < wanted) print "unfit"
        }')
    case $_choice in
    '') _misses=0 && tell_wait cards "$_ticket" ;;
    driver) tell_wait driver ;;
    unfit)
        # A card may be missing for a moment only.
        tell_wait driver
        [ $((_misses += 1)) -lt 3 ] || { note unfit && exit 1; }
        ;;
    *)
        # With a card missing, CUDA may number the others in another way.
        [ "${_choice%% *}" = sure ] || note miscounted
        note "cards ${_choice#* }" && true >"$_state/leases/$_id" && return
        note queueless
        exit 1
        ;;
    esac
    false
}
