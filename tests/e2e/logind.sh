#!/bin/sh
# Becomes systemd, as process 1 of new namespaces, with only D-Bus, logind and the sshd that directory $1 configures.
# All that it changes in /etc, /run and /var is in memory and its own.
set -eu

mount -t tmpfs none /run
mkdir -p /run/etc/upper /run/etc/work /run/sshd /run/units/user-.slice.d
mount -t overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work none /etc
mount -t tmpfs none /var/lib/systemd
mount -t tmpfs none /var/log
mount -t cgroup2 none /sys/fs/cgroup
mount -o bind,ro /proc/sys /proc/sys
mount -o bind /dev/null /dev/console 2>/dev/null || true

useradd --no-log-init --password '*' --home-dir "$1/home" --shell /bin/sh worker
chown worker "$1/home"
printf '[Login]\nKillUserProcesses=yes\nUserStopDelaySec=0\nNAutoVTs=0\nReserveVT=0\n' >/etc/systemd/logind.conf

# unit NAME LINES...
unit() {
    name=$1
    shift
    printf '%s\n' '[Unit]' DefaultDependencies=no "$@" >"/run/units/$name"
}
unit dbus.socket '[Socket]' ListenStream=/run/dbus/system_bus_socket
unit dbus.service Requires=dbus.socket After=dbus.socket '[Service]' Type=notify \
    'ExecStart=dbus-daemon --system --address=systemd: --nofork --nopidfile --systemd-activation'
unit systemd-logind.service Requires=dbus.service After=dbus.service '[Service]' Type=notify \
    'RuntimeDirectory=systemd/sessions systemd/seats systemd/users' ExecStart=/lib/systemd/systemd-logind
unit lab.service Requires=systemd-logind.service After=systemd-logind.service '[Service]' \
    "ExecStart=/usr/sbin/sshd -D -f $1/logind_sshd_config"
unit sysinit.target
unit basic.target
cp /lib/systemd/system/user@.service /lib/systemd/system/user-runtime-dir@.service /run/units

exec env -i container=test SYSTEMD_UNIT_PATH=/run/units SYSTEMD_GENERATOR_PATH=/run/none \
    /lib/systemd/systemd --unit=lab.service --log-target=null --show-status=no
