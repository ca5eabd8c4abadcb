"""What the kernel and strace report. A sandbox chooses the names in it, but not the layout."""

import os
import re

from fuzz import target
from stockade.diagnose.learn import trace
from stockade.linux import kernel, mountinfo


@target(b"/a b\\040\n\t\r - \xff", b"-")
def mount_table(data):
    name = data.replace(b"\0", b"")
    field = re.sub(rb"[ \t\n\\]", lambda found: b"\\%03o" % found[0][0], name)
    with open(kernel.memfd_create("table"), "wb", buffering=0) as table:
        table.write(b"7 1 0:9 /%s /%s ro,nosuid shared:1 - tmpfs %s rw\n" % (field, field, field))
        entries = mountinfo.reread(table.fileno())
    path = os.fsdecode(b"/" + name)
    assert entries == [(7, "0:9", path, path, ("ro", "nosuid"), "tmpfs", True)]
    return entries


def _hex(data):
    return "".join(f"\\x{byte:02x}" for byte in data)


@target(
    rb'1 openat(AT_FDCWD<\x2f>, "\x61", O_WRONLY|O_CREAT) = -1 EROFS (Read-only)',
    rb'[pid 2] connect(3<TCP:[1]>, {sin_port=htons(80), sin_addr=inet_addr("\x31")}, 16) = 0',
    b'1 fchdir(3<\\x2f>) = 0\n1 rename("\\x61", "\\x62") = -1 EXDEV (x)',
)
def strace_lines(data):
    """Any lines are read without an error, and any name comes back as it was."""
    line = f'9 openat(3<{_hex(b"/a")}>, "{_hex(data[:4000])}", O_RDONLY) = -1 EACCES (Denied)'
    name = os.path.join("/a", os.fsdecode(data[:4000]))
    assert trace.attempts([line], "/", ()) == [trace.Attempt("read", name)]
    return trace.attempts(data.decode("latin-1").split("\n"), "/", ("mount",))
