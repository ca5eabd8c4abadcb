import itertools
import os
import platform
import sys
from pathlib import Path

from bench import contest, fleet, graph, growth, local, network, review, started, tiers
from support import system, world
from support.box import USER, Box


def main(chosen):
    with world.isolated() as hosts:
        # firejail refuses a user who has no name.
        accounts = hosts.folder / "passwd"
        user, root = Box(USER), Box(0)
        entry = f"bench:x:{USER}:{USER}::{user.home}:/bin/sh\n"
        accounts.write_text(Path("/etc/passwd").read_text() + entry)
        system.run("mount", "--bind", accounts, "/etc/passwd")
        print(f"{os.cpu_count()} cores, Linux {platform.release()}, medians")
        print(contest.HEADING)
        for measure in itertools.chain(local.measures(user, root), network.measures(user, hosts)):
            if not chosen or any(word in measure.title for word in chosen):
                contest.compare(measure)
        if not chosen or "graph" in chosen:
            graph.report(Box(USER))
        if not chosen or "fleet" in chosen:
            fleet.report(Box(USER))
        if not chosen or "review" in chosen:
            review.report(Box(USER))
        if not chosen or "started" in chosen:
            started.report(Box(USER))
        if not chosen or "growth" in chosen:
            growth.report()
        if not chosen or "isolation" in chosen:
            tiers.report(Box(USER), hosts)


main(sys.argv[1:])
