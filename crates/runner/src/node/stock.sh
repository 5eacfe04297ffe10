# shellcheck shell=sh
# Tells what the node has.

# reply REQUEST: answers with the lines of stdin, each in one write.
reply() {
    awk -v request="$1" '{ print "item", request, substr($0, 1, 2000); fflush() } END { print "ok", request }' >&4
}

# take_stock REQUEST [slurm]
take_stock() {
    # Without the login's PATH, missing GPUs and partitions would be reported as facts.
    ! report_failed_login "$1" || return 0
    {
        eval "$_login_variables"
        read -r _load _ </proc/loadavg
        printf '%s\n' "load $_load" "visible ${CUDA_VISIBLE_DEVICES-all}" "cpus $(grep -c '^processor' /proc/cpuinfo)"
        stat -f -c 'disk %a %S' "$_root"
        list_queue
        for _entry in $_queue; do echo "queued $_entry"; done
        survey_cards 0 | while read -r _label _uuid _pid _rest; do
            if [ "$_label" = user ]; then
                _owner=$(stat -c %U "/proc/$_pid") _run=$(tr '\0' '\n' <"/proc/$_pid/environ" | sed -n 's/^RUNWARD_RUN_ID=//p')
                _rest="${_owner:--} ${_run:--} $_rest"
            fi
            printf '%s\n' "$_label $_uuid $_pid $_rest"
        done
        [ $# = 1 ] || { select_submit_clusters && slurm sinfo --noheader '--format=partition %P %F %l %c %m %G'; }
    } </dev/null | reply "$1" &
}

# examine REQUEST [slurm]: the facts for a doctor.
examine() {
    {
        eval "$_login_variables"
        echo "clock $(date +%s)"
        if [ -n "$_bash" ] || [ "$_login" = failed ]; then echo "login $_login"; fi
        [ -z "$_login_warning" ] || printf 'login_warning %s\n' "$_login_warning"
        [ -z "$_unready" ] || printf 'unready %s\n' "$_unready"
        for _tool in tar find script sbatch squeue scancel sinfo; do
            ! command -v "$_tool" >/dev/null || echo "has $_tool"
        done
        [ $# = 1 ] || { select_submit_clusters && list_jobs | grep -v '^job '; }
    } </dev/null | reply "$1" &
}

# samples REQUEST ID SECONDS
samples() {
    { awk -v seconds="$3" '$1 > seconds + 0' "$_root/$2/gpus"; } </dev/null | reply "$1" &
}
