"""A program on a pty that the test types into."""

import fcntl
import os
import re
import select
import struct
import termios
import time

from support import system


class Console:
    def __init__(self, box, *argv, **env):
        self.master, self.slave = os.openpty()
        os.fchown(self.slave, box.uid, box.uid)
        self.resize(24, 80)
        self.screen = ""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.process = box.start("setsid", "--ctty", *argv, env={"TERM": "dumb", **env}, **streams)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def modes(self):
        return termios.tcgetattr(self.slave)

    def type(self, text):
        os.write(self.master, text.encode())

    def wait_until_read(self):
        """The program has taken all that was typed, and waits for more."""
        system.until(lambda: not select.select([self.slave], [], [], 0)[0])
        system.until(lambda: system.asleep(self.process.pid))

    def find(self, pattern):
        """As `expect`, for what has been written by now."""
        while select.select([self.master], [], [], 0)[0]:
            self.screen += os.read(self.master, 65536).decode(errors="replace")
        if found := re.search(pattern, self.screen):
            self.screen = self.screen[found.end() :]
        return found

    def expect(self, pattern, seconds=30):
        """Wait for the pattern, and forget the output up to its end."""
        deadline = time.monotonic() + seconds * system.PATIENCE
        while not (found := re.search(pattern, self.screen)):
            assert time.monotonic() < deadline, f"no {pattern!r} in {self.screen!r}"
            if select.select([self.master], [], [], 0.1)[0]:
                self.screen += os.read(self.master, 65536).decode(errors="replace")
        self.screen = self.screen[found.end() :]
        return found
