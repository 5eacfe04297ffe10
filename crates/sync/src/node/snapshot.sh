# shellcheck shell=sh
# A snapshot is a copy in .runward/snapshots/ID. The file ID.start beside it is younger than all that was copied.

# new_snapshot ID MODE
new_snapshot() {
    own_directory && remove_snapshot "$1" && mkdir -p .runward/snapshots && echo '*' >.runward/.gitignore &&
        create_directory ".runward/snapshots/$1" "$2"
}

# copy_files DIRECTORY: copies the files that stdin names. Where the file system can, the copies share their blocks.
copy_files() {
    _clone=--reflink=auto
    cp "$_clone" --version . . >/dev/null 2>&1 || _clone=-P
    # shellcheck disable=SC2016 # expanded by the inner shell
    xargs -0 -r sh -c 'exec cp -Pp --parents "$@" "$0"' "$1/" "$_clone"
}

# copy_links DIRECTORY: copies the links that stdin names. `cp -P --parents` of uutils changes the mode of their targets.
copy_links() {
    # shellcheck disable=SC2016 # expanded by the inner shell
    xargs -0 -r sh -c 'tar -cf - "$@" | (cd "$0" && tar -xof -)' "$1"
}

# digest_listed_files checksum_files|read_links LIST: one digest of the function's output and of the modes.
digest_listed_files() {
    { $1 <"$2"; xargs -0 -r stat -c %a <"$2"; } | sha256sum
}

# copy ID copy_files|copy_links checksum_files|read_links: copies the names on stdin into the snapshot. Prints
# "incomplete" after an error, which may concern only a mode or a time. Then prints the digests of the sources and of the
# copies, in any order, and the stamps of the sources.
copy() {
    _list=$_root/.runward/snapshots/$1.list
    cat >"$_list" || return
    $2 ".runward/snapshots/$1" <"$_list" || echo incomplete
    (cd ".runward/snapshots/$1" && digest_listed_files "$3" "$_list") &
    digest_listed_files "$3" "$_list"
    wait
    look <"$_list"
    rm -f "$_list"
}

# share ID DIRECTORY
share() {
    _name=.runward/snapshots/$1/$2
    _way=./$2
    while [ ! -d "./$2" ] && [ "$_way" != . ]; do
        [ ! -L "$_way" ] || { echo "the shared directory $2 is missing behind the link $_root/${_way#./}" >&2 && return 1; }
        _way=${_way%/*}
    done
    [ -L "$_name" ] || { mkdir -p "./$2" "${_name%/*}" && ln -s "$_root/$2" "$_name"; }
}

mark() {
    echo >".runward/snapshots/$1.start"
}

remove_snapshot() {
    _name=.runward/snapshots/$1
    [ -e "$_name" ] || return 0
    rm -rf "$_name" 2>/dev/null || { chmod -R u+rwx "$_name" && rm -rf "$_name"; } || return
    rm -f "$_name.start" "$_name.list"
}
