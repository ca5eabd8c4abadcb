"""Boots a guest: always emulated, with no network device, and a disk that forgets."""

import subprocess

_MACHINES = {
    "amd64": ("qemu-system-x86_64", "q35", "qemu64", "ttyS0"),
    "arm64": ("qemu-system-aarch64", "virt", "cortex-a57", "ttyAMA0"),
}


def boot(guest, image, shared):
    """The guest runs `shared`/run as root, and then stops. Its console is the output."""
    program, machine, processor, console = _MACHINES[guest.arch]
    options = {
        "-accel": "tcg,thread=single",
        "-machine": machine,
        "-cpu": processor,
        "-smp": 1,
        "-m": "2G",
        "-nic": "none",
        "-display": "none",
        "-serial": "stdio",
        "-kernel": image / "vmlinuz",
        "-initrd": image / "initrd.img",
        "-append": f"root=/dev/vda rw console={console} quiet loglevel=1 panic=-1 mitigations=off",
        "-drive": f"file={image}/disk,format=raw,if=virtio,snapshot=on,cache=unsafe",
        "-virtfs": f"local,path={shared},mount_tag=shared,security_model=none,readonly=on",
        "-device": "virtio-rng-pci",
    }
    argv = [program, "-nodefaults", "-no-reboot", *(str(w) for o in options.items() for w in o)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    return subprocess.Popen(argv, text=True, errors="replace", **streams)
