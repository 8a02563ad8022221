"""Indexes a timeline in the background, what was asked for last first."""

import threading

from ranktape.analysis.timeline.timeline import Timeline
from ranktape.util.errors import RanktapeError


class Indexer:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self._changed = threading.Condition()
        self._wanted: list[int] = []
        self._failure: Exception | None = None
        self._is_closing = False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def wait_for_rows(self, process_ids: list[int], timeout_s: float) -> float:
        """Gives the share of the processes' events that has been read."""

        def is_over() -> bool:
            return bool(self._failure or self._is_closing or not self.timeline.unread(process_ids))

        with self._changed:
            if not is_over():
                self._wanted = process_ids
                self._changed.notify_all()
                self._changed.wait_for(is_over, timeout_s)
        if self._failure and self.timeline.unread(process_ids):
            raise RanktapeError(str(self._failure))
        return self.timeline.share_read(process_ids)

    def close(self) -> None:
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()
        self._thread.join()
        self.timeline.close()
        self.timeline.run.close()

    def _work(self) -> None:
        while not self._is_closing and not self._failure:
            with self._changed:
                self._changed.wait_for(lambda: self._wanted or self._is_closing)
                wanted, self._wanted = self._wanted, []
            try:
                for _ in self.timeline.indexing(wanted) if wanted else ():
                    if self._is_closing:
                        return
            except Exception as error:  # the page is told, or it would wait for ever
                self._failure = error
            with self._changed:
                self._changed.notify_all()
