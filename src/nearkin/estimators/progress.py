"""The progress report of `verbose=True`."""

import logging
import time

_MIN_INTERVAL_SECONDS = 1


class ProgressLogger:
    """Logs the progress of one search to standard error, once a second and at its end."""

    def __init__(self) -> None:
        # Outside the logger hierarchy: it neither depends on nor changes the host's configuration.
        self._logger = logging.Logger("nearkin")
        self._logger.addHandler(logging.StreamHandler())
        self._start_time = self._last_report_time = time.monotonic()

    def __call__(self, done_count: int, total_count: int) -> None:
        now = time.monotonic()
        if done_count == total_count or now - self._last_report_time >= _MIN_INTERVAL_SECONDS:
            self._last_report_time = now
            self._logger.info(
                f"nearkin: searched {done_count:,} of {total_count:,} rows "
                f"({done_count / total_count:.0%}) in {now - self._start_time:.1f} s"
            )
