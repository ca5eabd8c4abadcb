#!/bin/sh
# The first process of a guest whose packages were only unpacked. It does the little that their
# set-up scripts would have done, and runs the script `run` of the folder shared with the guest.
trap 'echo o > /proc/sysrq-trigger; sleep 60' EXIT
set -e
export PATH=/usr/sbin:/usr/bin HOME=/root
mkdir -p /dev/pts /dev/shm /mnt /srv /opt
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t devpts devpts /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount -t tmpfs -o mode=755 tmpfs /run
ln -s /proc/self/fd /dev/fd
ldconfig
hostname guest
ip link set lo up

cp /usr/share/base-passwd/passwd.master /etc/passwd
cp /usr/share/base-passwd/group.master /etc/group
for kind in auth account password session session-noninteractive; do
  echo "${kind%-*} required pam_permit.so" > /etc/pam.d/common-$kind
done
cat /usr/share/ca-certificates/mozilla/* > /etc/ssl/certs/ca-certificates.crt
sh -e /person.sh
useradd --system sshd
mkdir /run/sshd
ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/ssh_host_ed25519_key
/usr/sbin/sshd -f /dev/null -h /etc/ssh/ssh_host_ed25519_key

modprobe -a virtio-rng 9pnet_virtio 9p
mount -t 9p -o ro,trans=virtio,msize=512000 shared /mnt
sh /mnt/run
