"""The real Claude Code, with a made-up key."""

from support import system


def installed(box):
    """Installed under the home directory, as `npm install -g` with a user's prefix leaves it."""
    modules = box.mkdir(box.home / ".npm-global/lib/node_modules")
    system.run("mount", "--bind", system.TOOLS / "node/node_modules", modules, "-o", "ro")
    program = "../lib/node_modules/@anthropic-ai/claude-code/bin/claude.exe"
    box.link(box.home / ".npm-global/bin/claude", program)
    box.env |= {"PATH": f"{box.home}/.npm-global/bin:/usr/bin:/bin", "ANTHROPIC_API_KEY": "made-up"}
    yield
    system.run("umount", "--lazy", modules)
