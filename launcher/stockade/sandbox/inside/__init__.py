"""Code that runs inside a sandbox, with the standard library alone.

None of it is trusted by the launcher. Under gVisor or in a virtual machine, `proxy` and `ports`
run between the two boundaries, and so treat all that comes from the guest as hostile.

A guest is slow to open a file. So this package comes to it compiled, in one file, and imports
only modules that are written in C.
"""

MODULES = ("", ".starter", ".link", ".ports", ".bridge", ".proxy", ".guest")  # in loading order
KERNEL_MODULES = ("", ".starter", ".kernel")  # all that starts runsc or QEMU
BUNDLE = "/run/stockade/guest"  # the code of `boot`, that of those modules, and the settings
INTERPRETER = "/run/stockade/interpreter"  # a link, so that `pkill -f python` misses it
_START = f"import marshal; exec((bundle := marshal.loads(open('{BUNDLE}', 'rb', 0).read()))[0])"
GUEST = [INTERPRETER, "-IS", "-c", _START]
READY = b"stockade-guest: "  # starts the line that a guest prints once it listens
SNAPSHOT = 3  # the descriptor from which a virtual machine is loaded
INPUT = "/run/stockade/stdin"  # a file that is redirected to the command

DOOR = ("127.0.0.2", 61081)  # in the sandbox's network, this leads to the guest's init
FOR_STARTER, FOR_PORTS, FOR_SERVER = b"s", b"m", b"p"  # the first byte of a connection there
# A virtual machine's network. No rule can allow these addresses.
NETWORK, OUTSIDE, ADDRESS = "169.254.77.0/24", "169.254.77.2", "169.254.77.15"
