# shellcheck shell=sh
# Reads the node's GPUs, and who has them. The login's environment must be in force, for its PATH.

# bounded PROGRAM ARGUMENT...: what it prints, or `stuck` if it does not end in time. A driver that hangs can keep it from
# dying, so nothing waits for its death, and no other is started while it is there.
bounded() {
    if read -r _probe <"$_state/stuck" && alive "$_probe"; then
        echo "stuck $1"
    elif _said=$({ { identify self; echo "$_process"; exec setsid "$@" 2>&1; } </dev/null 3>&- 4>&- 7>&- 8>&- & } | timeout -s KILL 15 cat); then
        printf '%s\n' "$_said"
    else
        _probe=${_said%%[!0-9:]*}
        kill -s KILL -- "-${_probe%:*}"
        make_state && echo "$_probe" >"$_state/stuck"
        echo "stuck $1"
    fi
}

# Prints `card NUMBER UUID MEMORY USED USE MODEL`, in MiB and percent with - for what is unknown, or `trouble TEXT`.
# `unified UUID` follows a GPU that uses system memory.
read_cards() {
    _table=''
    if command -v nvidia-smi >/dev/null; then
        _table=$(bounded nvidia-smi --query-gpu=index,uuid,memory.total,memory.used,utilization.gpu,name --format=csv,noheader,nounits | awk -F ', *' '
            function number(text) { return text ~ /^[0-9]+$/ ? text : "-" }
            function read_system_mib(name,    line, field, mib) {
                while ((getline line <"/proc/meminfo") > 0) if (split(line, field, /[: ]+/) && field[1] == name) mib = int(field[2] / 1024)
                close("/proc/meminfo")
                return mib
            }
            /^stuck / { print; next }
            NF >= 6 && $1 ~ /^[0-9]+$/ {
                uuid = $2 ~ /^GPU-[0-9A-Za-z-]+$/ ? $2 : $1
                is_unified = $3 ~ /N\/A|Not Supported/
                if (is_unified) { $3 = read_system_mib("MemTotal"); $4 = $3 - read_system_mib("MemAvailable") }
                print "card", $1, uuid, number($3), number($4), number($5), $6
                if (is_unified) print "unified", uuid
                next
            }
            NR > 1 && NF { print "trouble nvidia-smi says:", $0 }
            END { if (NR == 1 && !/^stuck /) print "trouble nvidia-smi says nothing" }')
    fi
    case $_table in 'card '* | *'card '[0-9]*) ;; *) _table=$(list_amd_gpus) ;; esac
    [ -z "$_table" ] || printf '%s\n' "$_table"
}

# Sets _gpu_desktop_pattern to a regular expression for the command line of a display server, a desktop shell, a remote
# desktop server or a desktop application. The driver lists several of them as compute processes.
set_desktop_pattern() {
    _gpu_desktop_pattern='X|Xorg|Xwayland|Xvnc|Xdcv|(gnome|mutter|kwin|cosmic|xdg-desktop-portal|gsd|snapd-desktop)[-_][^ /]*'
    _gpu_desktop_pattern="$_gpu_desktop_pattern|plasmashell|cinnamon|xfwm4|Hyprland|sway|niri|weston|gamescope|sddm-greeter[^ /]*"
    _gpu_desktop_pattern="$_gpu_desktop_pattern|krdpserver|krfb|xrdp|sunshine|nxnode.bin|nxcodec.bin|rustdesk|anydesk|dcvagent|TeamViewer[^ /]*"
    _gpu_desktop_pattern="$_gpu_desktop_pattern|nautilus|ptyxis|kgx|ghostty|kitty|alacritty|zed-editor|firefox|firefox-bin|steam|steamwebhelper"
    # Chromium and Electron applications mark their rendering process.
    _gpu_desktop_pattern="^([^ ]*/)?($_gpu_desktop_pattern)( |\$)| --type=gpu-process"
}

