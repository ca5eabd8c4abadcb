# For an agent that starts a sandbox of its own. Much more of the kernel can be reached from a new
# user namespace, and from there hidden and protected paths can be removed or moved.
extends: default
allow: [chroot, fsconfig, fsmount, fsopen, fspick, mount, mount_setattr, move_mount, open_tree,
        pivot_root, setdomainname, sethostname, setns, umount2]
lift: [user-namespaces, cgroup-namespaces]
