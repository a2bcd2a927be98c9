"""The shape of drift messages, from which their JSON Schema is made. The monitor builds them as plain dicts."""

from typing import Annotated, Literal, NotRequired, TypedDict

from msgspec import Meta

Share = Annotated[float, Meta(ge=0, le=1)]
Time = Annotated[str, Meta(description="Event time, in ISO 8601 and UTC.")] | None
Events = Annotated[int, Meta(description="A count of the events that had been answered.")]
FieldTest = Literal["missing", "type", "stuck", "unit", "unknown"]


class Scores(TypedDict):
    """Scored on the answers as they were served, over the labels of one step. Null if none had an answer."""

    accuracy: Share | None
    balanced_accuracy: Share | None
    log_loss: NotRequired[float | None]


class RankingScores(TypedDict):
    """Of the positive class. Precision and recall are those of the flags. Each is null while nothing defines it."""

    auc: Share | None
    average_precision: Share | None
    precision: Share | None
    recall: Share | None


class Quality(Scores, RankingScores):
    """The ranking figures are over the labels of `ranked`."""

    calibration_error: Share | None


class Ranked(TypedDict):
    """The step's answered labels, and as large a share of the earlier ones as gives 100 of the rarer side."""

    positive: str
    labels: int
    positives: int
    rate: Share
    predicted_rate: Share
    flag_rate: Share | None


class Comparison(RankingScores):
    """The model of `compare`, given as many flags as were served, and the served answers on the same labels."""

    labels: int
    served: RankingScores


class Importance(TypedDict):
    """A feature's share of all the effects on the answers."""

    feature: str
    importance: Share


class Baselines(TypedDict):
    """Always the commonest class, and each stream's last known label."""

    majority: Scores
    repeat_last: Scores


class StreamDivergence(TypedDict):
    """The share of a stream's recent rows that its twin and the shared link decide differently."""

    stream: str
    divergence: Share


class ShiftedFeature(TypedDict):
    """The largest change in the share of events that fall in any range of a feature's values."""

    feature: str
    shift: Share
    usual: Annotated[Share, Meta(description="This feature's mean shift in earlier windows.")]
    how: Literal["higher", "lower", "spread", "categories", "missing more", "missing less"]
    stands_out: Annotated[bool, Meta(description="Whether the shift is past both chance and 1.5 times the usual.")]


class ChangedEffect(TypedDict):
    """How far a feature's effect on the shared link moved, as a share of the spread of the margins."""

    feature: str
    change: float


class Delays(TypedDict):
    """Seconds of event time from an event to its label, rounded up by at most a tenth."""

    median: float
    p90: float
    p99: float


Covers = TypedDict(
    "Covers",
    {
        "from": Time,
        "to": Time,
        "middle_event": Annotated[int, Meta(description="Their mean place among all events.")],
        "age_seconds": Annotated[float | None, Meta(description="Their mean age when the step closed.")],
        "complete": Annotated[Share, Meta(description="The share of the events around them that have a label.")],
    },
)


class Estimate(TypedDict):
    """With a range that is meant to hold the true figure 19 times in 20."""

    value: Share
    low: Share
    high: Share


class Quantiles(TypedDict):
    """Of the positive class's probability or, where there is none, of the predicted class's."""

    p10: Share
    median: Share
    p90: Share
    p99: Share


Expected = TypedDict(
    "Expected",
    {
        "from": Time,
        "to": Time,
        "answers": int,
        "scores": Quantiles,
        "positive": str | None,
        "predicted_rate": Share | None,
        "accuracy": Estimate,
        "auc": Estimate | None,
    },
)


class StepMessage(TypedDict):
    """Sent when a step closes."""

    kind: Literal["step"]
    step: int
    time: Time
    events: Events
    labels: int
    unanswered: Annotated[int, Meta(description="Labels of events whose prediction was null.")]
    quality: Quality
    ranked: Ranked | None
    compare: Comparison | None
    baselines: Baselines
    class_balance: dict[str, Share]
    covers: Annotated[Covers | None, Meta(description="The events that the step's labels are for.")]
    expected: Annotated[Expected | None, Meta(description="Of the newest answers, by their probabilities alone.")]
    label_delays: Annotated[dict[str, Delays], Meta(description="By class.")]
    chain_movement: Annotated[Share, Meta(description="The share of the step's decisions that retraining changed.")]
    stream_divergence: list[StreamDivergence]
    feature_shift: list[ShiftedFeature]
    effect_change: list[ChangedEffect]
    importance: list[Importance]
    core_set_size: int
    twin_admissions: int
    solve_seconds: float | None


class FieldFault(TypedDict):
    """`weight` is the field's share of the variation in the answers' log odds."""

    field: str
    fault: FieldTest
    weight: Share
    times_usual: NotRequired[float]


class _OfPositives(TypedDict, total=False):
    positive: str
    positives: int
    predicted_positives: float
    auc: Share | None
    auc_before: Share


class AlarmEvidence(_OfPositives):
    """From the event at which the change seems to have begun, beside how things stood before it."""

    test: Literal[
        "cusum",
        "chain_cusum",
        "adwin",
        "baseline",
        "ranking",
        "rate",
        FieldTest,
        "silent",
        "rejects",
        "no_labels",
        "stray_labels",
    ]
    since: Time
    since_event: Events
    labels: int
    accuracy: Share | None
    accuracy_before: Share | None
    log_loss: NotRequired[float]
    log_loss_before: float | None
    log_likelihood_ratio: NotRequired[float]
    threshold: NotRequired[float]
    events: NotRequired[int]
    weight: NotRequired[Share]
    field: NotRequired[str]
    fields: NotRequired[list[FieldFault]]
    streams: NotRequired[list[str]]
    reason: NotRequired[str]


class RecoveryEvidence(_OfPositives):
    """The labels or events since the alarm, the event from which things were sound, and the figures from there."""

    until: Time
    until_event: Events
    labels: int
    events: NotRequired[int]
    log_loss: NotRequired[float]
    log_loss_before: float | None


class _Episode(TypedDict):
    scope: Literal["model", "stream"]
    stream: str | None
    episode: Annotated[int, Meta(description="The same in an alarm and in its recovery.")]
    about: Literal["answers", "input"]
    step: int
    time: Time
    events: Events
    summary: str


class AlarmMessage(_Episode):
    """Sent once when the served answers get worse, or the input breaks."""

    kind: Literal["alarm"]
    evidence: AlarmEvidence


class RecoveredMessage(_Episode):
    """Sent once for each alarm, when its episode ends."""

    kind: Literal["recovered"]
    outcome: Literal["restored", "settled", "silent", "replaced"]
    evidence: RecoveryEvidence
