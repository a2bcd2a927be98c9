"""Why a request gets no answer."""


class Refused(Exception):
    def __init__(self, status: int, reason: str, answers: bytes = b"") -> None:
        """`answers` are the fields of a sound reply, where the events were scored before something failed."""
        super().__init__(reason)
        self.status, self.answers = status, answers
