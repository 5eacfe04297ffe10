#!/bin/sh
# Runs a command as account 54321, which exists only in the copies of files of /etc that directory $1 has.
set -eu
for file in passwd group subuid subgid; do mount --bind "$1/$file" "/etc/$file"; done
shift
exec setpriv --reuid 54321 --regid 54321 --clear-groups "$@"
