#!/bin/sh
# Runs a Slurm cluster of two machines, both this one, with all its files in directory $1, until stdin closes. Each has two
# device files for GPUs. With $2, it keeps accounts in MariaDB, and other.conf describes a second cluster that is not started.
# It needs namespaces of its own, since its daemons listen on every address.
set -eu
PATH=$PATH:/usr/sbin:/sbin
cd "$1"
export SLURM_CONF="$1/slurm.conf"
ip link set lo up
ip address add 127.0.0.2/8 dev lo
hostname localhost
head -c 64 /dev/urandom >munge.key
chmod 600 munge.key
mkdir state
for card in a0 a1 b0 b1; do mknod "gpu$card" c 1 3; done
printf 'NodeName=%s Name=gpu Type=fake File=%s/gpu%s[0-1] Flags=nvidia_gpu_env\n' a "$1" a b "$1" b >gres.conf
echo CgroupPlugin=cgroup/v1 >cgroup.conf
cat >>slurm.conf <<END
ClusterName=lab
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket=$1/munge
StateSaveLocation=$1/state
SlurmdSpoolDir=$1/spool.%n
SlurmctldPidFile=$1/slurmctld.pid
SlurmdPidFile=$1/slurmd.%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
KillWait=5
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
GresTypes=gpu
NodeName=a NodeHostname=localhost Port=17001 CPUs=4 RealMemory=4000 Gres=gpu:fake:2
NodeName=b NodeHostname=localhost Port=17002 CPUs=4 RealMemory=4000 Gres=gpu:fake:2
PartitionName=main Nodes=a MaxTime=120 Default=YES
PartitionName=wide Nodes=a,b
PartitionName=urgent Nodes=a PriorityTier=9
END
await() {
    tries=0
    until "$@" >/dev/null 2>&1; do [ $((tries += 1)) -lt 500 ] && sleep 0.1 || exit 1; done
}
munged --foreground --force "--key-file=$1/munge.key" "--socket=$1/munge" "--pid-file=$1/munge.pid" "--seed-file=$1/munge.seed" 2>munge.log &
await test -S munge
if [ $# = 2 ]; then
    mariadb-install-db --no-defaults --user=root "--datadir=$1/db" --innodb-log-file-size=8M >db.log 2>&1
    mariadbd --no-defaults --user=root "--datadir=$1/db" "--socket=$1/db.socket" --innodb-log-file-size=8M --skip-grant-tables 2>>db.log &
    await test -S db.socket
    printf '%s\n' DbdHost=localhost SlurmUser=root "AuthInfo=socket=$1/munge" "PidFile=$1/slurmdbd.pid" \
        StorageType=accounting_storage/mysql StorageHost=127.0.0.1 StorageUser=root >slurmdbd.conf
    chmod 600 slurmdbd.conf
    printf '%s\n' AccountingStorageType=accounting_storage/slurmdbd "AccountingStoragePass=$1/munge" \
        AccountingStorageEnforce=associations,limits,qos AccountingStorageTRES=gres/gpu >>slurm.conf
    mkdir other.state
    sed "s/^ClusterName=.*/ClusterName=other\nSlurmctldPort=16817/; s/Port=170/Port=171/; s,=$1/s,=$1/other.s," slurm.conf >other.conf
    slurmdbd -D >slurmdbd.log 2>&1 &
    await sacctmgr -i add cluster lab
    { sacctmgr -i add account vision && sacctmgr -i add user root account=vision; } >/dev/null
fi
slurmctld -D >slurmctld.log 2>&1 &
await sinfo
for machine in a b; do slurmd -D -N $machine >slurmd.$machine.log 2>&1 & done
await sh -c 'sinfo -h -p wide -o %F | grep -x 0/2/0/2'
echo ready
read -r _
