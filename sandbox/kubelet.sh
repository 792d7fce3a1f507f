#!/bin/bash
# The first process of a node: shields the machine from kubelet and runc, and then runs them.
# kubelet.py starts it in new mount, PID, UTS and IPC namespaces, and in a private network one.
#
#   kubelet.sh FOLDER KUBELET-OPTION...
set -euo pipefail
folder=$1
shift
(($$ == 1)) || { echo "refusing to run outside a new PID namespace" >&2; exit 1; }

for path in /run /var/log /var/lib; do
    mount -n -t tmpfs tmpfs "$path"
done

# runc would make cgroups, and kubelet would set sysctls that no namespace covers.
for path in $(findmnt -rn -t cgroup,cgroup2 -o TARGET); do
    mount -n -o remount,bind,ro "$path"
done
for path in /proc/sys/vm /proc/sys/kernel; do
    mount -n --bind "$path" "$path"
    mount -n -o remount,bind,ro "$path"
done
# kubelet insists on these values, so it is shown plain files that hold them.
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount -n --bind "$file" "/proc/sys/${setting%=*}"
done
# Shared among this namespace's descendants only: unshare has already cut it off from the machine.
mount -n --make-rshared /

containerd --config "$folder/containerd.toml" &
until [[ -S /run/containerd/containerd.sock ]]; do
    kill -0 $!
    sleep 0.05
done
for archive in "$folder"/image*.tar; do
    ctr --namespace k8s.io images import "$archive"
done
kubelet "$@" &
wait -n
