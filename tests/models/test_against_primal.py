import pytest

from tests.models.against_primal import CHAIN_CASES, KERNELS, PLANE_CASES, chain_errors, plane_error


@pytest.mark.parametrize("seed", [3, 4])
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("case", CHAIN_CASES)
def test_svccvm_solves_the_primal(case, kernel, seed):
    errors = chain_errors(seed, kernel, **CHAIN_CASES[case])
    assert max(errors.values()) < 1e-4, errors


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("case", PLANE_CASES)
def test_tpmsvm_solves_the_primal(case, kernel, seed):
    assert plane_error(seed, kernel, **PLANE_CASES[case]) < 1e-4
