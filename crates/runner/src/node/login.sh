# shellcheck shell=sh
# Provides the environment of the account's login, followed by the node's `setup`. A background process reads it, so a
# slow login delays only the requests that need it. It is read again when one of its files changes.
#
# _login is none (commands need no login), unread, pending, read or failed. _unready says why no command can start.
# _login_variables is shell code that exports the environment; if only `setup` failed, it is the login's.

# require_login REQUEST [refresh|reconnect|keep]: replies, and returns 1 if the request must be sent again.
# With an option, a failed or outdated login is read again. This shell has inherited the variables of the startup files
# that sshd's shell read, and cannot tell which those are. So once a file has changed, `reconnect` asks for a new
# connection, until `keep` says that there will be none.
require_login() {
    collect_login
    if [ -n "${2-}" ] && [ "$_login" != pending ]; then
        if [ "$_login" != unread ] && have_login_files_changed; then _login_has_changed=1 _unready='a startup file has changed'; fi
        [ "$2" != keep ] || _login_has_changed=''
        if [ "$2$_login_has_changed" = reconnect1 ]; then
            printf '%s\n' "item $1 outdated" "ok $1" >&4
            return 1
        fi
        [ -z "$_unready" ] || start_login
    fi
    [ "$_login" != pending ] || echo "item $1 pending" >&4
    echo "ok $1" >&4
    [ "$_login" != pending ]
}

have_login_files_changed() {
    [ "$(stat_login_files "$_login_standard_files $_login_sourced_files")" != "$_login_signature" ]
}

# stat_login_files FILES: replaces this subshell. FILES are quoted paths, relative to the home directory.
stat_login_files() {
    cd "$HOME" && eval "exec stat -L -c '%n %i %s %y %z' -- $1"
}

# Starts reading the login, and waits up to 2 seconds for it.
start_login() {
    _login_standard_files='/etc/profile /etc/profile.d .profile .bash_profile .bash_login .bashrc .bash_aliases .bashrc.d'
    _login_standard_files="$_login_standard_files .zshenv .zprofile .zshrc .zlogin .cshrc .tcshrc .login"
    _login_standard_files="$_login_standard_files .config/fish/config.fish .config/fish/conf.d .config/fish/fish_variables"
    # Taken first, so that an edit during the login is noticed.
    _login_signature=$(stat_login_files "$_login_standard_files")
    _login=pending _unready='the login is being read' _login_reader='' _login_sourced_files=''
    # A home that is full must not prevent the login.
    for _login_directory in /dev/shm /tmp "${_node_directory:?}"; do
        _login_directory=$_login_directory/runward-login-$_boot-$_own_process
        mkdir -m 700 "$_login_directory" && break
        _login_directory=''
    done
    [ -n "$_login_directory" ] || { fail_login 'no temporary directory can be created in /dev/shm or /tmp' && return; }
    _login_reader=$({ read_login </dev/null 3>&- 4>&- 5>&- 9>&- & } | timeout -s KILL 2 cat)
    collect_login
}

# Prints its own PID:START, and writes the files that login.bash describes. A pipe would not do: a process that an rc
# file leaves running would hold it open.
read_login() {
    identify self
    echo "$_process"
    if [ -n "$_bash" ]; then
        set -- "$_bash" --noprofile -lic "${_login_program:?}" bash
    else
        # shellcheck disable=SC2016 # expanded by that shell
        set -- sh -c '_directory=$1 _setup=$2
            echo "$$" >"$_directory/pid"
            _names=$(env | sed -n "s/^\([A-Za-z][A-Za-z0-9_]*\)=.*/\1/p")
            save() {
                echo "umask $(umask)"
                for _name in $_names; do eval "[ -n \"\${$_name+1}\" ]" || echo "unset $_name"; done
                (unset HOME PWD OLDPWD TERM PS1 _; export -p)
            } >"$_directory/$1"
            finish() { trap - EXIT; set +eu; save login; eval "$_setup" >"$_directory/setup.log" 2>&1 && save setup; }
            trap finish EXIT
            set --
            [ ! -r /etc/profile ] || . /etc/profile
            [ ! -r "$HOME/.profile" ] || . "$HOME/.profile"
            finish' sh
    fi
    cd "$HOME" && setsid timeout -s KILL "${_login_timeout_seconds:?}" "$@" "$_login_directory" "${_login_setup?}" \
        >/dev/null 2>"$_login_directory/stderr"
    _login_status=$?
    if [ "$_login_status" = 137 ] || [ "$_login_status" = 124 ]; then
        read -r _login_shell <"$_login_directory/pid" && kill -s KILL -- "-$_login_shell"
        echo "it takes over $_login_timeout_seconds seconds" >"$_login_directory/error"
    fi
    true >"$_login_directory/finished"
    alive "$_own_process" || rm -rf "$_login_directory"
}

# Loads the login's result, if its reader has finished.
collect_login() {
    [ "$_login" = pending ] && { [ -e "$_login_directory/finished" ] || ! alive "$_login_reader"; } || return 0
    _login=read _unready='' _spare_is_outdated=1 _login_error='' _login_warning=''
    read -r _login_error <"$_login_directory/error"
    [ ! -s "$_login_directory/stderr" ] ||
        _login_warning=$(grep -aE 'syntax error|unexpected EOF|parse error|unmatched' "$_login_directory/stderr" | head -n 1)
    if [ -e "$_login_directory/setup" ] && _login_variables=$(cat "$_login_directory/setup"); then
        install_login_functions || fail_login "its functions cannot be written to $_node_directory"
        _login_sourced_files=$(cat "$_login_directory/files")
        _login_signature=$(
            [ -z "$_login_signature" ] || printf '%s\n' "$_login_signature"
            stat_login_files "$_login_sourced_files"
        )
    elif [ -e "$_login_directory/login" ] && _login_variables=$(cat "$_login_directory/login"); then
        _unready=${_login_error:-$(tail -n 1 "$_login_directory/setup.log" | head -c 300)}
        _unready=${_unready:-it fails without a message}
    else
        fail_login "${_login_error:-its shell ends before the environment can be read}"
    fi
    remove_login_directory
}

fail_login() {
    _login=failed _unready=$1
}

remove_login_directory() {
    [ -z "$_login_directory" ] || rm -rf "$_login_directory"
    _login_directory=''
}

# Puts the functions that change an environment in a file for BASH_ENV, so that scripts have them too.
install_login_functions() {
    [ -s "$_login_directory/functions" ] || return 0
    _functions=$_node_directory/functions.$_host
    if cat "$_login_directory/functions" >"$_functions.$$" && mv -f "$_functions.$$" "$_functions"; then
        # bash expands the value of BASH_ENV.
        _functions=$(printf '%s\n' "$_functions" | sed 's/[\\$`]/\\&/g')
        _login_variables="$_login_variables; export BASH_ENV=\"\$_functions\""
    else
        rm -f "$_functions.$$"
        false
    fi
}

# report_failed_login REQUEST: if the login has failed, replies with the cause. Returns 1 otherwise.
report_failed_login() {
    [ "$_login" = failed ] && printf '%s\n' "item $1 login_failed $_unready" "ok $1" >&4
}
