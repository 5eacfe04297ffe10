# shellcheck shell=sh
# The login node's part in a Slurm job. A job whose submission got no answer is found by its name.
# Appending is not atomic over NFS, so nothing here writes to the record while the job may.

# slurm PROGRAM ARGUMENT...: runs a Slurm client with the login's PATH, and without the user's default filters.
# Reads: _slurm_cluster, which is - or unset for the default cluster.
slurm() (
    eval "$_login_variables"
    unset SQUEUE_ACCOUNT SQUEUE_LICENSES SQUEUE_NAMES SQUEUE_PARTITION SQUEUE_QOS SQUEUE_STATES SBATCH_WAIT
    unset SCANCEL_ACCOUNT SCANCEL_BATCH SCANCEL_FULL SCANCEL_INTERACTIVE SCANCEL_NAME SCANCEL_PARTITION
    unset SCANCEL_QOS SCANCEL_STATE SCANCEL_WCKEY
    _slurm_program=$1
    shift
    [ "${_slurm_cluster:--}" = - ] || set -- "--clusters=$_slurm_cluster" "$@"
    exec timeout -s KILL 50 "$_slurm_program" "$@" 3>&- 4>&-
)

# run_on_cluster CLUSTER PROGRAM ARGUMENT...
run_on_cluster() {
    _slurm_cluster=$1
    shift
    slurm "$@" </dev/null
}

# Sets _slurm_cluster to the comma-separated clusters that the login environment selects for sbatch, or to -.
select_submit_clusters() {
    _slurm_cluster=$(eval "$_login_variables"; printf %s "${SLURM_CLUSTERS:-${SBATCH_CLUSTERS:--}}" | sed 's/ //g')
}

# Calls read_record, and sets _slurm_cluster to the job's cluster, or to -.
read_job_record() {
    _slurm_cluster=-
    read_record || return
    case $_facts in *';cluster '*)
        _slurm_cluster=${_facts##*';cluster '}
        _slurm_cluster=${_slurm_cluster%%;*}
        ;;
    esac
}

# print_open_job RUN TEXT: prints the run's line of a job table, unless its record is closed.
# A job table has one line for each job: `RUN NUMBER CLUSTER TEXT`. NUMBER is - if it is unknown.
print_open_job() {
    _id=$1
    read_job_record && [ -z "$_done" ] && echo "$_id ${_job:--} $_slurm_cluster $2"
}

# Takes the arguments of wrap. _script is the job, _options are quoted for sbatch, and _earlier has the runs to wait for.
# Among _scripts may be a batch script, whose own wishes would go unheard.
submit() {
    identify self
    note "wrapper $_process"
    _jobs='' _slurm_dependency_cluster=''
    for _other in $_earlier; do
        fate_of "$_other"
        case $? in
        1) note "orphaned $_other" && give_up && return ;;
        2) add_job_dependency "$_other" || { give_up && return; } ;;
        esac
    done
    [ -z "$_earlier" ] || note "after $_earlier"
    # shellcheck disable=SC2164 # it may exist only where the job runs
    cd "$HOME" && cd "$1"
    for _file in ${_scripts?}; do
        if [ -f "$_file" ] && head -c 8192 "$_file" | grep -q '^#SBATCH'; then note directives && give_up && return; fi
    done
    # Secrets go in no file of ours.
    export _secrets="$6" _masks="$8"
    eval "set -- $_options"
    set -- --parsable "--job-name=runward-$_id" --no-requeue --export=ALL "--chdir=$_root/$_id" --output=slurm.log --error=slurm.log "$@"
    [ -z "$_jobs" ] || set -- "$@" "--dependency=afterok$_jobs" --kill-on-invalid-dep=yes
    _slurm_cluster=$_slurm_dependency_cluster
    [ -n "$_slurm_cluster" ] || select_submit_clusters
    # If sbatch's answer is lost, the job is searched by name on these clusters.
    [ "$_slurm_cluster" = - ] || note "cluster $_slurm_cluster"
    if printf '%s\n' "${_script:?}" >"$_root/$_id/job" && _said=$(print_batch_script | slurm sbatch "$@" 2>&1) &&
        _job=$(printf '%s\n' "$_said" | grep -E '^[0-9]+(;[^; ]+)?$'); then
        case $_job in *';'*)
            _slurm_cluster=${_job#*;}
            _job=${_job%;*}
            note "cluster $_slurm_cluster"
            ;;
        esac
        remark pending "$(slurm squeue --noheader "--jobs=$_job" --states=PENDING '--format=reason %r' | sed -n 's/^reason //p')"
        note "job $_job"
        order look
        [ ! -e "$_root/$_id/stop" ] || slurm scancel --state=PENDING "$_job"
    else
        # It may have been taken all the same. The job notes itself and then reads the record, so one of the two sees the other.
        remark refused "${_said:-sbatch gave no answer}"
        read_record
        [ -n "$_job" ] || close_record
    fi
}

