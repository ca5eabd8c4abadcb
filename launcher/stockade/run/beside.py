"""What becomes of the files that the user makes or saves while the sandbox runs.

Evidence comes first. Where there is none, the user is asked, and with no answer the file is treated
as the sandbox's.
"""

import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property, partial

from stockade.errors import StockadeError
from stockade.fs import tree
from stockade.git.outside import OutsideGit
from stockade.linux import inotify, kernel
from stockade.plan.access import GRANTS
from stockade.plan.model import Mount, Plan, Type
from stockade.plan.mounts import mask
from stockade.policy.model import Origin
from stockade.run.authors import SLEPT, Authors
from stockade.run.context import Context
from stockade.run.new_secrets import NewSecrets
from stockade.run.person import Person
from stockade.sandbox.interface import MountGuard
from stockade.state.events import Cover
from stockade.typed import TYPE_CHECKING
from stockade.workspace.protect.sweep import Sweeper

if TYPE_CHECKING:
    from stockade.workspace.channel import Channel

_ORIGIN = Origin("made by the host during the run")
_CONFIRMED = "the user said so"
_MAX_REFUSALS = 5  # a sandbox that makes such files by the dozen must not wear the user down
_GATEWAY_SECONDS = 0.2
_YOUNG_SECONDS = 0.25
_JUDGING_SECONDS = 0.2
_ASLEEP_NANOSECONDS = 100_000_000
_MAX_WATCHES = 10_000  # the user has only so many, and those for protected files must not run out


