# shellcheck shell=sh
# The file .runward/owners in a project's directory has a line for each project that owns the directory.

# Whether the current directory has any file besides the stages and the owners that a concurrent first push writes.
is_occupied() {
    set +f
    for _name in * .[!.]* ..?* .runward/snapshots; do
        if [ "$_name" != .runward ] && { [ -e "$_name" ] || [ -L "$_name" ]; }; then set -f && return 0; fi
    done
    set -f
    return 1
}

# read_owners DIRECTORY: prints the lines of the owners. Without any, prints "occupied" if the directory has files.
read_owners() {
    cd -P "$1" 2>/dev/null || return 0
    if [ ! -s .runward/owners ] && is_occupied && [ ! -s .runward/owners ]; then
        echo occupied
    elif [ -f .runward/owners ]; then
        while IFS= read -r _line; do printf '%s\n' "$_line"; done <.runward/owners
    fi
    true
}

# claim_directory DIRECTORY MODE LINE empty|any: writes the first owner, if the directory has none and its contents
# qualify. Then prints as read_owners does. Of concurrent claims, the one with the first line wins.
claim_directory() {
    create_directory "$1" "$2" && enter "$1" || return
    if [ ! -s .runward/owners ] && { [ "$4" = any ] || ! is_occupied; }; then
        own_directory && echo '*' >.runward/.gitignore || return
        # An empty file remains if the disk was full, or if another claim has just created the file.
        (set -C && echo "$3" >.runward/owners) 2>/dev/null || [ -s .runward/owners ] || add_owner "$3" || return
    fi
    read_owners .
}

# add_owner LINE
add_owner() {
    own_directory || return
    [ ! -L .runward/owners ] || { echo "$_root/.runward/owners is a link" >&2 && return 1; }
    echo "$1" >>.runward/owners
}
