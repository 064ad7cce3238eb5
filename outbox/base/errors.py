"""Why a transition was refused. Each message is safe to show: it never quotes the input."""


class Refused(Exception):
    status = 409
    code = "conflict"


class NotFound(Refused):
    status = 404
    code = "not_found"


class WrongState(Refused):
    code = "wrong_state"


class KeyReused(Refused):
    code = "key_reused"


class Fenced(Refused):
    """The lease or attempt is no longer its caller's."""

    code = "fenced"


class TooLarge(Refused):
    status = 422
    code = "too_large"


class BacklogFull(Refused):
    status = 429
    code = "backlog_full"


class OverShare(BacklogFull):
    """It is full for this sender, but not for others."""


class FileTooLarge(Refused):
    status = 413
    code = "too_large"


class StoreFull(Refused):
    status = 507
    code = "store_full"
