import numpy as np
import pytest

from driftchain.models.online import rota
from driftchain.models.online.blend import Blend
from driftchain.models.online.class_change import ClassChange
from driftchain.models.online.member import Input
from driftchain.models.online.served import Served

INPUTS = [Input("good", 0.3), Input("useless", 0.3)]
GOOD, USELESS = slice(2, 3), slice(3, 4)


def play(blend, inputs, labels, classes=2):
    """Predict each row and then learn it. Returns the probabilities and the inputs that were left out."""
    count, outputs, width = inputs.shape
    served, spoiled = (
        Served(np.zeros((count, 0)), np.zeros(count, int), outputs, 2 + width, classes),
        np.zeros(2 + width, bool),
    )
    served.inputs[:, :, 2:] = inputs
    items = np.arange(count).repeat(2), np.column_stack((np.full(count, -1), labels)).ravel()
    blend.run(served, *items, classes, np.zeros(outputs, np.float32), spoiled)
    return served.probabilities, spoiled


def logistic(count, classes=2, seed=0, weights=(2.0, 0.0)):
    random = np.random.default_rng(seed)
    inputs = random.normal(size=(count, classes if classes > 2 else 1, 2))
    scores = np.pad(inputs @ weights, ((0, 0), (classes == 2, 0)))
    return inputs, (scores + random.gumbel(size=scores.shape)).argmax(axis=1)


@pytest.mark.parametrize("classes", [2, 4])
def test_it_finds_the_true_weights(classes):
    blend = Blend(INPUTS)
    if classes > 2:
        blend.change_classes(ClassChange(2, np.array([0, 1, -1, -1])))
    probabilities, _ = play(blend, *logistic(20_000, classes), classes)
    np.testing.assert_allclose(blend.state()["weights"][2:4], [2, 0], atol=0.15)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_labels_that_are_random_keep_it_from_being_sure():
    inputs, labels = logistic(30_000, weights=(8.0, 0.0))
    labels[np.random.default_rng(1).random(len(labels)) < 0.1] ^= 1
    assert play(Blend(INPUTS), inputs, labels)[0][-2000:].max() == pytest.approx(0.9, abs=0.03)


def test_labels_that_err_together_are_worth_less():
    inputs, labels = logistic(8000)
    play(independent := Blend(INPUTS), inputs, labels)
    play(bunched := Blend(INPUTS), inputs[:1000].repeat(8, axis=0), labels[:1000].repeat(8))
    assert independent.worth > 0.8 and bunched.worth < 0.3


def test_an_input_that_is_not_finite_is_left_out_and_named():
    inputs, labels = logistic(500)
    inputs[100, 0, 1] = np.nan
    probabilities, spoiled = play(blend := Blend(INPUTS), inputs, labels)
    assert np.isfinite(probabilities).all() and blend.is_finite and spoiled.tolist() == [False, False, False, True]


def test_a_state_is_taken_up_by_name_and_a_new_input_starts_with_no_weight():
    inputs, labels = logistic(2000)
    play(old := Blend(INPUTS), inputs, labels)
    new = Blend([INPUTS[1], Input("new", 0.5), INPUTS[0]], old.state())
    reordered = np.stack((inputs[:1, :, 1], np.ones((1, 1)), inputs[:1, :, 0]), axis=2)
    np.testing.assert_allclose(play(new, reordered, labels[:1])[0], play(old, inputs[:1], labels[:1])[0])


def test_a_dropped_inputs_weight_goes_to_one_that_says_the_same():
    inputs, labels = logistic(10_000)
    inputs[:, :, 1] = inputs[:, :, 0]
    play(blend := Blend(INPUTS), inputs, labels)
    blend.drop(USELESS)
    np.testing.assert_allclose(blend.state()["weights"][2:4], [2, 0], atol=0.2)


def test_a_member_of_no_use_rests_ever_longer_and_stays_once_it_is_of_use():
    blend, turns, rested = Blend(INPUTS), rota.Rota(), []
    for step in range(400):
        inputs, labels = logistic(256, seed=step, weights=(2.0, 1.0 * (step >= 140)))
        inputs[:, :, 1] *= "useless" not in turns.resting_until
        play(blend, inputs, labels)
        if turns.is_due(blend):
            turns.review(blend, [("good", GOOD, 0.004), ("useless", USELESS, 0.004)])
        assert "good" not in turns.resting_until
        rested.append("useless" in turns.resting_until)
    lengths = np.diff(np.flatnonzero(np.diff(rested)))[::2]
    assert np.mean(rested[:140]) > 0.7 and lengths[1] == 2 * lengths[0]
    assert not any(rested[-100:])


def test_leaning_it_serves_the_whole_answer_and_it_can_stop_after_classes_have_come_and_gone():
    blend, (inputs, labels) = Blend([INPUTS[0], Input("whole", 0.1, True, True, rare_prior=2.0)]), logistic(600)
    play(blend, inputs, labels)
    blend.lean(True)
    blend.limit_noise(0.01)
    assert play(blend, np.array([[[1.5, -1.0]]]), labels[:1])[0][0, 1] == pytest.approx(1 / (1 + np.exp(2)), abs=2e-3)
    blend.change_classes(ClassChange(2, np.array([0, 1, -1])))
    play(blend, *logistic(20_000, 3), 3)
    blend.change_classes(ClassChange(3, np.array([0, 1])))
    blend.lean(False)
    assert np.linalg.eigvalsh(blend.state()["hessian"]).min() > 0
