"""Code that runs inside a sandbox, with the standard library alone.

None of it is trusted by the launcher. Under gVisor or in a virtual machine, `proxy` and `ports`
run between the two boundaries, and so treat all that comes from the guest as hostile.
"""

FOLDER = "/run/stockade/inside"  # where a guest finds this package
INTERPRETER = (
    "/run/stockade/interpreter"  # a link, so that `pkill -f python` misses the guest's own
)
SETTINGS = "/run/stockade/guest.json"
GUEST = [INTERPRETER, "-IS", "-c", "import sys; sys.path += ['/run/stockade']; import inside.guest"]
READY = b"stockade-guest: "  # starts the line that a guest prints once it listens

DOOR = ("127.0.0.2", 61081)  # in the sandbox's network, this leads to the guest's init
FOR_STARTER, FOR_PORTS, FOR_SERVER = b"s", b"m", b"p"  # the first byte of a connection there
# A virtual machine's network. No rule can allow these addresses.
NETWORK, OUTSIDE, ADDRESS = "169.254.77.0/24", "169.254.77.2", "169.254.77.15"