# Prints `user UUID PID NAME` for each compute process on an NVIDIA GPU, other than desktop processes and the MPS server.
read_users() {
    set_desktop_pattern
    bounded nvidia-smi --query-compute-apps=gpu_uuid,pid,process_name --format=csv,noheader,nounits | awk -F ', *' -v desktop="$_gpu_desktop_pattern" '
        /^stuck / { print; next }
        $1 ~ /^GPU-/ && ($3 ~ desktop || $3 ~ /^([^ ]*\/)?nvidia-cuda-mps-server( |$)/) { next }
        $1 ~ /^GPU-/ { sub(/ .*/, "", $3); sub(/.*\//, "", $3); print "user", $1, ($2 ~ /^[0-9]+$/ ? $2 : "-"), $3; next }
        NR > 1 && NF && !/^No running/ { print "trouble nvidia-smi says:", $0 }'
}

# Prints `desktop UUID MIB` for each desktop process on an NVIDIA GPU. The MPS server is not among them, because some
# drivers attribute the memory of its clients to it.
list_desktop_memory() {
    set_desktop_pattern
    { bounded nvidia-smi --query-gpu=pci.bus_id,uuid --format=csv,noheader; bounded nvidia-smi -q -d PIDS; } | awk -v desktop="$_gpu_desktop_pattern" '
        /^stuck / { print }
        $1 ~ /,$/ && $2 ~ /^GPU-/ { uuid[$1] = $2 }
        /^GPU / { current_uuid = uuid[$2 ","] }
        $1 == "Name" { sub(/^[^:]*: /, ""); is_desktop = $0 ~ desktop }
        /^ *Used GPU Memory *: [0-9]+ MiB/ && is_desktop && current_uuid != "" { print "desktop", current_uuid, $5 }'
}

# Prints `lease RUN UUID,...` for each run that still has its cards. It has them until it exits, and through the grace of a stop.
read_leases() {
    set +f
    for _lease in "$_state"/leases/*; do
        _id=${_lease##*/}
        [ -e "$_lease" ] || continue
        if read_record && [ -z "$_done" ] && { { [ -z "$_exited" ] && is_kept; } || alive "$_sweeper"; }; then
            echo "lease $_id $_uuids"
        else
            rm -f "$_lease"
        fi
    done
    set -f
}

# survey_cards MIN_FREE_MIB: prints all of the above, and `free NUMBER UUID`.
# A GPU without a lease or a visible process is busy if more than 512 MiB are in use and one of these holds:
# - Its utilization is over 10%. Utilization lags, so it does not count on an empty GPU.
# - MIN_FREE_MIB is not 0, and less is free.
# - MIN_FREE_MIB is 0, and more than 2 GiB are in use.
# Up to 4 GiB of desktop processes count only against MIN_FREE_MIB. So does the system memory of an NVIDIA unified GPU,
# which is empty if at most an eighth is in use.
survey_cards() {
    _gpu_survey=$(
        read_leases
        read_cards
        case $_table in *'card '[0-9]*' GPU-'*) read_users ;; esac
    )
    _gpu_availability=$(printf '%s\n' "$_gpu_survey" | find_free_gpus "$1")
    case $_gpu_availability in *'unattributed GPU-'*)
        _gpu_availability=$({ printf '%s\n' "$_gpu_survey" && list_desktop_memory; } | find_free_gpus "$1")
        ;;
    esac
    printf '%s\n' "$_gpu_availability"
}

# find_free_gpus MIN_FREE_MIB: copies stdin, and appends `free NUMBER UUID`, or `unattributed UUID` for a GPU that is
# busy only because of its memory use.
find_free_gpus() {
    awk -v min_free="$1" '
        { print }
        $1 == "lease" { for (i = split($3, leased, ","); i > 0; i--) is_taken[leased[i]] = 1 }
        $1 == "user" { is_taken[$2] = 1 }
        $1 == "stuck" { is_stuck = 1 }
        $1 == "desktop" { desktop[$2] += $3 }
        $1 == "unified" && $2 !~ /^AMD-/ { reports_system_memory[$2] = 1 }
        $1 == "card" { number[++count] = $2; uuids[count] = $3; total[$3] = $4 + 0; used[$3] = $5 + 0; utilization[$3] = $6 + 0 }
        END {
            for (i = 1; i <= count && !is_stuck; i++) {
                uuid = uuids[i]
                is_empty = used[uuid] <= (uuid in reports_system_memory ? total[uuid] / 8 : 512)
                if (uuid in is_taken || (min_free > 0 && !is_empty && total[uuid] - used[uuid] < min_free)) continue
                job_mib = uuid in reports_system_memory ? 0 : used[uuid] - (desktop[uuid] > 4096 ? 4096 : desktop[uuid])
                if (job_mib > 512 && (utilization[uuid] > 10 || (min_free == 0 && job_mib > 2048))) print "unattributed", uuid
                else print "free", number[i], uuid
            }
        }'
}

# Adds what holds a command to its cards to _variables. More programs can read numbers than UUIDs.
pin_cards() {
    unset CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES
    case $_uuids:$_facts in
    AMD-*)
        _variables="$_variables ROCR_VISIBLE_DEVICES=$(echo "$_uuids" | sed s/AMD-//g)"
        # Ray requires HIP_VISIBLE_DEVICES. Its values are indices into the GPUs that ROCR_VISIBLE_DEVICES leaves.
        _variables="$_variables HIP_VISIBLE_DEVICES=$(echo "$_uuids" | awk -F , '{ for (i = 0; i < NF; i++) printf "%s%d", (i ? "," : ""), i }')"
        ;;
    *';miscounted '*) _variables="$_variables CUDA_VISIBLE_DEVICES=$_uuids" ;;
    *) _variables="$_variables CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=$_cards" ;;
    esac
}

# Appends `SECONDS OUTPUT_BYTES NUMBER:USE:USED...` to the run's file gpus while it runs: often at first, then once a minute.
sample() {
    eval "$_login_variables"
    _began=$_now _pause=1 _own=${_cards:-${CUDA_VISIBLE_DEVICES-}}
    while sleep "$_pause" && read_record && [ -z "$_exited" ] && is_kept; do
        clock
        _age=$(((_now - _began) / 100))
        read_cards | awk -v own=",$_own," -v age="$_age" -v sizes="$(stat -c %s "$_root/$_id/stdout" "$_root/$_id/stderr" | sed 'N;s/\n/ /')" '
            $1 == "card" && (index(own, "," $2 ",") || index(own, "," $3 ",")) { cards = cards " " $2 ":" $6 ":" $5 }
            END { split(sizes, size, " "); if (cards) printf "%d %.0f%s\n", age, size[1] + size[2], cards }' >>"$_root/$_id/gpus"
        _pause=$((_age > 600 ? 60 : _age / 10 + 2))
    done
}
