# shellcheck shell=sh
# Runs a command in the image _image, with one of _engines. _options are quoted for the engine, and _mounts are quoted paths.

# The account owns what is written: it is root in a rootless container.
choose_engine() {
    for _name in ${_engines:?}; do
        _engine=$(command -v "$_name") || continue
        _about=rootless
        [ "$_name" = podman ] || _about=$(timeout 30 "$_engine" info --format '{{.ServerVersion}} {{.SecurityOptions}}') || continue
        case $_about in ' '*) continue ;; *rootless*) _owner=0:0 ;; *) _owner=$(id -u):$(id -g) ;; esac
        note "engine $_engine"
        return
    done
    false
}

# become_container COMMAND
become_container() {
    _line=$1 _mounted=':'
    eval "set -- ${_options?}"
    eval "for _path in \"\$HOME\" \"\$PWD\" ${_mounts?}; do
        case \$_mounted in *\":\$_path:\"*) continue ;; esac
        [ ! -e \"\$_path\" ] || set -- \"\$@\" -v \"\$_path:\$_path\"
        _mounted=\$_mounted\$_path:
    done"
    case $_name:$_uuids in
    *:) ;;
    *:AMD-*) pin_cards && set -- "$@" --device=/dev/kfd --device=/dev/dri "--group-add=$(stat -c %g /dev/kfd)" -e ROCR_VISIBLE_DEVICES -e HIP_VISIBLE_DEVICES ;;
    docker:*) set -- "$@" "--gpus=\"device=$_uuids\"" ;;
    *) for _uuid in $(echo "$_uuids" | sed 's/,/ /g'); do set -- "$@" "--device=nvidia.com/gpu=$_uuid"; done ;;
    esac
    # A stop signals the processes inside. The first of them stays until the rest have used their grace.
    # shellcheck disable=SC2016,SC2086 # it is for that shell; programs with their options
    set -- $_launcher "$_engine" run --rm --name "runward-$_id" --sig-proxy=false --network=host --shm-size=256g --security-opt=label=disable \
        --user "$_owner" -w "$PWD" -e "HOME=$HOME" -e USER -e PYTHONUNBUFFERED -e "RUNWARD_RUN_ID=$_id" "$@" --entrypoint sh "$_image" -c '
        trap "stopping=1" TERM
        "$(command -v bash || echo sh)" -c "$0"
        code=$?
        while [ -n "${stopping-}" ] && grep -qsv "^1 \|) Z \|(grep)" /proc/[0-9]*/stat; do sleep 0.1 || sleep 1; done
        exit $code' "$_line"
    eval "export $_variables"
    exec "$@"
}

# The engine keeps a container whose client was killed.
remove_container() {
    [ -z "$_engine" ] || (eval "$_login_variables" && timeout -s KILL 30 "$_engine" kill "runward-$_id" && timeout -s KILL 30 "$_engine" rm -f "runward-$_id") >/dev/null 3>&- 4>&-
}