# add_job_dependency RUN: appends RUN's job number to _jobs, and sets _slurm_dependency_cluster to its cluster.
# Returns 1 if an earlier dependency is on another cluster, where the same number would identify a different job.
add_job_dependency() {
    # shellcheck disable=SC2046 # split into fields
    set -- $(print_open_job "$1" '')
    # The dependency has ended meanwhile. run_job checks its outcome.
    [ $# != 0 ] || return 0
    if [ "${_slurm_dependency_cluster:-$3}" != "$3" ]; then
        remark refused "its dependencies are on two clusters, $_slurm_dependency_cluster and $3"
        return 1
    fi
    _jobs=$_jobs:$2
    _slurm_dependency_cluster=$3
}

print_batch_script() {
    printf "#!/bin/sh\n. '%s'\n" "$(printf '%s\n' "$_root/$_id/job" | sed "s/'/'\\\\''/g")"
}

# Prints `job NUMBER STATE NAME|REASON` for each job of the account that Slurm remembers, and then `all`.
list_jobs() {
    _said=$(slurm squeue --noheader --all --states=all "--user=$(id -u)" '--format=job %i %T %j|%r' 2>&1) || {
        printf 'trouble %s\n' "${_said:-squeue gave no answer}"
        return 1
    }
    printf '%s\n' "$_said" all
}

# poll REQUEST AGE CLUSTER: all clients of the account share an answer that is less than AGE hundredths of a second old.
poll() {
    {
        _slurm_cluster=$3 _slurm_cache=$_state/jobs
        [ "$3" = - ] || _slurm_cache=$_state/jobs-$3
        clock
        if ! read -r _asked <"$_slurm_cache" || [ $((_now - _asked)) -ge "$2" ]; then
            identify self
            _said=$(echo "$_now" && list_jobs)
            make_state && printf '%s\n' "$_said" >"$_state/jobs.$_process" && mv -f "$_state/jobs.$_process" "$_slurm_cache"
            printf '%s\n' "$_said"
        else
            cat "$_slurm_cache"
        fi
    } </dev/null | reply "$1" &
}

# list_job_limits CLUSTER NUMBER,...: prints what those pending jobs request, and the limits that apply to them.
# The line formats are in slurm_limits.rs.
list_job_limits() {
    _slurm_cluster=$1
    _slurm_requests=$(slurm squeue --noheader --noconvert --all --states=PENDING "--user=$(id -u)" "--jobs=$2" \
        --Format=JobID:24,NumNodes:24,Partition:256,QOS:256,Account:256,tres-alloc:1024,Reason:256 |
        awk '$1 ~ /^[0-9]+$/ { $1 = "request " $1; print }')
    printf '%s\n' "$_slurm_requests"
    slurm scontrol --all --oneliner show partition | awk '/^PartitionName=/ {
        line = "partition"
        for (i = 1; i <= NF; i++) if ($i ~ /^(PartitionName|QoS|MinNodes|MaxNodes|TotalNodes)=/) line = line " " $i
        print line
    }'
    [ "$1" != - ] || set -- "$(slurm scontrol show config | sed -n 's/^ClusterName *= *//p')"
    # sacctmgr has no --clusters option. It fails on a cluster without accounting.
    _slurm_cluster=-
    _slurm_qos=$(slurm sacctmgr --noheader --parsable2 show qos format=Name,GrpTRES,MaxTRESPU,MaxTRESPA) || return 0
    _slurm_accounts=$(printf '%s\n' "$_slurm_requests" | awk '!seen[$6]++ { printf "%s,", $6 }')
    _slurm_associations=$(slurm sacctmgr --noheader --parsable2 show assoc "cluster=$1" \
        "account=${_slurm_accounts%,}" format=Account,User,Partition,GrpTRES) || return 0
    printf '%s\n' "$_slurm_qos" | sed 's/^/qos /'
    printf '%s\n' "$_slurm_associations" | awk -F '|' -v user="$(id -un)" '$2 == "" || $2 == user { print "association", $0 }'
}

