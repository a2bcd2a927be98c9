"""Numbers the classes in order of arrival, up to a limit."""

from driftchain.streams.event import Label, Refusal
from driftchain.streams.labels import class_key


class Classes:
    def __init__(self, limit: int, spellings: list[Label]) -> None:
        self._limit = limit
        self.spellings = list(spellings)
        self._index_of_key = {class_key(label): index for index, label in enumerate(spellings)}
        self._index_of_spelling: dict[Label, int] = {}

    def index(self, label: Label, always: bool = False) -> int:
        """The label's class, or -1 if it would be one too many and is not `always` to be taken."""
        index = self._index_of_spelling.get(label)
        if index is None:
            key = class_key(label)
            if key not in self._index_of_key:
                if len(self.spellings) >= self._limit and not always:
                    return -1
                self._index_of_key[key] = len(self.spellings)
                self.spellings.append(label)
            index = self._index_of_key[key]
            if len(self._index_of_spelling) < 4 * self._limit:
                self._index_of_spelling[label] = index
        return index

    def refusal(self, label: Label) -> Refusal:
        return Refusal(
            "too_many_classes",
            f"the label {str(label)[:40]!r} would be a new class, and the model already has the most that it may "
            f"({self._limit}); check that this field holds a class, or raise max_classes",
        )
