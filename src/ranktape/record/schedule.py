"""Opens and closes one collection's windows by the clock, and tells when the last has ended."""

import time
from dataclasses import replace

from ranktape.record.control import Control
from ranktape.record.plan import CollectionOptions, Trigger
from ranktape.runformat.part import PartEnd

# A rank that is behind the others may be just about to enter its own range.
_SETTLING_S = 1.0
_PYTHON_CALLS = Trigger("profiler_calls", most_ranges=0)


class Schedule:
    def __init__(
        self, options: CollectionOptions, control: Control, age_s: float | None = None
    ) -> None:
        """With `age_s`, resumes the schedule of a supervisor that began so long ago."""
        self._options, self._control = options, control
        self._began = time.monotonic() - (age_s or 0)
        self._is_waiting = options.starts_later or options.delay_s > 0
        self._opened_at: float | None = None
        self._quiet_since = 0.0
        self._seen_gate = control.page.gate
        self._is_cut_off = False
        self._reported_gate: int | None = None
        if age_s is not None:
            self._resume(age_s)
            return
        control.page.ranges_begun = 0
        if options.starts_later and not options.trigger:
            control.arm(_PYTHON_CALLS)
        elif not self._is_waiting:
            self._begin()

    def _resume(self, age_s: float) -> None:
        options, page = self._options, self._control.page
        if options.starts_later or age_s < options.delay_s:
            return
        self._is_waiting = False
        if not options.trigger:
            self._opened_at = self._began + options.delay_s
            if not options.duration_s or self.seconds_left > 0:
                self._control.open()
        elif not page.trigger and not page.ranges_begun:
            self._control.arm(options.trigger)

    def _begin(self) -> None:
        self._is_waiting = False
        if self._options.trigger:
            self._control.arm(self._options.trigger)
        else:
            self._control.open()
            self._opened_at = time.monotonic()

    def start_now(self, options: CollectionOptions) -> None:
        """Obeys `ranktape start`, whose options replace those that were being waited on."""
        self._control.close()
        self._options, self._is_cut_off, self._opened_at = options, False, None
        self._began, self._is_waiting = time.monotonic(), options.delay_s > 0
        if not self._is_waiting:
            self._begin()

    @property
    def has_opened(self) -> bool:
        is_timed = self._opened_at is not None and not self._options.trigger
        return is_timed or bool(self._control.page.ranges_begun) or self._reported_gate is not None

    @property
    def was_reported(self) -> bool:
        return bool(self._reported_gate == self._control.page.gate)

    @property
    def seconds_left(self) -> float:
        """The time until --duration has run out."""
        if self._is_cut_off or not self._options.duration_s:
            return 0
        opened_at = self._opened_at or self._began + self._options.delay_s
        return opened_at + self._options.duration_s - time.monotonic()

    @property
    def state(self) -> str:
        if self._control.is_open:
            return "Collection"
        if self._is_cut_off or self.was_reported or self._options.starts_later:
            return "Launched"
        return "DelayedCollection" if self._is_waiting else "RangeCollection"

    def explain_unopened(self, end: PartEnd) -> PartEnd:
        """Adds to `end` why the window never opened, if it did not."""
        options = self._options
        if self.has_opened:
            return end
        if options.starts_later:
            return replace(end, unopened="`ranktape start` was never given")
        if self._is_waiting:
            lasted_s = time.monotonic() - self._began
            cause = f"it was due after {options.delay_s:g} s, and the wait ended after"
            return replace(end, unopened=f"{cause} {lasted_s:.1f} s")
        if not (trigger := options.trigger):
            return end
        return replace(
            end,
            unopened=trigger.awaited,
            awaited_steps=trigger.kind == "steps",
            awaited_range="" if trigger.kind == "profiler_calls" else trigger.full_range_name,
        )

    @property
    def shuts_down(self) -> bool:
        return self._is_cut_off or bool(self._options.trigger and self._options.trigger.shuts_down)

    def tick(self) -> bool:
        """True, once, when the last window has ended."""
        options, control, now = self._options, self._control, time.monotonic()
        if self._is_waiting and not options.starts_later and now >= self._began + options.delay_s:
            self._begin()
        if control.page.gate != self._seen_gate:
            self._seen_gate, self._quiet_since = control.page.gate, now
        if self._opened_at is None and control.page.ranges_begun:
            self._opened_at = now
        if (
            self._opened_at is not None
            and options.duration_s
            and not self._is_cut_off
            and self.seconds_left <= 0
        ):
            control.close()
            self._is_cut_off = True
        elif not self._has_last_range_ended(now):
            return False
        is_new, self._reported_gate = not self.was_reported, control.page.gate
        return is_new

    def _has_last_range_ended(self, now: float) -> bool:
        trigger, page = self._options.trigger, self._control.page
        if not trigger or self._is_cut_off or self._control.is_open:
            return False
        return bool(
            0 < trigger.most_ranges <= page.most_ended and now >= self._quiet_since + _SETTLING_S
        )
