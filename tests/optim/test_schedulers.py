"""Schedulers set the rates and momenta that PyTorch's do."""

import pickle

import numpy as np
import pytest
import torch

import autoflow as af


def noam(schedulers, optimizer):
    class Noam(schedulers._LRScheduler):
        def get_lr(self):
            assert self._get_lr_called_within_step
            return [base * min(self._step_count**-0.5, (self.last_epoch + 1) / 8) for base in self.base_lrs]

    return Noam(optimizer)


SCHEDULES = {
    "subclass": noam,
    "step": lambda s, o: s.StepLR(o, 4, 0.5),
    "multi-step": lambda s, o: s.MultiStepLR(o, [9, 0, 3, 3], 0.5),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.9),
    "constant": lambda s, o: s.ConstantLR(o, 0.25, 6),
    "linear": lambda s, o: s.LinearLR(o),
    "linear to zero": lambda s, o: s.LinearLR(o, 1.0, 0.0, 15),
    "polynomial": lambda s, o: s.PolynomialLR(o, 17, 2.0),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 7, 0.01),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 5),
    "longer restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 3, 2, 0.01),
    "lambda": lambda s, o: s.LambdaLR(o, [lambda step: 1 / (1 + step), lambda step: min(1, step / 5)]),
    "multiplicative": lambda s, o: s.MultiplicativeLR(o, lambda step: 1 - 0.01 * step),
    "one cycle": lambda s, o: s.OneCycleLR(o, [1.0, 2.0], total_steps=24),
    "three phases": lambda s, o: s.OneCycleLR(o, 1.0, epochs=4, steps_per_epoch=6, three_phase=True),
    "linear cycle": lambda s, o: s.OneCycleLR(
        o, 1.0, 30, pct_start=0.1, anneal_strategy="linear", cycle_momentum=False
    ),
    "cyclic": lambda s, o: s.CyclicLR(o, 0.1, [1.0, 2.0], 3, 5),
    "halving cycles": lambda s, o: s.CyclicLR(o, 0.1, 1.0, 3, mode="triangular2"),
    "fading cycles": lambda s, o: s.CyclicLR(o, 0.1, 1.0, 3, mode="exp_range", gamma=0.9),
    "scaled cycles": lambda s, o: s.CyclicLR(o, 0.1, 1.0, 3, scale_fn=lambda cycle: 1 / cycle),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, factor=0.5, patience=1, cooldown=2, min_lr=[0.02, 0.0]),
    "rising plateau": lambda s, o: s.ReduceLROnPlateau(o, "max", patience=2, threshold=0.2, threshold_mode="abs"),
    "warm-up": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1), s.CosineAnnealingLR(o, 12), s.StepLR(o, 2)], [5, 15]
    ),
    "warm-up to a cycle": lambda s, o: s.SequentialLR(o, [s.LinearLR(o, 0.1), s.OneCycleLR(o, 2.0, 24)], [5]),
    "warm-up to factors": lambda s, o: s.SequentialLR(o, [noam(s, o), s.MultiplicativeLR(o, lambda step: 0.9)], [5]),
    "chained": lambda s, o: s.ChainedScheduler([s.ConstantLR(o, 0.5, 3), s.ExponentialLR(o, 0.9), s.StepLR(o, 5)]),
    "nested": lambda s, o: s.SequentialLR(
        o, [s.ConstantLR(o), s.SequentialLR(o, [s.StepLR(o, 2), s.LinearLR(o)], [6])], [4]
    ),
}
METRICS = np.random.default_rng(0).uniform(size=24) + np.linspace(1, 0, 24)


def built(library, schedule, name="SGD"):
    groups = [{"params": [library.zeros(1)], "lr": rate} for rate in (0.1, 0.5)]
    return schedule(library.optim.lr_scheduler, getattr(library.optim, name)(groups))


def settings_along(scheduler, metrics=METRICS):
    rows = []
    for metric in metrics:
        groups = scheduler.optimizer.param_groups
        rows.append([*scheduler.get_last_lr(), *(g["lr"] for g in groups), *(g.get("betas", [0])[0] for g in groups)])
        rows[-1] += [group.get("momentum", 0) for group in groups]
        scheduler.optimizer.step()
        scheduler.step(*[metric] * ("Plateau" in type(scheduler).__name__))
    return rows


@pytest.mark.parametrize("optimizer", ["SGD", "Adam"])
@pytest.mark.parametrize("name", [name for name in SCHEDULES if name != "nested"])
def test_rates_track_pytorch(name, optimizer):
    ours, theirs = (settings_along(built(library, SCHEDULES[name], optimizer)) for library in (af, torch))
    np.testing.assert_allclose(ours, theirs, rtol=1e-10, atol=1e-14)


