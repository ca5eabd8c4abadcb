import mmap
import os
import re
from array import array
from contextlib import suppress

from support import system

_PRESENT, _FRAME = 1 << 63, (1 << 55) - 1


def peak_memory(launcher):
    """The most bytes that it, or any one of its live descendants, has had resident."""
    peaks = [0]
    for pid in (launcher, *system.descendants(launcher)):
        with suppress(OSError), open(f"/proc/{pid}/status") as status:
            peaks += (int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
    return max(peaks)


def resident_together(pids):
    """The bytes that the processes have resident, with each page that they share counted once."""
    frames = set()
    for pid in pids:
        with open(f"/proc/{pid}/smaps") as file:
            ranges = re.findall(r"(?ms)^([0-9a-f]+)-([0-9a-f]+) .*?^Rss: +(\d+)", file.read())
        with open(f"/proc/{pid}/pagemap", "rb") as pages:
            for start, end, resident in ranges:
                first, last = (int(address, 16) // mmap.PAGESIZE for address in (start, end))
                if int(resident):
                    pages.seek(first * 8)
                    entries = array("Q", pages.read((last - first) * 8))
                    frames.update(entry & _FRAME for entry in entries if entry & _PRESENT)
    return len(frames) * mmap.PAGESIZE


def holds(pid, texts):
    """Which of the texts lie anywhere in the process's memory."""
    for _ in range(10):
        try:
            return _search(pid, texts)
        except system.GONE:
            return set()
        except OSError as error:  # a part was unmapped meanwhile, so the list is read again
            failure = error
    raise failure


def _search(pid, texts):
    found = set()
    with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for start, end in re.findall(r"(?m)^(\w+)-(\w+) rw", maps.read()):
            data = os.pread(memory.fileno(), int(end, 16) - int(start, 16), int(start, 16))
            found.update(text for text in texts if os.fsencode(text) in data)
    return found
