# Runs in a new root. At boot, systemd runs the script `run` of the folder shared with the guest.
echo '/dev/vda / ext4 defaults,nobarrier 0 0' > /etc/fstab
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
