"""The gateway's measures for scripts/bench."""

import benchmark


def direct(measure):
    """srt has no such route, so it is measured on the one that it has."""

    def on_each(box, prefix, name):
        options = ("--proxytunnel",) if name == "srt" else ("--noproxy", "*")
        return measure(*options)(box, prefix, name)

    return on_each


def measures(user, root, network):
    yield "download, direct route", "MB/s", user, direct(benchmark.download), 3
    yield "connection, direct route", "us", user, direct(benchmark.connection), 3
