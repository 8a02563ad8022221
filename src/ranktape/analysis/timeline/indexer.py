"""Indexes a timeline in the background, what was asked for last first."""

import threading

from ranktape.analysis.timeline.timeline import Timeline
from ranktape.store.time_slices import ALL_TIME, TimeSlice
from ranktape.util.errors import RanktapeError


class Indexer:
    def __init__(self, timeline: Timeline) -> None:
        self.timeline = timeline
        self._changed = threading.Condition()
        self._wanted: tuple[list[int], TimeSlice] = [], ALL_TIME
        self._failure: Exception | None = None
        self._is_closing = False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def wait_for_rows(
        self,
        process_ids: list[int],
        timeout_s: float,
        focus: TimeSlice = ALL_TIME,
        in_full_detail: bool = True,
    ) -> float:
        """Gives the share of the events in `focus` that is indexed. An overview may do instead."""
        backlog = self.timeline.backlog

        def is_enough() -> bool:
            if in_full_detail:
                return backlog.share_read(process_ids, focus) == 1
            return backlog.is_whole(process_ids)

        with self._changed:
            if backlog.share_read(process_ids, focus) < 1:
                if self._wanted != (process_ids, focus):
                    self._wanted = process_ids, focus
                    self._changed.notify_all()
                self._changed.wait_for(
                    lambda: self._failure or self._is_closing or is_enough(), timeout_s
                )
        share = backlog.share_read(process_ids, focus)
        if self._failure and share < 1:
            raise RanktapeError(str(self._failure))
        return share

    def close(self) -> None:
        with self._changed:
            self._is_closing = True
            self._changed.notify_all()
        self._thread.join()
        self.timeline.close()
        self.timeline.run.close()

    def _work(self) -> None:
        backlog = self.timeline.backlog
        while not self._is_closing and not self._failure:
            with self._changed:
                self._changed.wait_for(lambda: backlog.unread(self._wanted[0]) or self._is_closing)
            try:
                self._index()
            except Exception as error:  # the page is told, or it would wait for ever
                self._failure = error
            self._tell()

    def _index(self) -> None:
        """Until something else is wanted."""
        if self._is_closing:
            return
        wanted = self._wanted
        self.timeline.take_overviews(wanted[0])
        self._tell()
        if self._wanted is not wanted:
            return
        for _ in self.timeline.indexing(*wanted):
            self._tell()
            if self._is_closing or self._wanted is not wanted:
                return

    def _tell(self) -> None:
        with self._changed:
            self._changed.notify_all()
