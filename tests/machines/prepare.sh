# Runs in a guest's new root. At boot, the guest runs the script `run` of the folder shared with it.
echo guest > /etc/hostname
printf '127.0.0.1 localhost guest\n' > /etc/hosts
rm -f /etc/resolv.conf /etc/apt/sources.list
touch /etc/resolv.conf
echo '/dev/vda / ext4 defaults,nobarrier 0 0' > /etc/fstab
useradd --create-home --shell /bin/bash --password '*' person
echo 'person ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/person
mkdir -p /root/.ssh
ssh-keygen -q -t ed25519 -N '' -f /root/.ssh/id_ed25519
install -D -o person -m 600 /root/.ssh/id_ed25519.pub /home/person/.ssh/authorized_keys
chown -R person: /home/person
systemctl mask getty.target apt-daily.timer apt-daily-upgrade.timer man-db.timer
echo 'man-db man-db/auto-update boolean false' | debconf-set-selections
rm -f /var/lib/man-db/auto-update
cat > /etc/systemd/system/checks.service <<'UNIT'
[Unit]
After=ssh.service systemd-user-sessions.service systemd-logind.service apparmor.service
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
Type=oneshot
ExecStart=mount -t 9p -o ro,trans=virtio,msize=512000 shared /mnt
ExecStart=sh /mnt/run
StandardOutput=tty
TTYPath=/dev/console
[Install]
WantedBy=multi-user.target
UNIT
systemctl enable checks.service
for modules in /lib/modules/*; do
  release=${modules##*/}
  mktirfs -o "/boot/initrd.img-$release" -m no -M no \
    --include-modules=virtio_pci,virtio_blk,crc32c_generic,ext4 "$release"
done
extra=/usr/share/apparmor/extra-profiles/bwrap-userns-restrict
[ ! -e $extra ] || cp $extra /etc/apparmor.d
