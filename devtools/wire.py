"""A TCP link on loopback that can be slow, be cut, or fall silent."""

import asyncio
import threading
import time
from contextlib import suppress


class Wire:
    def __init__(self, to_port: int, round_trip: float = 0) -> None:
        self.to_port, self.round_trip = to_port, round_trip
        self.sent = 0  # bytes towards the server
        self.cut_at: int | None = None  # closes the link once `sent` passes it
        self.silent = False  # passes nothing on, and closes nothing
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._join, "127.0.0.1", 0))
        self.port: int = self._server.sockets[0].getsockname()[1]
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    async def _join(self, near_in: asyncio.StreamReader, near_out: asyncio.StreamWriter) -> None:
        await asyncio.sleep(self.round_trip)  # TCP's own handshake
        far_in, far_out = await asyncio.open_connection("127.0.0.1", self.to_port)
        both = [self._carry(near_in, far_out, counted=True), self._carry(far_in, near_out, counted=False)]
        _, pending = await asyncio.wait(map(asyncio.ensure_future, both), return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
        near_out.close()
        far_out.close()

    async def _carry(self, source: asyncio.StreamReader, sink: asyncio.StreamWriter, *, counted: bool) -> None:
        under_way: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(256)

        async def receive() -> None:
            with suppress(ConnectionError):
                while block := await source.read(2**16):
                    await under_way.put((time.monotonic() + self.round_trip / 2, block))
            await under_way.put((0, b""))

        receiving = asyncio.ensure_future(receive())
        with suppress(ConnectionError):
            while (arrival := await under_way.get())[1]:
                self.sent += len(arrival[1]) if counted else 0
                if self.cut_at is not None and self.sent > self.cut_at:
                    self.cut_at = None
                    break
                await asyncio.sleep(arrival[0] - time.monotonic())
                if not self.silent:
                    sink.write(arrival[1])
                    await sink.drain()
        receiving.cancel()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._server.close)
