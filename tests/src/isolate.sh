#!/bin/sh
# isolate.sh IMAGE BINARY COMMAND...
# Runs COMMAND on a machine that is the same everywhere: the ext4 image IMAGE is at /srv, BINARY is at /srv/bin/runward,
# the host name is "node", all ports are free, and no process outlives COMMAND.
set -eu
if [ "$1" != --unshared ]; then exec unshare --mount --net --uts "$0" --unshared "$@"; fi
image=$2
binary=$3
shift 3

echo node >/proc/sys/kernel/hostname
ip link set lo up
# A login must not get this machine's variables, because an app's directory stores its environment.
for file in /etc/profile /etc/bash.bashrc /etc/environment; do
    if [ -e "$file" ]; then mount --bind /dev/null "$file"; fi
done
# Cgroups are named by session id, which every copy of an image shares.
for directory in /run /dev/shm /sys/fs/cgroup; do mount -t tmpfs tmpfs "$directory"; done
mount -o loop,discard "$image" /srv
mkdir -p /srv/bin
touch /srv/bin/runward
mount --bind "$binary" /srv/bin/runward

status=0
# The shell stays as process 1, to reap orphans.
unshare --pid --fork --kill-child --mount-proc sh -c '"$@"; exit' sh "$@" || status=$?
umount /srv/bin/runward
# Deleted files must not remain in the image.
sync -f /srv
fstrim /srv
umount /srv
exit "$status"
