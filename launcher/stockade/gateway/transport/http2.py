"""An HTTP/2 connection on a stream, whose own streams can each be used by a thread that blocks.

One thread reads, and one writes. The reader never waits for a stream's user, since each stream's
window bounds what it holds, and a window opens only as its data is taken.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from h2 import events
from h2.errors import ErrorCodes
from h2.exceptions import DenialOfServiceError, H2Error, TooManyStreamsError

from stockade.gateway.protocols import http2
from stockade.gateway.transport import relay
from stockade.gateway.transport.relay import Meter, Stream
from stockade.typed import Any

Head = list[tuple[bytes, bytes]]

_SMALL = 4096
_CONNECTION_WINDOW = 2**30  # so large that a stream which is not read holds up no other
_WIDE_WINDOW = 4 * 1024 * 1024  # for a long download from far away
_wide_windows = threading.Semaphore(16)
_QUEUED = 2 * relay.CHUNK  # bytes that wait for the writer, before a stream waits too
_MAX_QUEUED = 4 * _QUEUED  # and before the reader does: a peer may ping, and never read
_MAX_HEADS = 16  # interim replies that have not been taken
_SETTINGS_SECONDS, _CLOSING_SECONDS = 30, 1
_LAST_STREAM = 2**31 - 3


class Reset(ConnectionError):
    """A stream has ended early."""

    def __init__(self, code: int) -> None:
        self.code = code


class Channel:
    """One stream. One thread may read it while another writes. Both raise Reset."""

    def __init__(self, peer: "Peer", number: int) -> None:
        self._peer, self.number = peer, number
        self._changed = threading.Condition(peer.lock)
        self._heads: deque[tuple[Head, bool]] = deque()
        self._parts: deque[bytes] = deque()
        self._unread = 0
        self._owed = self._taken = 0  # bytes of the window to give back; bytes read in all
        self._wide = False
        self.trailers: Head = []
        self.received_all = self.sent_all = self.sent_head = False
        self.code: int | None = None  # with which it was reset, by either side
        self.on_reset: Callable[[int], None] = lambda _: None  # called with the lock held

    def note(self, event: Any) -> None:
        """For the reader."""
        if isinstance(event, events.DataReceived):
            data = event.data or b""
            self._unread += len(data)
            # Large parts are not copied, and small ones must not cost more than their bytes.
            if self._parts and len(self._parts[-1]) + len(data) <= _SMALL:
                data = self._parts.pop() + data
            self._parts.append(data)
            self._owed += event.flow_controlled_length or 0
        elif isinstance(event, events.TrailersReceived):
            self.trailers = _pairs(event.headers)
        elif isinstance(event, events.StreamEnded):
            self.received_all = True
        elif isinstance(event, events.StreamReset):
            self.lost(int(event.error_code or 0))
        elif not isinstance(event, events.WindowUpdated | events.PriorityUpdated):
            self._heads.append((_pairs(event.headers), bool(getattr(event, "stream_ended", None))))
            if len(self._heads) > _MAX_HEADS:
                self.reset(ErrorCodes.ENHANCE_YOUR_CALM)
        self.wake()

    def wake(self) -> None:
        self._changed.notify_all()

    def lost(self, code: int) -> None:
        if self.code is None:
            self.code = code
            self._peer.forget(self)
            self.wake()
            self.on_reset(code)

    def head(self) -> tuple[Head, bool]:
        """The next one, and whether the stream ends with it."""
        with self._changed:
            self._changed.wait_for(lambda: self._heads or self.code is not None)
            if not self._heads:
                raise Reset(self.code or 0)
            return self._heads.popleft()

    def body(self) -> Iterator[bytes]:
        """What arrived before a reset is still given."""
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._owed or self.received_all or self.code is not None
                )
                data = self._take()
                self._open_window(len(data))
                if not data and self.received_all:
                    return
                if not data and self.code is not None:
                    raise Reset(self.code)
            if data:
                yield data

    def _take(self) -> bytes:
        parts, before = [], self._unread
        while self._parts and before - self._unread < relay.CHUNK // 2:
            parts.append(self._parts.popleft())
            self._unread -= len(parts[-1])
        return b"".join(parts)

    def _open_window(self, taken: int) -> None:
        more, self._owed = self._owed - self._unread, self._unread
        self._taken += taken
        if not more or self.received_all or self.code is not None:
            return
        long = self._peer.is_server and not self._wide and self._taken > 4 * http2.WINDOW
        if long and _wide_windows.acquire(blocking=False):
            self._wide, more = True, more + _WIDE_WINDOW - http2.WINDOW
        with suppress(H2Error, KeyError):  # it has closed, and the reader is about to say so
            self._peer.h2.increment_flow_control_window(more, self.number)
        self._peer.flush()

    def _room(self, *, for_data: bool) -> int:
        while self.code is None:
            room = _QUEUED - self._peer.queued
            if for_data and room > 0:
                room = min(relay.CHUNK, self._peer.h2.local_flow_control_window(self.number))
            if room > 0:
                return room
            self._peer.blocked.add(self)
            self._changed.wait()
        raise Reset(self.code)

    def send_head(self, head: Iterable[tuple[bytes, bytes]], *, end: bool) -> None:
        with self._changed:
            self._room(for_data=False)
            self.put_head(head, end=end)

    def put_head(self, head: Iterable[tuple[bytes, bytes]], *, end: bool) -> None:
        """With the lock held, and without waiting."""
        try:
            self._peer.h2.send_headers(self.number, head := list(head), end_stream=end)
        except H2Error:
            # It may have changed the table of compressed headers, which all streams share.
            self._peer.close(ErrorCodes.INTERNAL_ERROR)
            raise ValueError("not valid HTTP/2") from None  # its words could quote a credential
        self.sent_head |= not dict(head[:1]).get(b":status", b"").startswith(b"1")
        self._sent(end)

    def send(self, data: bytes) -> None:
        view = memoryview(data)
        while view:
            with self._changed:
                room = self._room(for_data=True)
                self._peer.queue(http2.sent_data(self._peer.h2, self.number, view[:room]))
                view = view[room:]

    def end(self, trailers: Iterable[tuple[bytes, bytes]] = ()) -> None:
        if trailers:
            self.send_head(trailers, end=True)
            return
        with self._changed:
            if self.code is not None:
                raise Reset(self.code)
            self._peer.h2.end_stream(self.number)
            self._sent(True)

    def _sent(self, end: bool) -> None:
        self.sent_all = end
        self.wake()
        self._peer.flush()

    def wait_until_sent(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.sent_all or self.code is not None)

    def wait_for_end(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.received_all or self.code is not None, seconds)

    def reset(self, code: int) -> None:
        """Nothing is sent for a stream that has ended both ways."""
        with self._changed:
            if self.code is None and not (self.received_all and self.sent_all):
                with suppress(H2Error):
                    self._peer.h2.reset_stream(self.number, code)
                self._peer.flush()
            self.lost(code)

    def close(self, code: int) -> None:
        """Its user calls this last."""
        with self._changed:
            self.on_reset = lambda _: None
            self.reset(code)
            if self._wide:
                self._wide = False
                _wide_windows.release()


def _pairs(headers: Any) -> Head:
    return [(name, value) for name, value in headers]


class Peer:
    """The gateway's connection to a client or to a server."""

    def __init__(
        self,
        stream: Stream,
        meter: Meter,
        lock: threading.RLock,
        accept: Callable[[Channel], None] | None = None,
    ) -> None:
        """A client's has `accept`, which is given each new stream with the lock held.

        A client's connection and its servers' share the lock, so a reset can pass between them.
        """
        self._stream, self._meter, self._accept = stream, meter, accept
        self.lock, self.is_server = lock, accept is None
        self._changed, self._to_write = threading.Condition(lock), threading.Condition(lock)
        self.h2 = http2.machine(client=self.is_server)
        self._frames = http2.Frames(from_client=not self.is_server)
        self._channels: dict[int, Channel] = {}
        self.blocked: set[Channel] = set()  # those that wait for room to send
        self._out: list[bytes | memoryview] = []
        self.queued = 0
        self.greeted = self.leaving = self.closed = False
        self._writer = threading.Thread(target=self._write, daemon=True)
        with lock:
            self._open_window()
            self.flush()
        self._writer.start()

    def flush(self) -> None:
        if data := self.h2.data_to_send():
            self.queue([data])

    def queue(self, parts: list[bytes | memoryview]) -> None:
        if not self.closed:
            self._out += parts
            self.queued += sum(map(len, parts))
            self._to_write.notify()

    def _write(self) -> None:
        with suppress(OSError):
            while True:
                with self.lock:
                    self._to_write.wait_for(lambda: self._out or self.closed)
                    parts, self._out = self._out, []
                if not parts:
                    break
                self._meter.send(self._stream, data := b"".join(parts))
                with self.lock:
                    self.queued -= len(data)
                    self._unblock()
        with self.lock:
            self.queued = 0  # the reader goes on, since the peer's last words may have arrived
            self.leaving, self.closed = True, True
            self._unblock()
        if self.is_server and not self._channels:
            relay.abort(self._stream)

    def _unblock(self) -> None:
        while self.blocked:
            self.blocked.pop().wake()
        self._changed.notify_all()

    def read(self, early: bytes = b"") -> None:
        """Until the connection ends. Raises ValueError if the peer breaks a rule or a limit."""
        code = ErrorCodes.NO_ERROR
        try:
            with suppress(OSError):
                while data := early or self._stream.recv(relay.CHUNK):
                    early = b""
                    with self.lock:
                        self._changed.wait_for(lambda: self.queued < _MAX_QUEUED or self.closed)
                        self._receive(data)
        except ValueError:
            code = ErrorCodes.PROTOCOL_ERROR
            raise
        finally:
            self.close(code)
            self._writer.join(_CLOSING_SECONDS)
            relay.abort(self._stream)

    def _receive(self, data: bytes) -> None:
        try:
            for frame in self._frames.feed(data):
                if isinstance(frame, http2.GoAway):
                    self._goes_away(frame.last)
                else:
                    for event in self.h2.receive_data(frame):
                        self._note(event)
            self._open_window()
        except TooManyStreamsError:
            raise ValueError(f"it opened more than {http2.MAX_STREAMS} streams at once") from None
        except DenialOfServiceError:
            raise ValueError(http2.HEAD_TOO_LARGE) from None
        except H2Error:
            raise ValueError("not valid HTTP/2") from None  # its words could quote a header
        finally:
            self.flush()

    def _open_window(self) -> None:
        if (left := self.h2.inbound_flow_control_window) < _CONNECTION_WINDOW // 2:
            self.h2.increment_flow_control_window(_CONNECTION_WINDOW - left)

    def _note(self, event: Any) -> None:
        number = getattr(event, "stream_id", 0)
        if isinstance(event, events.RequestReceived) and self._accept:
            self._channels[number] = new = Channel(self, number)
            new.note(event)
            self._accept(new)
        elif channel := self._channels.get(number):
            channel.note(event)
        elif isinstance(event, events.RemoteSettingsChanged | events.WindowUpdated):
            self.greeted = True
            self._unblock()

    def _goes_away(self, last: int) -> None:
        if self.is_server:
            self.leaving = True
            for channel in [each for each in self._channels.values() if each.number > last]:
                channel.lost(ErrorCodes.REFUSED_STREAM)  # unseen, so its client may send it again
            self._close_if_done()

    def forget(self, channel: Channel) -> None:
        self._channels.pop(channel.number, None)
        self.blocked.discard(channel)
        self._close_if_done()

    def _close_if_done(self) -> None:
        self._changed.notify_all()
        if self.leaving and not self._channels:
            self.close(ErrorCodes.NO_ERROR)

    def open(self, head: Head, asker: Channel, *, end: bool) -> Channel | None:
        """A request to a server, once it has room. None if this connection takes no more."""

        def is_over() -> bool:
            return self.leaving or asker.code is not None

        def has_room() -> bool:
            most = self.h2.remote_settings.max_concurrent_streams
            return self.h2.open_outbound_streams < most and self.queued < _QUEUED

        with self.lock:
            asker.on_reset = lambda _: self._changed.notify_all()
            if not self._changed.wait_for(lambda: self.greeted or is_over(), _SETTINGS_SECONDS):
                self.close(ErrorCodes.SETTINGS_TIMEOUT)
            self._changed.wait_for(lambda: is_over() or has_room())
            if asker.code is not None:
                raise Reset(asker.code)
            if self.leaving:
                return None
            number = self.h2.get_next_available_stream_id()
            self._channels[number] = channel = Channel(self, number)
            self.leaving = number >= _LAST_STREAM
            channel.put_head(head, end=end)
            asker.on_reset = channel.reset
            return channel

    def close(self, code: int) -> None:
        with self.lock:
            if not self.closed:
                with suppress(H2Error):
                    self.h2.close_connection(code)
                self.flush()
            self.closed = self.leaving = True
            channels, self._channels = self._channels, {}
            for channel in channels.values():
                channel.lost(ErrorCodes.INTERNAL_ERROR if self.is_server else ErrorCodes.CANCEL)
            self._to_write.notify()
            self._changed.notify_all()
