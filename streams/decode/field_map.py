"""Which field of a record is the id, stream, time or label, and which fields are features."""

import re
from collections.abc import Sequence
from functools import lru_cache

from driftchain.streams.decode.refusals import MAX_FIELDS, MAX_NAME_LENGTH, Refused, excerpt
from driftchain.streams.decode.topics import COMPARED, ROLES, TopicConfig, is_key
from driftchain.streams.spelling import plain


@lru_cache(maxsize=20_000)
def fold_name(name: str) -> str:
    """`Order ID` and `order_id` are one name to a field map."""
    return re.sub(r"[\s_-]+", "_", plain(name).casefold())


@lru_cache(maxsize=20_000)
def matches(patterns: tuple[str, ...], name: str) -> bool:
    """Whether a pattern names this field or an object around it."""
    choices = "|".join(".*".join(map(re.escape, fold_name(pattern).split("*"))) for pattern in patterns)
    return bool(patterns) and re.match(rf"(?:{choices})(?:\.|\Z)", fold_name(name), re.DOTALL) is not None


def check_names(names: Sequence[str]) -> None:
    if len(names) > MAX_FIELDS:
        raise Refused("too_large", f"there are {len(names):,} fields; the limit is {MAX_FIELDS:,}")
    if len(longest := max(names, key=len, default="")) > MAX_NAME_LENGTH:
        raise Refused("too_large", f"the field name {excerpt(longest)} is over {MAX_NAME_LENGTH} characters")


class FieldMap:
    """A topic's settings applied to one list of dotted names. Records with the same names share one."""

    def __init__(self, names: Sequence[str], config: TopicConfig) -> None:
        check_names(names)
        self.names = names
        folded = list(map(fold_name, names))
        self.roles: dict[str, str | None] = {role: _find(config.path(role), names, folded) for role in ROLES}
        # A field that the user named must be there; a typing error would otherwise pass for an absent value.
        self.absent = [
            role for role in ROLES if getattr(config, role) and not is_key(config.path(role)) and not self.roles[role]
        ]

        holder = fold_name(config.path("features"))
        depth = holder.count(".") + 1
        self.inside = inside = {
            name: name.split(".", depth)[-1]
            for name, key in zip(names, folded, strict=True)
            if holder and key.startswith(f"{holder}.")
        }
        self.holder = _find(config.path("features"), names, folded)  # set where it is null, empty or no object
        self.has_features_object = bool(inside)
        is_flat = not (inside or config.features)
        self.compared = compared = config.compare and (
            _find(config.compare, names, folded) or _find(f"{holder}.{config.compare}", names, folded)
        )
        taken = {*self.roles.values(), compared}

        self.features: dict[str, str] = {}  # the name of each feature, by the field that holds it
        self.categories: list[str] = []
        for source, name in ({name: name for name in names} if is_flat else inside).items():
            if source in taken or config.role == "labels" or _listed(config.ignore, source, name):
                continue
            if config.use is None or _listed(config.use, source, name):
                self.features[source] = name
                if _listed(config.categories, source, name):
                    self.categories.append(name)
        if compared and config.role != "labels":
            self.features[compared] = COMPARED
        self.dropped = [name for name in names if name not in self.features]
        self.required = [name for role, name in self.roles.items() if name and getattr(config, role)]
        # Each feature stands under its own name, and a record with fewer of these fields would be mapped the same way.
        has_rivals = any(folded.count(fold_name(name)) > 1 for name in self.roles.values() if name)
        self.is_plain = is_flat and not (self.absent or self.holder or has_rivals)

    @property
    def listing(self) -> str:
        """The names, for a message; labels tend to stand first or last."""
        quoted = list(map(excerpt, self.names))
        return "the columns are " + ", ".join(quoted if len(quoted) <= 12 else [*quoted[:8], "…", *quoted[-3:]])


def unmatched_patterns(config: TopicConfig, field_maps: Sequence[FieldMap]) -> list[tuple[str, str]]:
    """`(setting, pattern)` for each pattern that names no field: most likely a typing error."""
    names = {name for field_map in field_maps for name in (*field_map.names, *field_map.inside.values())}
    lacks_compared = config.compare and config.role != "labels" and not any(each.compared for each in field_maps)
    return [("compare", config.compare or "")] * bool(lacks_compared) + [
        (setting, pattern)
        for setting in ("use", "ignore", "categories", "keep")
        for pattern in getattr(config, setting) or ()
        # A table's column may hold JSON, whose fields are not among its names.
        if not any(matches((pattern,), name) or fold_name(pattern).startswith(f"{fold_name(name)}.") for name in names)
    ]


def _find(path: str, names: Sequence[str], folded: list[str]) -> str | None:
    if not path or is_key(path):
        return None
    if path in names:
        return path
    return names[folded.index(fold_name(path))] if fold_name(path) in folded else None


def _listed(patterns: tuple[str, ...], source: str, name: str) -> bool:
    return bool(patterns) and (matches(patterns, name) or matches(patterns, source))
