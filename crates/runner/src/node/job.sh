# shellcheck shell=sh
# A Slurm job's own part, on the first of its machines. It writes the same record as any run, so its end is known after Slurm
# has forgotten it.

# run_job ID, then the arguments of wrap without the secrets and their masks, which are in the environment.
run_job() {
    _id=$1 _mode=batch
    set -- "$2" "$3" "$4" "$5" "$6" "$7 ${_secrets-}" "$8" "${_masks-}"
    unset _secrets _masks
    exec 2>/dev/null 3>/dev/null
    introduce
    choose_launcher
    mkdir "$_root/$_id/begun" || exit 125
    # The login node writes its last line first, unless it has died.
    _tries=0
    while read_record && [ -z "$_job$_done" ] && [ $((_tries += 1)) -lt 600 ]; do sleep 0.1; done
    [ -z "$_done" ] && [ ! -e "$_root/$_id/stop" ] || exit 125
    clock
    _skew=$(($(date +%s) * 100 - _now))
    trap 'note signalled' TERM
    trap 'end_job &' USR1
    case $_facts in *';cluster '*) note "cluster ${SLURM_CLUSTER_NAME:?}" ;; esac
    note "host $_boot $_host $_own_session $_own_process ${SLURM_JOB_ID:?} ${SLURM_JOB_NODELIST-}"
    read_record
    case $_done$_facts in 1* | *';refused '*) exit 125 ;; esac
    for _other in $_after; do
        # The record of another machine may be a moment behind.
        fate_of "$_other" || { sleep 2 && fate_of "$_other"; } || { note "orphaned $_other" && give_up && exit 125; }
    done
    [ -z "${SLURM_CPUS_PER_TASK-}" ] || export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"
    clock
    count_memory_kills
    { trap '' TERM && identify self && _wrapper=$_process && execute "$@"; } &
    until wait; do :; done
    wait_for_stop
    _code=${_facts#*';exit '} _tree=''
    [ -n "$_exited" ] || exit 125
    _code=${_code%% *}
    # Where Slurm may have had a hand in it, its word is waited for.
    case $_facts in
    *';stop '* | *';timeout '*) close_record && [ "$_code" != 0 ] || _code=143 ;;
    *';signalled '*) ;;
    *) [ "$_code" -gt 128 ] || is_cancelled || close_record ;;
    esac
    exit "$_code"
}

is_cancelled() {
    grep -q 'CANCELLED AT' "$_root/$_id/slurm.log"
}

end_job() {
    trap '' TERM
    identify self
    note "stop $_process"
    read_record
    read -r _grace <"$_root/$_id/stop"
    terminate_run "${_grace:-10}"
}

# end_leftovers GRACE. A job ends with its command. If Slurm is ending it, they have had their TERM.
end_leftovers() {
    wait_for_stop
    is_cancelled || terminate_run "$1"
}
