# shellcheck shell=sh
# Files arrive in a stage below the destination's .runward, are verified there, and are then renamed.

# stage DESTINATION MODE NAME
stage() {
    create_directory "$1" "$2" && enter "$1" && own_directory || return
    _stage=$_root/.runward/$3
    [ -d "$_stage" ] || (umask 077 && mkdir -p "$_stage")
}

# create_directory PATH MODE: also succeeds on a file system that rejects the mode.
create_directory() {
    # shellcheck disable=SC2174 # the mode is meant for the last alone
    [ -d "$1" ] || mkdir -p -m "$2" "$1" || [ -d "$1" ]
}

own_directory() {
    [ ! -L .runward ] || { echo "$_root/.runward is a link" >&2 && return 1; }
    [ -d .runward ] || mkdir -p .runward
}

# Extracts the tar on stdin, and fails only if the disk is full. tar also reports an error if the file system rejects a
# mode or a time, so its status says nothing about the contents. The caller verifies the contents.
unpack() {
    _errors=$(tar -xpof - 2>&1)
    case $_errors in
    *'No space left'* | *'quota exceeded'* | *'Wrote only'*) echo 'No space left on device' >&2 && return 1 ;;
    esac
    [ -z "$_errors" ] || printf '%s\n' "$_errors" >&2
}

# verify_directories NAME...: fails unless all of them exist.
verify_directories() {
    for _name; do
        [ -d "$_name" ] || { printf 'cannot create the directory %s\n' "$_name" >&2 && return 1; }
    done
}

