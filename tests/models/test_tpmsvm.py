import pickle

import numpy as np
import pytest
from sklearn.datasets import make_blobs, make_moons

from driftchain.models import TPMSVM, IncrementalTPMSVM
from tests.models.against_primal import KERNELS, explicit_features, primal_distances

pytestmark = pytest.mark.filterwarnings("error")
X, Y = make_moons(600, noise=0.2, random_state=0)
BATCHES = np.array_split(np.arange(600), 6)


def by_batches(batches=BATCHES, **parameters):
    model = IncrementalTPMSVM(**{"gamma": 2.0, "nu": 0.137} | parameters)
    for batch in batches:
        model.partial_fit(X[batch], Y[batch])
    return model


@pytest.mark.parametrize("kernel", KERNELS)
def test_keeping_and_admitting_everything_is_the_full_fit(kernel):
    parameters = KERNELS[kernel] | {"nu": 0.537}
    model = by_batches(keep_within=np.inf, admit_within=np.inf, **parameters)
    np.testing.assert_allclose(
        model.decision_function(X), TPMSVM(**parameters).fit(X, Y).decision_function(X), atol=1e-4
    )


@pytest.mark.parametrize("parameters", [{}, {"kkt": "strict"}, {"keep_within": 0, "admit_within": 0, "nu": 0.613}])
def test_an_update_solves_the_primal_on_the_kept_rows_with_all_rows_counted(parameters):
    model, labels = by_batches(BATCHES[:2], **parameters), Y[:200]
    z, kept = explicit_features(X[:200], "rbf", gamma=2.0), np.isin(np.arange(200), model.kept_)
    assert not kept.all()
    positive, negative = (
        primal_distances(z, z[own & kept], z[~own], model.nu, own.sum()) for own in (labels == 1, labels == 0)
    )
    np.testing.assert_allclose(model.decision_function(X[:200]), positive - negative, atol=1e-4)


def test_automatic_thresholds_drop_many_rows_and_few_answers():
    model, full = by_batches(), TPMSVM(gamma=2.0, nu=0.137).fit(X, Y)
    assert set(model.support_) <= set(model.kept_)
    assert len(model.kept_) < 400
    assert (model.predict(X) == full.predict(X)).mean() > 0.99


def test_thresholds_mean_distances_from_the_plane():
    line, labels = [[0.0], [-1.0], [-3.0], [10.0], [13.0]], [0, 0, 0, 1, 1]
    batch = [[0.5], [-0.2], [-0.6]], [0, 0, 0]

    def kept(**parameters):
        model = IncrementalTPMSVM(kernel="linear", nu=0.01, **parameters).partial_fit(line, labels)
        return model.partial_fit(*batch).kept_.tolist()

    assert kept(keep_within=2, admit_within=0.4) == [0, 1, 3, 4, 5, 6]
    assert kept(keep_within=0.5, admit_within=1) == [0, 3, 4, 5, 6, 7]
    assert kept(kkt="strict") == [0, 1, 2, 3, 4, 5]


def test_a_batch_that_admits_nothing_leaves_the_planes():
    model = IncrementalTPMSVM(kernel="linear").partial_fit([[0.0], [-1.0], [4.0], [5.0]], [0, 0, 1, 1])
    before = model.decision_function(X[:, :1])
    model.partial_fit([[-9.0], [12.0]], [0, 1])
    assert model.n_admitted_ == 0
    np.testing.assert_allclose(model.decision_function(X[:, :1]), before)


def test_d_is_raised_when_the_new_plane_cuts_through_dropped_rows():
    first, second = [[0.0, 0.0], [-1.0, 0.0], [-4.0, 9.0], [5.0, 0.0]], [[0.1, 0.0], [0.0, 30.0]]
    automatic, given = (IncrementalTPMSVM(kernel="linear", nu=0.01, keep_within=d) for d in (None, 2.8))
    for model in automatic, given:
        model.partial_fit(first, [0, 0, 0, 1]).partial_fit(second, [0, 1])
    assert 2 in automatic.support_
    assert 2 not in given.kept_


@pytest.mark.parametrize("classes", [None, ["a", "b", "c"]])
def test_a_class_may_first_appear_in_a_later_batch(classes):
    blobs, numbers = make_blobs(150, centers=[[0, 0], [6, 0], [0, 6]], shuffle=False, random_state=0)
    labels = np.array(["c", "b", "a"])[numbers]
    model = IncrementalTPMSVM(gamma=0.1, nu=0.137).partial_fit(blobs[:100], labels[:100], classes)
    assert set(model.predict(blobs)) == {"b", "c"}
    model.partial_fit(blobs[100:], labels[100:])
    full = TPMSVM(gamma=0.1, nu=0.137).fit(blobs, labels)
    np.testing.assert_allclose(model.decision_function(blobs), full.decision_function(blobs), atol=1e-4)


def test_single_rows_and_a_refused_batch_do_no_harm():
    model = by_batches([BATCHES[0], *np.arange(100, 200)[:, None]])
    before = model.decision_function(X)
    for samples, labels, cause in (X[:2, :1], Y[:2], "features"), (X[:2], ["a", "b"], "string and number"):
        with pytest.raises(ValueError, match=cause):
            model.partial_fit(samples, labels)
    np.testing.assert_array_equal(model.decision_function(X), before)
    assert model.score(X, Y) > 0.94


def test_a_pickle_leaves_out_the_gram_matrices_and_carries_on():
    saved = pickle.dumps(by_batches(BATCHES[:5]))
    assert len(saved) < 100 * 500
    resumed = pickle.loads(saved).partial_fit(X[500:], Y[500:])
    np.testing.assert_allclose(resumed.decision_function(X), by_batches().decision_function(X), atol=1e-4)


def test_planes_abstain_where_each_mean_lies_inside_the_other_class():
    noise = np.random.default_rng(0).normal(size=(600, 2))
    with pytest.warns(UserWarning, match="every plane abstains"):
        model = TPMSVM(kernel="linear").fit(noise, Y)
    assert not model.decision_function(noise).any()


def test_at_nu_one_a_plane_rests_on_the_farthest_sample():
    model = TPMSVM(kernel="linear", nu=1).fit([[0.0], [1.0], [4.0], [8.0]], [0, 0, 1, 1])
    assert model.decision_function([[3.0]]) == pytest.approx((3 - 8) - (0 - 3))


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        *(({"nu": nu}, r"nu must be a number in \(0, 1\]") for nu in (0, -0.1, 1.01, np.nan, "0.1")),
        ({"kkt": "loose"}, "kkt must be"),
        ({"keep_within": -1}, "keep_within must be"),
        ({"kkt": "strict", "admit_within": 0.1}, "no meaning"),
    ],
)
def test_bad_parameters_name_their_cause(parameters, cause):
    with pytest.raises(ValueError, match=cause):
        IncrementalTPMSVM(**parameters).partial_fit(X, Y)


def test_a_class_too_large_for_its_gram_matrix_is_refused_at_once():
    line = np.arange(25_002.0)[:, None]
    with pytest.raises(ValueError, match="over the limit of 25,000"):
        TPMSVM().fit(line, line[:, 0] > 0)
    assert TPMSVM(kernel="linear").fit(line, line[:, 0] > 0).predict([[1e4]])
