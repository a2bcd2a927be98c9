"""Scores as they are set beside the peers': over every row, from the first."""

import math

from driftchain.service.monitoring.scoring import Scorecard


class AllRows(Scorecard):
    """No answer is wrong for accuracy, and for log loss it is uniform over all the classes that the card has seen."""

    classes = 2

    def add(self, probabilities, labels):
        self.classes = max(self.classes, labels.max(initial=0) + 1)
        return super().add(probabilities, labels)

    @property
    def accuracy(self):
        return self.state()["right"] / self.labels

    @property
    def log_loss(self):
        return (self.state()["loss"] + (self.labels - self.answered) * math.log(self.classes)) / self.labels