# verify checksum_files|read_links [INDEX NAME EXPECTED]...: removes each file for which the function does not print the
# line EXPECTED, and prints "corrupt INDEX". Files are read one by one only if the output for all of them differs.
verify() {
    _reader=$1
    shift
    _actual=$(printf '%.0s%s\0%.0s' "$@" | $_reader 2>/dev/null; echo .)
    [ "$_actual" != "$(printf '%.0s%.0s%s\n' "$@"; echo .)" ] || return 0
    while [ $# -gt 0 ]; do
        if [ "$(read_staged_file "$_reader" "$2" 2>/dev/null; echo .)" != "$(printf '%s\n.' "$3")" ]; then
            echo "corrupt $1"
            rm -f "$2" || return
        fi
        shift 3
    done
}

# read_staged_file checksum_files|read_links NAME: the function's line for one file, whatever its name and mode.
read_staged_file() {
    if [ "$1" = read_links ]; then
        readlink "$2"
    elif [ -r "$2" ]; then
        checksum_stdin <"$2"
    else
        chmod u+r "$2" && checksum_stdin <"$2" && chmod u-r "$2"
    fi
}

# await BATCH: until another lane has unpacked it. The beat ends when the client hangs up.
await() {
    until [ -e "$_stage/.runward-$1" ]; do
        [ -e "/proc/$_beat/root" ] && sleep 0.005 || return
    done
}

# part NAME: makes sure of the file that a large one's pieces go into.
part() {
    (umask 077 && true >>".runward/$1")
}

# write PART FROM, in MiB. If the part has vanished, so have its other pieces.
write() {
    [ -f ".runward/$1" ] || { echo "its unfinished file was removed" >&2 && return 1; }
    exec 1<>".runward/$1"
    dd bs=1048576 seek="$2" count=0 conv=notrunc 2>/dev/null
}

# stream LENGTH: like take, without holding it all.
stream() {
    dd bs=131072 count=$(($1 / 131072)) iflag=fullblock conv=notrunc 2>/dev/null &&
        { [ $(($1 % 131072)) = 0 ] || take $(($1 % 131072)); }
}

# dress MODE TIME NAME...: sets the attributes that the file system accepts. The client reads the result with stat.
dress() {
    _mode=$1 _time=$2
    shift 2
    { chmod "$_mode" "$@"; touch -d "@$_time" "$@" || touch -d "@${_time%.*}" "$@"; } 2>/dev/null
    true
}

# ready PART NAME MODE TIME: moves a part into the stage, unless verify has removed it.
ready() {
    [ -f ".runward/$1" ] || return 0
    dress "$3" "$4" ".runward/$1" && mkdir -p "$_stage/${2%/*}" && mv -f ".runward/$1" "$_stage/$2" &&
        find .runward -maxdepth 1 -name "${1%-*}-*" -exec rm -f {} +
}

# change NUMBER DIRECTORY EXPECTED VERB NAME...: does that in the directory, unless a link is on the way to it or the
# names are not as expected any more. It prints the number if that fails.
change() {
    _number=$1 _directory=$2 _expected=$3 _verb=$4
    shift 4
    if ! cd -P "$_root$_directory/" || [ "${PWD%/}" != "$_root$_directory" ] ||
        { [ -n "$_expected" ] && [ "$(stat -c '%s %y %z' "$@")" != "$_expected" ]; }; then
        _result=2
    else
        [ -w . ] || chmod u+w .
        $_verb "$@"
        _result=$?
    fi
    [ "$_result" = 0 ] || { _trouble=1 && echo "$_number $_result"; }
}

# put -n|-f NAME...: from the stage. The status is 2 if something has taken a new one's place.
put() {
    read_mount_id "$_stage"
    _stage_mount_id=$_mount_id
    read_mount_id .
    # A rename also fails between two mounts of one file system, which have the same device number.
    if [ -n "$_mount_id" ] && [ "$_mount_id" = "$_stage_mount_id" ]; then
        cd "$_stage$_directory/" && move "$@"
    else
        hop "$@"
    fi
}

# read_mount_id DIRECTORY: sets _mount_id, which is empty if the kernel does not report it. It starts no process.
read_mount_id() {
    _mount_id=''
    [ -r "$1" ] && [ -r /proc/self/fdinfo/1 ] || return 0
    while read -r _key _value; do
        [ "$_key" != mnt_id: ] || _mount_id=$_value
    done 9<"$1" </proc/self/fdinfo/9
}

# Like put, where the directory may be on another mount, so that mv copies. The copies are verified before the rename.
hop() {
    _manner=$1 _hop=$PWD/.runward-${_stage##*/}
    shift
    (umask 077 && mkdir "$_hop") && cd "$_stage$_directory/" && move_across "$_hop" "$@" && move "$_manner" "$@"
    _result=$?
    rm -rf "$_hop"
    return "$_result"
}

# move_across DIRECTORY NAME...: moves the names into DIRECTORY and enters it. Fails if a copy differs from its source.
move_across() {
    _target=$1
    shift
    _before=$(checksum_trees "$@" 2>/dev/null)
    mv "$@" "$_target/"
    cd "$_target" || return
    [ "$(checksum_trees "$@" 2>/dev/null)" = "$_before" ] ||
        { echo 'a copy to another file system differs from its source' >&2 && return 1; }
}

# checksum_trees NAME...: one digest for the paths, checksums and link targets at and below the names.
checksum_trees() {
    {
        find "$@"
        find "$@" -type f -print0 | xargs -0 -r "$_checksum"
        find "$@" -type l -print0 | read_links
    } | sort | sha256sum
}

# move -n|-f NAME...: skips a name that verify has removed.
move() {
    _manner=$1
    shift
    for _name; do
        [ -e "$_name" ] || [ -L "$_name" ] || continue
        # BusyBox's mv gives up on a link that leads in a circle.
        _name=$_root$_directory/$_name
        if [ "$_manner" = -f ] && [ -L "$_name" ] && [ ! -e "$_name" ]; then rm -f "$_name"; fi
    done
    mv "$_manner" "$@" "$_root$_directory/"
    for _name; do
        [ -e "$_name" ] || [ -L "$_name" ] || continue
        [ "$_manner" = -n ] || return 1
        [ -e "$_root$_directory/$_name" ] || [ -L "$_root$_directory/$_name" ] || return 1
        return 2
    done
}

remove_if_empty() {
    rmdir "$@" 2>/dev/null
    true
}

# Starts to give the directories in that tar their modes and times. After trouble one of the names may be someone's file.
finish_directories() {
    [ -n "$_trouble" ] || unpack <"$_stage/.runward" 2>/dev/null &
}

# Also clears away what cut transfers have left: stages after a day, and large files after a week.
leave() {
    wait
    cd "$_root/" && rm -rf "$_stage" || return
    _name=${_stage##*/}
    rmdir .runward 2>/dev/null && return
    find .runward -maxdepth 1 \
        \( -name "${_name%-*}-*" -o -name 'stage-*' -mtime +0 -o -name 'part-*' -mtime +6 \) -exec rm -rf {} +
    remove_if_empty .runward
}
