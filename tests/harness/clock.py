from datetime import UTC, datetime, timedelta


class Clock:
    """Stands in for the database's clock. Each reading moves it a microsecond, so that events keep their order."""

    def __init__(self):
        self.instant = datetime(2030, 1, 1, tzinfo=UTC)

    def now(self):
        self.instant += timedelta(microseconds=1)
        return self.instant

    def advance(self, seconds):
        self.instant += timedelta(seconds=seconds)
