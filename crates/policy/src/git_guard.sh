# shellcheck shell=sh
# Runs before a command whose git inspection is allowed on a production node. A repository's config can name
# programs, and a repository can arrive as ordinary files, so the inspection must execute none of those programs.

git() (
    _directory=. _subcommand='' _is_directory=''
    for _argument; do
        if [ -n "$_is_directory" ]; then
            _directory=$_argument _is_directory=''
        elif [ "$_argument" = -C ]; then
            _is_directory=1
        elif [ "$_argument" != --no-pager ]; then
            _subcommand=$_argument
            break
        fi
    done
    case $_subcommand in
    status)
        # Filters cannot be disabled without changing the result.
        _keys=$(command git -C "$_directory" config --show-scope --name-only --get-regexp '^(filter\..*\.(clean|process)|lfs\.extension\..*)$')
        _status=$?
        case $_status in
        0 | 1) _keys=$(printf '%s\n' "$_keys" | sed -E '/^(global|system)[[:space:]]/d; s/^[a-z]*[[:space:]]//') || exit ;;
        129)
            echo "runward: git status was not run, because checking the repository's config requires git 2.26 or later. Use 'command git status', which requests approval." >&2
            exit 126
            ;;
        # git has printed its error, for example about a missing directory.
        *) exit "$_status" ;;
        esac
        if [ -n "$_keys" ]; then
            echo "runward: git status was not run, because it may execute a program from the repository's config: $_keys. Use 'command git status', which requests approval." >&2
            exit 126
        fi
        # Inspecting a submodule's working tree would use the submodule's config.
        _is_before_subcommand=1
        for _argument; do
            shift
            set -- "$@" "$_argument"
            if [ -n "$_is_directory" ]; then
                _is_directory=''
            elif [ -n "$_is_before_subcommand" ] && [ "$_argument" = -C ]; then
                _is_directory=1
            elif [ -n "$_is_before_subcommand" ] && [ "$_argument" = status ]; then
                set -- "$@" --ignore-submodules=dirty
                _is_before_subcommand=''
            fi
        done
        ;;
    log | rev-parse | branch) ;;
    *)
        command git "$@"
        exit
        ;;
    esac
    # With no allowed protocol, a partial clone cannot start a transport to fetch missing objects.
    GIT_OPTIONAL_LOCKS=0 GIT_ALLOW_PROTOCOL=none command git --no-pager -c core.fsmonitor= -c core.hooksPath=/dev/null \
        -c status.submoduleSummary=false -c log.showSignature=false -c format.pretty=medium "$@"
)
