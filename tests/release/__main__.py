"""Pins a release. As root, in tests/: python -m release VENV/bin/stockade NAME"""

import lzma
import sys
from contextlib import closing
from pathlib import Path

from release import archive, scene, surface
from support import system, world
from support.box import USER

program, name = Path(sys.argv[1]).absolute(), sys.argv[2]
folder, venv = Path(__file__).parent / name, Path("/srv/release")
folder.mkdir(exist_ok=True)
with world.isolated() as network:
    # Records name the built-in profiles by their paths, which should not be this machine's.
    venv.mkdir()
    system.run("mount", "--bind", "-o", "ro", program.parents[1], venv)
    (accounts := Path("/srv/passwd")).write_text("root:x:0:0::/root:/bin/sh\n")
    system.run("mount", "--bind", accounts, "/etc/passwd")  # a crashed run leaves a copy
    try:
        with closing(scene.Scene(USER, (venv / "bin/python", venv / "bin/stockade"))) as box:
            scene.build(box, network.serve)
            archive.pack(box, state := folder / "state.tar.xz")
            assert bytes(program.parents[1]) not in lzma.decompress(state.read_bytes())
            names = surface.collect(box, venv / "bin/python")
            (folder / "surface.txt").write_text("".join(f"{each}\n" for each in names))
    finally:
        system.run("umount", venv)
