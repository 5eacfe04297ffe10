#!/bin/sh
# Stands in for nvidia-smi. It reads ~/gpus/cards, with the columns of the first query, and lists as processes those of
# ~/gpus/apps that are alive. ~/gpus/pids is the output of `-q -d PIDS`.
# ~/gpus/instead, if it is there, is run in its place.
here=$HOME/gpus
[ ! -e "$here/instead" ] || exec sh "$here/instead"
case $* in
'--query-gpu=index,uuid,memory.total,memory.used,utilization.gpu,name --format=csv,noheader,nounits') exec cat "$here/cards" ;;
'--query-gpu=pci.bus_id,uuid --format=csv,noheader') awk -F ', ' '{ printf "00000000:%02X:00.0, %s\n", $1 + 1, $2 }' "$here/cards" ;;
'-q -d PIDS') [ ! -e "$here/pids" ] || cat "$here/pids" ;;
'--query-compute-apps=gpu_uuid,pid,process_name --format=csv,noheader,nounits')
    while IFS=', ' read -r uuid pid name; do
        [ ! -e "/proc/$pid/root" ] || echo "$uuid, $pid, $name"
    done <"$here/apps"
    ;;
*) echo "Invalid combination of input arguments." && exit 2 ;;
esac