# Reads a job table from stdin, and prints `CLUSTER NUMBER...` for each cluster.
group_jobs_by_cluster() {
    awk '$2 ~ /^[0-9]+$/ { numbers[$3] = numbers[$3] " " $2 } END { for (cluster in numbers) print cluster numbers[cluster] }'
}

# cancel_jobs OPTION...: runs scancel once for each cluster in the job table on stdin.
cancel_jobs() {
    group_jobs_by_cluster | while read -r _slurm_group _slurm_numbers; do
        # shellcheck disable=SC2086 # a list of numbers
        run_on_cluster "$_slurm_group" scancel "--user=$(id -u)" "$@" $_slurm_numbers >/dev/null
    done
}

# reject_jobs RUN REASON ...: cancels each job that is still pending. finalize_jobs records REASON if the job never started.
reject_jobs() {
    while [ $# -ge 2 ]; do
        printf '%s\n' "$2" >"$_root/$1/rejected" && print_open_job "$1" ''
        shift 2
    done | cancel_jobs --state=PENDING
}

# finalize_jobs RUN:STATE:REASON...: closes the records of jobs that Slurm has ended, with one sacct for each cluster.
finalize_jobs() {
    _slurm_table=$(for _slurm_entry; do print_open_job "${_slurm_entry%%:*}" "${_slurm_entry#*:}"; done)
    [ -n "$_slurm_table" ] || return 0
    {
        printf '%s\n' "$_slurm_table" | group_jobs_by_cluster | while read -r _slurm_group _slurm_numbers; do
            run_on_cluster "$_slurm_group" sacct --noheader --allocations --parsable2 --format=JobIDRaw,State \
                "--jobs=$(echo "$_slurm_numbers" | sed 's/ /,/g')" | awk -v cluster="$_slurm_group" '{ print cluster "|" $0 }'
        done
        printf '%s\n' "$_slurm_table"
    } | awk '
        split($0, field, "|") == 3 { gsub(/[^A-Za-z0-9_ ]/, " ", field[3]); state[field[1], field[2]] = field[3]; next }
        NF == 4 { print $1, $4, state[$3, $2] }' | while read -r _slurm_run _slurm_state _slurm_accounting_state; do
        finalize_job "$_slurm_run" "${_slurm_state%%:*} ${_slurm_state#*:}" "$_slurm_accounting_state" </dev/null
    done
}

# finalize_job RUN SQUEUE_STATE SACCT_STATE
finalize_job() {
    _id=$1 _tree=''
    read_record || return
    [ -z "$_done" ] || return 0
    note "slurm $2"
    [ -z "$3" ] || note "account $3"
    [ ! -s "$_root/$_id/slurm.log" ] || remark said "$(tail -n 2 "$_root/$_id/slurm.log")"
    if [ -e "$_root/$_id/stop" ]; then
        note withdrawn
    elif read -r _slurm_reason <"$_root/$_id/rejected"; then
        remark refused "the job can never start, for the reason $_slurm_reason"
    else
        for _other in $_after; do
            fate_of "$_other" || [ $? = 2 ] || note "orphaned $_other"
        done
    fi
    close_record
}

# Returns 0 if the record that was read is open and belongs to a job that has started.
is_job_running() {
    case $_done$_facts in claim*';host '*) ;; *) false ;; esac
}

