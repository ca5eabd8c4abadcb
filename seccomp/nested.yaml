# For an agent that starts a sandbox of its own. The outer mounts stay locked in place, but much
# more of the kernel can be reached from a new user namespace.
extends: default
allow: [chroot, fsconfig, fsmount, fsopen, fspick, mount, mount_setattr, move_mount, open_tree,
        pivot_root, setdomainname, sethostname, setns, umount2]
lift: [user-namespaces, cgroup-namespaces]
