# shellcheck shell=sh
# The node's side of a transfer. It gathers facts and obeys.

# serve NONCE. A request is a line with the nonce and a length, that much script, and the data that the script takes.
# A reply is what the script printed, the nonce, its status with what it complained of, and the nonce again. A request
# that fails may have left data unread, so it is the last.
serve() {
    _nonce=$1 _trouble='' _lacking=''
    export LC_ALL=C TZ=UTC0 _recent='' _follow='' _stat_format='//%f %s %i %d %y %z '
    unset CDPATH GZIP POSIXLY_CORRECT TAPE TAR_OPTIONS
    set -f
    exec 3>&1
    # Files give way to jobs and commands, where the kernel weighs processes and where it weighs logins.
    { renice -n 10 -p $$; echo 10 >/proc/self/autogroup; } >/dev/null 2>&1
    for _tool in cat chmod cp cut date dd env find gzip head ln mkdir mv readlink rm rmdir sha256sum sort stat tar touch wc xargs; do
        command -v "$_tool" >/dev/null || _lacking="$_lacking $_tool"
    done
    read -r _boot </proc/sys/kernel/random/boot_id
    cd "$HOME" || _lacking="$_lacking home"
    while sleep 1 && [ -d "/proc/$$" ]; do echo; done </dev/null >&2 3>&- &
    _beat=$!
    if command -v zstd >/dev/null; then _packer=zstd; else _packer=gzip; fi
    # cksum is many times faster than sha256sum, but some builds of BusyBox omit it.
    case $(echo | cksum 2>/dev/null) in
    '3515105045 1') _checksum=cksum _checksum_fields=1,2 ;;
    *) _checksum=sha256sum _checksum_fields=1 ;;
    esac
    case $(stat --version 2>&1) in
    *'GNU coreutils'*) _is_gnu_stat=1 ;;
    *) _is_gnu_stat='' ;;
    esac
    printf '%s0 %s %s %s%s%s' "$_nonce" "$_packer" "$_checksum" "$_boot" "$_lacking" "$_nonce"
    while read -r _said _length && [ "$_said" = "$_nonce" ]; do
        _said=$(exec 2>&1 >&3 && eval "$(take "$_length" || echo exit 1)")
        _status=$?
        printf '%s%s %.2000s%s' "$_nonce" "$_status" "$_said" "$_nonce"
        [ "$_status" = 0 ] || break
    done
    exit
}

# take LENGTH: exactly that much of stdin. It reads all of it before it writes any.
# Without conv=notrunc, the dd of uutils before 0.13 truncates a stdout that is a file.
take() {
    dd bs="$1" count=1 iflag=fullblock conv=notrunc 2>/dev/null
}

enter() {
    cd -P "$1" && _root=${PWD%/}
}

# Stamps of the names on stdin, as far as they exist.
look() {
    if [ -n "$_is_gnu_stat" ]; then
        # shellcheck disable=SC2086 # an option or none
        xargs -0 -r stat $_follow -c "$_stat_format%n" 2>/dev/null
    else
        stat_with_exact_names 2>/dev/null
    fi
    true
}

# The stat of uutils prints U+FFFD for each byte of a name that is not UTF-8. If the output has that character, the
# shell prints the names that are not ASCII.
stat_with_exact_names() {
    # shellcheck disable=SC2016 # expanded by the inner shell
    xargs -0 -r sh -c '
        _lines=$(stat $_follow -c "$_stat_format%n" "$@"; echo .)
        case $_lines in *"$0"*) ;; *) printf %s "${_lines%.}"; exit 0 ;; esac
        for _name; do
            case $_name in *[!\ -~]*) ;; *) printf "%s\0" "$_name" ;; esac
        done | xargs -0 -r stat $_follow -c "$_stat_format%n"
        for _name; do
            case $_name in *[!\ -~]*) _line=$(stat $_follow -c "$_stat_format" "$_name") && printf "%s%s\n" "$_line" "$_name" ;; esac
        done
        exit 0' "$(printf '\357\277\275')"
}

# Prints the checksum of stdin. That of cksum includes the size.
checksum_stdin() {
    $_checksum | cut -d ' ' -f "$_checksum_fields"
}

# Prints a line with the checksum of each file that stdin names.
checksum_files() {
    xargs -0 -r "$_checksum" | cut -d ' ' -f "$_checksum_fields"
}

# Prints a line with the target of each link that stdin names. The readlink of BusyBox accepts only one name.
read_links() {
    if readlink /proc/self /proc/self >/dev/null 2>&1; then xargs -0 -r readlink; else xargs -0 -r -n 1 readlink; fi
}

# checksum_prefix NAME SIZE: prints one line with the file's current size and the checksum of its first SIZE bytes.
checksum_prefix() {
    _size=$(wc -c <"$1")
    { [ "$_size" = "$2" ] && _sum=$(checksum_stdin <"$1") && [ "$(stat -L -c %s "$1")" = "$2" ]; } ||
        _sum=$(head -c "$2" <"$1" | checksum_stdin)
    echo "$_size $_sum"
}

# walk NAME...: their stamps and those of all below, without going into git's or runward's own directories.
walk() {
    # shellcheck disable=SC2016 # it is for that shell
    printf '%s\0' "$@" | xargs -0 sh -c 'for _name; do [ -e "$_name" ] || [ -L "$_name" ] && exec find "$@" \
        \( -name .git -o -name .runward -o -name ".runward-*" \) -prune -print0 -o $_recent -print0; done' sh | look
}

# recent MINUTES: lets walk pass over what has not changed for that long, if find can tell.
recent() {
    if find . -maxdepth 0 -cmin 0 >/dev/null 2>&1; then _recent="-cmin -$1"; fi
}

# fetch MARK cat|links NAME...: the stamps, each content, the checksums, and the stamps again, with M=MARK
# and a NUL between them.
fetch() {
    _mark=$1 _kind=$2
    shift 2
    printf '%s\0' "$@" | look
    printf 'M=%s\0' "$_mark"
    if [ "$_kind" = links ]; then
        for _name; do readlink -n "$_name"; printf 'M=%s\0' "$_mark"; done
        # The checksums do not depend on readlink, except with the find of BusyBox, which has no -printf.
        for _name; do
            { find "$_name" -prune -printf %l || readlink -n "$_name"; } 2>/dev/null | $_checksum
        done | cut -d ' ' -f "$_checksum_fields"
    else
        # With this environment, one cat puts the marks between many files.
        printf '%s\0/proc/self/environ\0' "$@" | xargs -0 env -i "M=$_mark" "$(command -v cat)"
        hashes "$_checksum" "$@" 2>/dev/null
    fi
    printf 'M=%s\0' "$_mark"
    printf '%s\0' "$@" | look
}

# hashes PROGRAM NAME...: PROGRAM's line for each file that can be read, each followed by the line for /dev/null.
hashes() {
    _program=$1
    shift
    printf '%s\0/dev/null\0' "$@" | xargs -0 "$_program"
    true
}

# piece NAME FROM COUNT, in MiB. What is missing shows in its length.
# The dd of uutils rejects an operand that is not UTF-8, so the shell opens the file.
piece() {
    dd if=/proc/self/fd/0 bs=1048576 skip="$2" count="$3" iflag=fullblock 2>/dev/null <"$1"
    true
}