def test_a_nested_sequence_starts_at_its_milestone():
    factors = [1 / 3] * 4 + [1, 1, 0.1, 0.1, 0.01, 0.01] + [*np.linspace(1 / 3, 1, 6)] + [1] * 8
    np.testing.assert_allclose(
        np.array(settings_along(built(af, SCHEDULES["nested"])))[:, 0], np.multiply(factors, 0.1)
    )


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_loaded_state_resumes_exactly(name):
    first, second = built(af, SCHEDULES[name]), built(af, SCHEDULES[name])
    settings_along(first, METRICS[:8])
    saved = pickle.loads(pickle.dumps([first.optimizer.state_dict(), first.state_dict()]))
    second.optimizer.load_state_dict(saved[0])
    second.load_state_dict(saved[1])
    assert settings_along(second, METRICS[8:]) == settings_along(first, METRICS[8:])


@pytest.mark.parametrize("name", ["step", "cosine", "longer restarts", "lambda", "one cycle", "warm-up", "chained"])
def test_stepping_to_an_epoch_gives_its_rates(name):
    scheduler = built(af, SCHEDULES[name])
    scheduler.step(11)
    np.testing.assert_allclose(settings_along(scheduler, METRICS[11:]), settings_along(built(af, SCHEDULES[name]))[11:])


def test_last_epoch_resumes_from_a_loaded_optimizer():
    first = built(af, SCHEDULES["cosine"])
    settings_along(first, METRICS[:4])
    second = af.optim.lr_scheduler.CosineAnnealingLR(first.optimizer, 7, 0.01, last_epoch=3)
    np.testing.assert_allclose(settings_along(second, METRICS[4:]), settings_along(built(af, SCHEDULES["cosine"]))[4:])


@pytest.mark.parametrize("name", [name for name in SCHEDULES if name != "nested"])
def test_pytorchs_state_resumes_here(name):
    ours, theirs = (built(library, SCHEDULES[name]) for library in (af, torch))
    settings_along(theirs, METRICS[:2])
    ours.optimizer.load_state_dict(theirs.optimizer.state_dict())
    ours.load_state_dict(theirs.state_dict())
    np.testing.assert_allclose(settings_along(ours, METRICS[2:]), settings_along(theirs, METRICS[2:]), atol=1e-14)


def test_milestones_that_were_saved_as_a_list_still_load():
    scheduler = built(af, SCHEDULES["multi-step"])
    scheduler.load_state_dict({"milestones": [0, 3, 3, 9]})
    assert settings_along(scheduler) == settings_along(built(af, SCHEDULES["multi-step"]))


def test_a_rate_set_by_hand_decays_after_the_factor_has_underflowed():
    scheduler = built(af, lambda s, o: s.ExponentialLR(o, 0.5))
    scheduler.step(2000)
    scheduler.optimizer.param_groups[0]["lr"] = 1.0
    scheduler.step()
    assert scheduler.get_last_lr()[0] == 0.5


def test_a_plateau_lowers_the_rate_of_a_group_that_was_added_later():
    def unfrozen(library):
        scheduler = built(library, lambda s, o: s.ReduceLROnPlateau(o, patience=0, min_lr=0.01))
        scheduler.optimizer.add_param_group({"params": [library.zeros(1)], "lr": 1.0})
        return settings_along(scheduler)

    assert unfrozen(af) == unfrozen(torch)


def test_a_rate_held_in_a_tensor_is_changed_in_place():
    rate = af.tensor(1.0)
    af.optim.lr_scheduler.ExponentialLR(af.optim.SGD([af.zeros(1)], lr=rate), 0.5).step()
    assert rate.item() == 0.5


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (lambda s, o: s.CosineAnnealingLR(o, 0), "T_max=0"),
        (lambda s, o: s.StepLR(o, 2, last_epoch=3), "load the optimizer's state first"),
        (lambda s, o: s.LambdaLR(o, [abs]), "1 values for 2 groups"),
        (lambda s, o: s.OneCycleLR(o, 1.0), "total_steps"),
        (lambda s, o: s.OneCycleLR(o, 1.0, 10).step(11), "stepped 11 times"),
        (lambda s, o: s.SequentialLR(o, [s.StepLR(o, 2)], [3]), "milestones"),
        (lambda s, o: s.ChainedScheduler([s.ReduceLROnPlateau(o)]), "by itself"),
    ],
)
def test_bad_arguments_raise(schedule, message):
    with pytest.raises(ValueError, match=message):
        built(af, schedule)