# print_job_table all|running RUN...: omits the number of a job whose record was closed before the stop, since Slurm
# may have reused that number.
print_job_table() {
    _slurm_selection=$1
    shift
    for _id; do
        read_job_record
        [ "$_slurm_selection" = all ] || is_job_running || continue
        [ -e "$_root/$_id/stop" ] || _job=''
        # The record has a list of clusters if sbatch's answer was lost.
        while [ -n "$_slurm_cluster" ]; do
            echo "$_id ${_job:--} ${_slurm_cluster%%,*}"
            case $_slurm_cluster in *,*) _slurm_cluster=${_slurm_cluster#*,} ;; *) break ;; esac
        done
    done
}

# list_active_jobs TABLE: prints the job table of the jobs that Slurm has not released, with one squeue for each cluster.
# TEXT is the job's state. If squeue fails, all jobs of that cluster are printed, and TEXT is the error.
list_active_jobs() {
    for _slurm_cluster in $(printf '%s\n' "$1" | awk '!seen[$3]++ { print $3 }'); do
        if ! _said=$(slurm squeue --noheader --all --states=PD,R,S,CF,CG,ST "--user=$(id -u)" '--format=job %i %T %j' 2>&1); then
            _said=${_said%%[![:print:]]*}
            _said="error ${_said:-squeue gave no answer}"
        fi
        { printf '%s\n' "$_said" && printf '%s\n' "$1" | sed 's/^/run /'; } | awk -v cluster="$_slurm_cluster" '
            NR == 1 && $1 == "error" { error = substr($0, 7, 300) }
            $1 == "job" { state[$2] = $3; number[$4] = $2 }
            $1 == "run" && $4 == cluster {
                job = $3 == "-" ? number["runward-" $2] : $3
                if (error != "") print $2, $3, cluster, error
                else if (job in state) print $2, job, cluster, state[job]
            }'
    done
}

# stop_jobs GRACE RUN...: stops the runs' jobs and closes their records. Each step is one scancel or squeue for each cluster.
# Prints `failed RUN TEXT` for each job that Slurm has not released.
stop_jobs() {
    _slurm_grace=$1
    shift
    for _id; do
        if read_record && [ -z "$_done" ]; then echo "$_slurm_grace" >"$_root/$_id/stop"; fi
    done
    for _id; do
        while read_record && [ -z "$_job$_done" ] && is_kept; do sleep 0.1; done
    done
    _slurm_stop_table=$(print_job_table all "$@")
    # Otherwise Slurm would start the pending jobs on the resources that the running jobs release.
    printf '%s\n' "$_slurm_stop_table" | cancel_jobs --state=PENDING
    # Slurm's KillWait is the same for all jobs, so each job applies GRACE itself when it receives USR1.
    # Without --state, scancel retries a suspended job for a minute.
    print_job_table running "$@" | cancel_jobs --state=RUNNING --batch --signal=USR1
    clock
    _deadline=$((_now + _slurm_grace * 100 + 300))
    for _id; do
        while read_record && is_job_running && clock && [ "$_now" -lt "$_deadline" ]; do sleep 0.1; done
    done
    _slurm_active_table=$(list_active_jobs "$_slurm_stop_table")
    printf '%s\n' "$_slurm_active_table" | cancel_jobs
    for _pause in 0.1 0.3 1 2 4 8; do
        [ -n "$_slurm_active_table" ] || break
        sleep "$_pause"
        _slurm_active_table=$(list_active_jobs "$_slurm_active_table")
    done
    printf '%s\n' "$_slurm_active_table" | awk 'NF && !seen[$1]++ { print "failed", $1, "Slurm has not released the job:", substr($0, length($1 $2 $3) + 4) }'
    _slurm_released_runs=$(printf '%s\n' "$_slurm_active_table" "$@" | awk 'NF > 1 { active[$1] = 1 } NF == 1 && !($1 in active)')
    [ -n "$_slurm_released_runs" ] || return 0
    # shellcheck disable=SC2046 # a list of runs
    finalize_jobs $(echo "$_slurm_released_runs" | sed 's/$/:CANCELLED:-/')
    # shellcheck disable=SC2046 # a list of files
    (cd "$_root" && rm -f $(echo "$_slurm_released_runs" | sed 's|$|/stop|'))
}
