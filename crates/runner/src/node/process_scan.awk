# Assigns processes to runs; see scan_processes in process_scan.sh for the input and the five output sections.
# Variables: inspected is the newest pid before the input was read; own_session is the scanning shell's.

# Reads a line of /proc/PID/stat. A name can contain newlines and parentheses, so the last line's last ")" counts.
function add_stat_line(pid, line,    field) {
    if (!(pid in name)) name[pid] = substr(line, index(line, "(") + 1)
    if (!sub(/^.*\) /, "", line) || split(line, field, " ") < 36) return
    sub(/\) [^)]*$/, "", name[pid])
    delete start[pid]
    # Skip a zombie, unless it has live threads, and a thread's own entry, whose exit signal is -1.
    is_thread[pid] = field[36] == -1
    if ((field[1] ~ /[ZX]/ && field[18] < 2) || is_thread[pid]) return
    parent[pid] = field[2]
    group[pid] = field[3]
    session[pid] = field[4]
    start[pid] = field[20] ""
}

function add_limits_line(pid, line,    field, column, marker) {
    split(line, field, " ")
    for (column = 4; column <= 5; column++) {
        marker = substr(field[column], 2)
        if (marker in run_by_marker) marked[pid] = run_by_marker[marker]
    }
}

# Returns 0 if the process has exited.
function inspect_process(pid,    file, line) {
    file = "/proc/" pid "/limits"
    while ((getline line < file) > 0) if (line ~ /^Max file locks/) add_limits_line(pid, line)
    close(file)
    delete start[pid]
    delete name[pid]
    file = "/proc/" pid "/stat"
    while ((getline line < file) > 0) add_stat_line(pid, line)
    close(file)
    return (pid in start) || is_thread[pid]
}

# A process that forks and exits repeatedly is missing from any listing. So this inspects each pid allocated since,
# until a round in which none has exited: only an exited process can have left a child with an unknown owner.
# Returns 0 if there is no such round, or if pids have wrapped around.
function inspect_new_processes(    round, line, field, pid, has_exited) {
    for (round = 0; round < 200; round++) {
        getline line < "/proc/loadavg"
        close("/proc/loadavg")
        split(line, field, " ")
        if (field[5] < inspected + 0 || field[5] > inspected + 100000) return 0
        has_exited = 0
        for (pid = field[5] + 0; pid > inspected + 0; pid--) if (!inspect_process(pid)) has_exited = 1
        inspected = field[5]
        if (!has_exited) return 1
    }
    return 0
}

function is_same_process(process,    part) {
    split(process, part, ":")
    return (part[1] in start) && start[part[1]] == part[2] ""
}

function assign_processes(    process, pid, has_grown) {
    for (process in run_by_process) if (is_same_process(process)) marked[process + 0] = run_by_process[process]
    for (process in run_by_leader)
        if (!((process + 0) in start) || is_same_process(process)) run_by_session[process + 0] = run_by_leader[process]
    do {
        has_grown = 0
        for (pid in start) {
            if (pid in owner) continue
            if (pid in marked) owner[pid] = marked[pid]
            else if (parent[pid] in owner) owner[pid] = owner[parent[pid]]
            else if (session[pid] in run_by_session) owner[pid] = run_by_session[session[pid]]
            else continue
            has_grown = 1
            if (!(session[pid] in is_shared_session) && session[pid] > 1) run_by_session[session[pid]] = owner[pid]
        }
    } while (has_grown)
}

function select_first_signal(pid, run) {
    if (kind[run] == "queued") return "KILL"
    # These would react to TERM by killing the command before its grace period has ended.
    if (name[pid] == "script" && command[run] == pid ":" start[pid]) return 0
    if (kind[run] == "container" && name[pid] ~ /^(docker|podman|exe)$/) return 0
    return "TERM"
}

# Parents come first: a parent that saw its child exit before it received TERM would exit without saving.
function list_process(pid,    run, process) {
    if (!(pid in owner) || (pid in is_listed)) return
    is_listed[pid] = 1
    list_process(parent[pid])
    run = owner[pid]
    gsub(/[^A-Za-z0-9._-]/, "_", name[pid])
    process = pid ":" start[pid] ":" substr(name[pid], 1, 15) ":" run ":" select_first_signal(pid, run)
    processes[run] = processes[run] process " "
    if (session[pid] in run_by_session) groups[group[pid]] = 1
}

$1 == "run" {
    runs[++run_count] = $2
    kind[$2] = $3
    description[$2] = $1 " " $2 " " $3 " " $4 " " $5 " " $6 " - "
    if ($4 != "-") run_by_marker[$4 ""] = $2
    is_shared_session[$5] = 1
    command[$2] = $6
    if ($7 != "-") run_by_leader[$7] = $2
    for (column = 8; column <= NF; column++) run_by_process[$column] = $2
}

$0 == "failed" { has_failed = 1 }

/^\/proc\// {
    split($0, path, /[\/:]/)
    line = substr($0, index($0, ":") + 1)
    if (path[4] == "stat") add_stat_line(path[3], line)
    else if (path[4] == "limits") add_limits_line(path[3], line)
    else if (substr(line, 16) in kind) marked[path[3]] = substr(line, 16)
    has_read[path[4]] = 1
}

END {
    is_shared_session[own_session] = 1
    is_complete = inspect_new_processes() && ("stat" in has_read) && !has_failed
    assign_processes()
    for (pid in start) list_process(pid)
    for (position = 1; position <= run_count; position++) {
        run = runs[position]
        if (processes[run] != "" || !is_complete) print description[run] processes[run]
    }
    printf "|"
    for (position = 1; position <= run_count; position++) printf "%s", processes[runs[position]]
    printf "|"
    for (pid in groups) printf "%s ", pid
    printf "|"
    for (position = 1; position <= run_count; position++) {
        run = runs[position]
        if (processes[run] == "" && is_complete) printf "%s:%s ", run, kind[run]
    }
    print is_complete ? "|complete" : "|incomplete"
}