class Beside:
    """The watcher's decisions about one run."""

    def __init__(
        self,
        plan: Plan,
        run: Context,
        sweeper: Sweeper,
        mounts: MountGuard,
        person: Person,
        events: inotify.Events,
    ) -> None:
        self._plan, self._run, self._sweeper = plan, run, sweeper
        self._mounts, self._person, self._events = mounts, person, events
        self._git = OutsideGit(sweeper.baseline.repos)
        self._authors = Authors(mounts, self._git)
        self._grown_up = time.monotonic() + _YOUNG_SECONDS
        self._begun = self.has_covered = False
        self._entered: list[str] = []
        self._kept: list[tuple[str, os.stat_result]] = []  # while the sandbox slept
        self._taken: dict[str, None] = {}  # quarantined, and not yet spoken of
        self._sandboxes: set[str] = set()  # names that are taken for the sandbox's own
        self._unjudged: dict[str, None] = {}  # new secrets
        self._refusals = 0
        self._hidden: set[str] = set()  # built-in secrets that may turn out to be committed
        self._granted = {r.path for r in plan.rules.of(*GRANTS) if stat.S_ISREG(r.mode)}
        self._next_call = 0.0
        self._unanswered: set[tuple[str, int]] = set()
        self._watch(map(os.path.dirname, self._granted))

    def close(self) -> None:
        self._git.close()

    @property
    def busy(self) -> bool:
        """Evidence needs a sample from just before a file is made, and the time when git ended."""
        return not self._begun or bool(self._git.running or self._unjudged or self._hidden)

    @cached_property
    def _secrets(self) -> NewSecrets:
        return NewSecrets(self._plan)

    def _name(self, path: str) -> str:
        return path.removeprefix(f"{self._plan.workspace}/")

    def _watch(self, folders: Iterable[str]) -> None:
        with suppress(StockadeError):  # the watches for protected files come first
            for folder in folders:
                with suppress(OSError):
                    self._events.watch(folder, inotify.APPEARED)

    def attend(self) -> None:
        """After each round of events."""
        self._git.follow()
        self._mounts.activity.sample()
        if not self._begun and time.monotonic() > self._grown_up:
            self._begun = True  # a short run never gets here
            folders = [f for f in self._plan.watch.folders if not self._sweeper.writable(f)]
            folders = [f for f in folders if self._plan.rules.verdict(f).access.visible]
            self._watch(sorted(folders, key=len)[:_MAX_WATCHES])
        if self._taken:
            self._speak_of_taken()
        while self._person.callers:
            with closing(self._person.callers.pop()) as caller:
                self._let_apply(caller)
        while self._kept:  # the checkout that made it may have been too short to see
            with suppress(OSError, StockadeError):
                self._sweeper.count_if_in_a_ref(*self._kept.pop())
        deadline = time.monotonic() + _JUDGING_SECONDS
        while self._hidden and time.monotonic() < deadline:
            self._show_if_committed(self._hidden.pop())
        if self._person.present and self._plan.policy.gateway.unlisted.value == "ask":
            self._ask_about_hosts()

    @contextmanager
    def _asking(self) -> Iterator[bool]:
        """Pauses the sandbox if the user can be asked, and says whether that is so."""
        with ExitStack() as stack:
            asking = False
            if self._person.present:
                with suppress(StockadeError):
                    stack.enter_context(self._person.pause())
                    asking = True
            yield asking

    def _is_yours(self, path: str, question: str) -> bool:
        if self._refusals >= _MAX_REFUSALS:
            return False
        answer = self._person.ask(question, self._nobody_calls)
        if answer is False:
            self._refusals += 1
            self._sandboxes.add(path)
        return bool(answer)

    def _nobody_calls(self) -> bool:
        self._person.accept()
        return not self._person.callers

    def _cover(self, path: str) -> bool:
        """As at the start, a name that is both protected and secret is hidden."""
        self.has_covered = True
        if not self._secrets.rule_for(path):
            return self._protect(path)
        if not self._secrets.denial(path):
            self._hidden.add(path)
        return self._mounts.cover(mask(path, _ORIGIN, folder=False))

    def _protect(self, path: str) -> bool:
        return self._mounts.cover(Mount(Type.BIND, path, _ORIGIN, path, folder=False))

    def _report(self, path: str, reason: str) -> None:
        access = "hidden" if self._secrets.rule_for(path) else "read-only"
        self._run.log.record(Cover(path, access, reason))

    def _show_if_committed(self, path: str) -> None:
        """History gives its bytes away in any case, and git inside would commit the mask."""
        with suppress(OSError, StockadeError):
            if path not in self._sweeper.baseline.zones or not self._sweeper.in_a_ref(path):
                return
            with self._person.pause():
                self._mounts.uncover(path)
                if (rule := self._sweeper.guards.rule_for(path)) and not self._protect(path):
                    self._mounts.uncover(path)
                    self._sweeper.take(path, rule)
                    self.taken(path)
                else:
                    self._run.log.record(Cover(path, "read-only" if rule else "shown", "committed"))

    def keep(self, path: str, found: os.stat_result, changed_after: int) -> bool:
        """Cover a new protected file, if it is the host's."""
        if not self._authors.of_protected(path, found, changed_after):
            return False
        # What counts is the evidence once the sandbox can no longer change the file.
        now = tree.status(path) if self._cover(path) else None
        if now and (reason := self._authors.of_protected(path, now, changed_after)):
            # If the sandbox ran meanwhile, only what git could have written is believed.
            with suppress(OSError, StockadeError):
                if (
                    reason == SLEPT
                    or self._sweeper.committed(path, now)
                    or self._sweeper.in_a_ref(path)
                ):
                    self.covered(path)
                    self._report(path, reason)
                    self._kept += [(path, now)] * (reason == SLEPT)
                    return True
        self._mounts.uncover(path)
        return False

    def covered(self, path: str) -> None:
        """What the user's git checked out may come back, even if the next checkout is missed."""
        with suppress(OSError), tree.reach(path) as name:
            if self._git.was_changing(path, kernel.birth_time(name)):
                self._sweeper.count_as_committed(path)

    def taken(self, path: str) -> None:
        self._taken[path] = None

    def _speak_of_taken(self) -> None:
        paths, self._taken = list(self._taken), {}
        run = os.path.basename(self._run.folder)
        with ExitStack() as stack:
            new = [path for path in paths if path not in self._sandboxes]
            asking = new and self._refusals < _MAX_REFUSALS and stack.enter_context(self._asking())
            for path in paths:
                question = f"Did you just make {self._name(path)}? If not, it stays in quarantine."
                if not (
                    asking
                    and path in new
                    and self._is_yours(path, question)
                    and self._bring_back(path)
                ):
                    self._person.say(
                        f"{self._name(path)} is quarantined. "
                        f"If it is yours: stockade apply --protected {run}"
                    )

    def _bring_back(self, path: str) -> bool:
        from stockade.state import runs
        from stockade.workspace.review.apply import Options
        from stockade.workspace.review.held_changes import HeldChanges

        self._sweeper.settle()
        applied = []
        with suppress(OSError, StockadeError):  # it stays where it is, and the summary names it
            held = HeldChanges(runs.read(self._run.folder), self._run.state)
            options = Options([path], protected=True)
            applied = [change.path for change in held.apply(options).applied]
        self._adopt(applied)
        return bool(applied)

    def _let_apply(self, caller: "Channel") -> None:
        try:
            with self._person.pause():
                self._sweeper.settle()
                caller.send("paused")
                message = caller.receive() if self._person.wait_for(caller, None) else []
                self._adopt(message[1] if message else [])
                caller.send("covered")
        except StockadeError as error:
            caller.send("error", str(error))

    def _adopt(self, paths: list[str]) -> None:
        """An apply has made these anew during a pause, so the sandbox has never had them open."""
        self._sweeper.reopen()
        for path in filter(self._sweeper.writable, paths):
            mode = found.st_mode if (found := tree.status(path)) else 0
            if stat.S_ISLNK(mode):
                self._sweeper.baseline.links[path] = os.readlink(path)
                self._events.watch(os.path.dirname(path), inotify.REMOVED)
            elif stat.S_ISREG(mode) and not self._cover(path):
                self._mounts.uncover(path)  # so it is quarantined again
            if stat.S_ISLNK(mode) or not self._sweeper.writable(path):
                self._report(path, _CONFIRMED)

    def may_have_used(self, path: str) -> None:
        """The host has replaced a covered file, and someone used it before the cover was back."""
        question = (
            f"{self._name(path)} was saved, and the sandbox may have used it meanwhile. Go on?"
        )
        with self._asking() as asking:
            if asking and self._person.ask(question):
                return
            self._person.end_sandbox()
        raise StockadeError(
            f"the host replaced {path}, and the sandbox may have used it "
            "before it was covered again, so the run was stopped"
        )

    def entered(self, folder: str) -> None:
        """A new folder is being watched."""
        self._entered.append(folder)

    def notice(self, events: list[inotify.Event]) -> None:
        """Look for new secrets, and for granted files that were saved by rename."""
        paths = {path for path, kind in events if path and not kind & inotify.IS_FOLDER}
        folders, self._entered = self._entered, []
        for folder in folders:
            with suppress(OSError):
                paths.update(f"{folder}/{name}" for name in os.listdir(folder))
        for path in paths:
            if path in self._granted:
                self._show_new(path)
            elif path not in self._sandboxes and self._secrets.rule_for(path):
                if self._sweeper.writable(path):
                    self._unjudged[path] = None
                    continue
                with suppress(OSError, StockadeError):  # the sandbox cannot have made this one
                    self._hide(path)
        # The newest first, and only for a moment: a flood must not hold up the other events.
        deadline = time.monotonic() + _JUDGING_SECONDS
        while self._unjudged and time.monotonic() < deadline:
            with suppress(OSError, StockadeError):
                self._hide(self._unjudged.popitem()[0])

    def _show_new(self, path: str) -> None:
        try:
            with ExitStack() as stack:
                # Unpaused, a reader could find it empty for an instant. But a pause would wake a
                # sandbox that sleeps, and so spoil the evidence about the user's other saves.
                if not self._mounts.activity.slept_since(time.time_ns() - _ASLEEP_NANOSECONDS):
                    with suppress(StockadeError):
                        stack.enter_context(self._person.pause())
                self._mounts.show_new(path)
        except StockadeError as error:
            self._person.say(f"the sandbox keeps the old {self._name(path)}: {error}")

    def _hide(self, path: str) -> None:
        zones, found = self._sweeper.baseline.zones, tree.status(path)
        if path in zones or not found or not stat.S_ISREG(found.st_mode):
            return
        if not self._sweeper.writable(path):
            if self._cover(path):
                self._report(path, "the sandbox cannot write there")
            return
        if self._sweeper.protected(path):
            return
        if not found.st_size:  # there is nothing to hide, or to judge by, until it is written
            self._events.watch(path, inotify.CLOSE_WRITE)
            if not (found := tree.status(path)) or not found.st_size:
                return
        name, reason = self._name(path), self._authors.of_secret(path, found)
        if not reason and not self._secrets.denial(path) and self._sweeper.committed(path, found):
            return
        with ExitStack() as stack:
            asking = (
                not reason
                and self._refusals < _MAX_REFUSALS
                and stack.enter_context(self._asking())
            )
            if asking and self._is_yours(path, f"Did you just make {name}? If so, it is hidden."):
                reason = _CONFIRMED
            if not reason:
                self._sandboxes.add(path)
                self._person.say(
                    f"{name} is new and not hidden, since the sandbox may have made it"
                )
            elif self._cover(path):
                self._report(path, reason)
            elif tree.status(path):
                self._person.say(f"{name} is new, and the sandbox may still be able to read it")

    def _ask_about_hosts(self) -> None:
        from stockade.gateway import control
        from stockade.policy.hosts import join_port

        if time.monotonic() < self._next_call:
            return
        self._next_call = time.monotonic() + _GATEWAY_SECONDS
        call = partial(control.call, self._run.folder)

        def waiting() -> set[tuple[str, int]]:
            with suppress(StockadeError):  # the gateway is starting, or has ended
                return {(host, port) for host, port in call("waiting")}
            return set()

        self._unanswered &= (places := waiting())
        if not (place := min(places - self._unanswered, default=None)):
            return
        self._unanswered.add(place)  # `stockade approve` can still answer it
        with self._asking() as asking, suppress(StockadeError):
            question = f"Allow connections to {join_port(*place)} for this run?"
            answer = self._person.ask(question, lambda: place in waiting()) if asking else None
            if answer is not None:
                call("answer", *place, answer)
                self._unanswered.discard(place)
