"""Events in folders, by the best means that can be had."""

from stockade.linux import inotify

_MANY = 2000  # dnotify looks at every folder for each change in one


def open_events(folders: int) -> inotify.Events:
    try:
        return inotify.Inotify(though_scarce=folders > _MANY)
    except inotify.NoInstanceError:
        from stockade.linux.dnotify import Dnotify

        return Dnotify()
