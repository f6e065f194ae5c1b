import pytest

from onnxgen.calibration.samples import fitting_and_held_out
from onnxgen.calibration.search import Search


def search(noises, works=None, trials=100, other_work=0):
    calls = []

    def noise_of(groups):
        calls.append(groups)
        return sum(noises[group] for group in groups)

    return Search(works or [1] * len(noises), other_work, noise_of, trials), calls


@pytest.mark.parametrize("bad", [[], [0], [47], [5, 30]])
def test_a_few_bad_groups_are_found_in_few_trials(bad):
    found, calls = search([0.02 if group in bad else 1e-4 for group in range(48)])
    assert found.outliers() == bad
    assert len(calls) <= 28


def test_a_noisy_group_that_does_most_of_the_work_is_no_outlier():
    noises = [0.01] + [1e-4] * 9
    assert search(noises, [1] * 10)[0].outliers() == [0]
    assert search(noises, [100] + [1] * 9)[0].outliers() == []


def test_an_accurate_model_has_no_outliers():
    found, calls = search([5e-5] + [1e-8] * 20)
    assert (found.outliers(), len(calls)) == ([], 1)


@pytest.mark.parametrize("trials", [0, 1, 3])
def test_the_trials_are_limited(trials):
    found, calls = search([0.02] + [1e-4] * 47, trials=trials)
    assert len(found.ranked(0)) == 48
    assert len(calls) == trials + 1


def test_groups_are_ranked_by_noise_for_their_work():
    ranked = search([4, 3, 2, 1], [8, 1, 1, 1])[0].ranked(0)
    assert [group for group, _ in ranked] == [1, 2, 3, 0]
    assert [share for _, share in ranked] == pytest.approx([0.3, 0.2, 0.1, 0.4])


@pytest.mark.parametrize(("count", "held"), [(2, 1), (3, 1), (4, 2), (32, 8), (1000, 32)])
def test_no_sample_is_both_fitted_and_held_out(count, held):
    fitting, held_out = fitting_and_held_out(count)
    assert len(held_out) == held
    assert sorted(fitting + held_out) == list(range(count))
