from contextlib import suppress

from support import system


def peak_memory(launcher):
    """The most bytes that it, or any one of its live descendants, has had resident."""
    peaks = [0]
    for pid in (launcher, *system.descendants(launcher)):
        with suppress(OSError), open(f"/proc/{pid}/status") as status:
            peaks += (int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))
    return max(peaks)
