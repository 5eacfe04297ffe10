# shellcheck shell=sh
# The shell that takes the client's requests. Its replies are short lines on stderr (descriptor 4), so they never
# wait behind the output that the pump sends on stdout.

# serve NONCE CHUNK [SETUP]: with the last, commands get the environment of a login.
# Reads: the variables that settings.rs assigns.
serve() {
    _nonce=$1 _chunk=$2 _logout=spares _tail_pace='' _login=none _unready='' _mode='' _plan='' _gpus='' _image='' _earlier='' _told='' _spare='' _quoted='' _tells_pids='' _counted=-1000
    _login_directory='' _login_sourced_files='' _login_has_changed='' _login_warning=''
    exec 4>&2 2>/dev/null
    echo >&4
    introduce || unfit "it has no Linux /proc"
    for _tool in awk base64 cat dd grep head ln mkdir mkfifo mv rm sed setsid sleep stat tail timeout tr; do
        command -v "$_tool" >/dev/null || unfit "it has no $_tool"
    done
    _copy_report=$(LC_ALL=C dd count=0 </dev/null 2>&1)
    is_input_exhausted 1 || unfit "its dd does not conform to POSIX"
    if logout_kills; then leave_login_session || _logout=kills; fi
    _error=$(private_root 2>&1) || unfit "$_error"
    choose_launcher
    # The first request that needs the login reads it.
    [ $# = 2 ] || _login_setup=$3 _login=unread _unready='the login has not been read'
    if tail -s 0.01 -c 1 /dev/null; then _tail_pace='-s 0.01'; fi
    { open_pipe && command exec 3<>/proc/self/fd/7 && open_pipe && command exec 5<>/proc/self/fd/7 && exec 7<&-; } || unfit "its shell cannot open a pipe"
    printf '\n%s\n' "$_nonce"
    pump 4>&- &
    exec >/dev/null 5>&-
    tick >&3 4>&- &
    read -r _ _ _ _ _last_pid </proc/loadavg
    [ "$_last_pid" -lt "$!" ] || _tells_pids=1
    trap 'remove_login_directory; echo quit >&3' EXIT
    echo "$_nonce ready $_logout" >&4
}

introduce() {
    set -f
    _root=${_node_directory:?}/runs _tree='' _written='' _dropped='' _login_variables='' _skew=0 _cards=''
    read -r _boot </proc/sys/kernel/random/boot_id || return
    read -r _host </proc/sys/kernel/hostname
    _host=${_host%% *} _host=${_host:-none} _state=$_node_directory/boots/$_boot
    identify self
    _own_process=$_process _own_session=$_session
}

unfit() {
    echo "$_nonce unfit $1" >&4
    exit 1
}

private_root() {
    [ -d "$_root" ] || (umask 077 && mkdir -p "$_root") || return
    # Outside the home, another account may have created the directory, and could plant code in it.
    # shellcheck disable=SC3067 # every shell for Linux has -O
    case $_node_directory in "$HOME"/*) ;; *) [ -O "$_node_directory" ] && [ -O "$_root" ] ;; esac && return
    echo "$_node_directory belongs to another account" >&2
    false
}

make_state() {
    [ -d "$_state/leases" ] || (umask 077 && mkdir -p "$_state/tickets" "$_state/waiting" "$_state/leases")
}

# If the run was started in an earlier state directory, links it into the current one, with its GPU lease.
link_previous_run() {
    [ ! -e "$_root/$_id" ] || return 0
    eval "set -- $_node_previous_directories"
    for _directory; do
        # shellcheck disable=SC3067 # every shell for Linux has -O
        [ -O "$_directory/runs/$_id/record" ] || continue
        ln -s "$_directory/runs/$_id" "$_root/$_id"
        [ ! -e "$_directory/boots/$_boot/leases/$_id" ] || { make_state && true >"$_state/leases/$_id"; }
        return
    done
}

choose_launcher() {
    _launcher=$(command -v setsid)
    _env="$(command -v env) --default-signal=INT,QUIT"
    if $_env true; then _launcher="$_env $_launcher"; fi
    if _bash=$(command -v bash); then _shell="$_bash --norc"; else _shell=/bin/sh; fi
}

# Whether logind ends this account's processes when its connection closes.
logout_kills() {
    grep -q '/session-[^/]*\.scope' /proc/self/cgroup || return
    _user=$(id -un)
    busctl --timeout=5 get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager \
        KillExcludeUsers KillOnlyUsers KillUserProcesses | {
        read -r _spared && read -r _only && read -r _all || return
        case $_spared in *"\"$_user\""*) return 1 ;; 'as 0') [ "$_user" != root ] || return 1 ;; esac
        case $_only in *"\"$_user\""*) ;; 'as 0') [ "$_all" = 'b true' ] ;; *) false ;; esac
    }
}

# Starts over in a scope of the user's own service manager, which outlasts a logout if the account may linger.
leave_login_session() {
    [ "$(loginctl show-user "$_user" -p Linger)" = Linger=yes ] && systemd-run --user --scope --quiet true || return
    exec systemd-run --user --scope --quiet sh -c "echo $_nonce again >&2; exec sh" 2>&4 4>&-
}

# long BYTES: the next request is that long. bash would read it a byte at a time, and other shells have read ahead.
long() {
    # Only bash cannot unset that, whatever the environment holds.
    { ! (unset BASH_VERSINFO) && dd count=0 iflag=fullblock; } </dev/null 2>/dev/null || return 0
    # What is left of a request must never be read as code.
    _long=$(dd bs="$1" count=1 iflag=fullblock) || exit
    eval "_long=''; $_long"
}

order() {
    echo "$*" >&3
}

# watch ID OUT ERR
watch() {
    _id=$1
    claim_or_join
    order watch "$@"
}

# discard REQUEST ID...
discard() {
    {
        _request=$1
        shift
        eval "for _directory in $_node_previous_directories; do (cd \"\$_directory/runs\" && rm -rf \"\$@\"); done"
        if cd "$_root" && rm -rf "$@"; then echo "ok $_request"; else echo "error $_request rm failed in $_root"; fi >&4
    } </dev/null &
}
