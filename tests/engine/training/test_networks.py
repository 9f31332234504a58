import numpy as np
import pytest
import torch

from sepsis_engine.graph import GraphInputs, GraphOutputs
from sepsis_engine.grid import Windows
from sepsis_engine.training.examples import View
from sepsis_engine.training.fit_imputer import correlation_of
from sepsis_engine.training.losses import noisy_cross_entropy, nonlinearity
from tests.engine.networks import network_of
from tests.engine.patients import NORMAL_LABS, NORMAL_VITALS, wandering

VARIABLES = (*NORMAL_VITALS, *NORMAL_LABS, "fio2", "lactate", "sodium")


@pytest.fixture(scope="module")
def network(model):
    torch.set_num_threads(1)
    return network_of(model)


def inputs(network, count, hours):
    stays = [wandering(seed, hours, hours - 2, VARIABLES) for seed in range(min(count, 50))]
    cases = [stays[i % 50].case(hours - 1 - i // 50 % hours) for i in range(count)]
    return network.inputs(Windows.of(cases))


@pytest.mark.parametrize("count", [1, 7, 1000])
@pytest.mark.parametrize("hours", [2, 200])
def test_the_jacobian_from_onnx_equals_autograd(model, network, count, hours):
    given = inputs(network, count, hours)
    arrays = GraphInputs(*(tensor.numpy() for tensor in given))
    served = GraphOutputs(*model.graph.run(arrays, GraphOutputs._fields))

    with torch.no_grad():
        evidence, completed, _ = network.see(*given)
    completed.requires_grad_()
    logits = network.risk(evidence, completed @ network.direct).logits
    logits = logits + network.terms(completed)[0][:, None]
    by_member = [
        torch.autograd.grad(logit.sum(), completed, retain_graph=True)[0]
        for logit in logits[:, :, 0]
    ]
    assert np.abs(served.gradients).max() > 0.05
    np.testing.assert_allclose(served.gradients, torch.stack(by_member, 1), rtol=0, atol=1e-4)
    np.testing.assert_allclose(served.logits, logits.detach().transpose(0, 1), rtol=0, atol=1e-4)


@torch.no_grad()
def test_the_imputer_never_looks_ahead(network):
    z, mask, *_ = inputs(network, 3, 48)
    early = (torch.arange(48) < 30)[:, None]
    whole, cut = network.imputer(z, mask), network.imputer(z * early, mask * early)
    torch.testing.assert_close(whole.expected[:, :31], cut.expected[:, :31])
    sigmas = network.imputer.sigma(whole, mask), network.imputer.sigma(cut, mask * early)
    torch.testing.assert_close(sigmas[0][:, :31], sigmas[1][:, :31])


@torch.no_grad()
def test_a_result_just_as_expected_narrows_sigma_and_leaves_the_risk_alone(network):
    z, mask, *facts = inputs(network, 3, 48)
    lab = network.scales.names.index("bilirubin_total")
    mask[:, -3] = mask[:, :, network.scales.names.index("fio2")] = 0
    logits, *_, sigma = network(z, mask, *facts)

    z[:, -3, lab], mask[:, -3, lab] = network.imputer(z, mask).expected[:, -3, lab], 1
    logits_after, *_, sigma_after = network(z, mask, *facts)
    torch.testing.assert_close(logits_after, logits)
    assert (sigma_after[:, lab] < sigma[:, lab]).all()


@torch.no_grad()
def test_the_adversary_finds_more_curvature_than_chance_and_none_without_uncertainty(network):
    torch.manual_seed(0)
    evidence, completed, sigma = network.see(*inputs(network, 40, 30))
    view = View(
        *evidence, completed @ network.direct, sigma @ network.direct, torch.ones(40), completed
    )
    here, gradient = network.risk.with_gradient(evidence, view.now)
    step = torch.randn_like(view.now).clamp(-2, 2) * view.sigma
    moved = (network.risk(evidence, view.now + step).logits - here.logits)[:, :, 0]
    by_chance = (moved - (gradient * step).sum(dim=2)).abs().mean()
    assert nonlinearity(network.risk, view).mean() > 1.5 * by_chance
    assert nonlinearity(network.risk, view._replace(sigma=0 * view.sigma)).max() < 1e-5


def test_noise_softens_the_loss_of_a_confident_mistake_and_is_cross_entropy_at_zero():
    torch.manual_seed(0)
    logit, label = torch.tensor([-5.0, 2.0]), torch.tensor([1.0, 0.0])
    plain = torch.nn.functional.binary_cross_entropy_with_logits(logit, label, reduction="none")
    torch.testing.assert_close(noisy_cross_entropy(logit, torch.zeros(2), label), plain)
    assert (noisy_cross_entropy(logit, torch.full((2,), 2.0), label) < plain).all()


def test_correlations_from_different_hours_are_made_positive_definite():
    x = np.random.default_rng(0).normal(size=3000).astype(np.float32)
    errors = np.full((3000, 4), np.nan, np.float32)
    # a follows b and b follows c, yet a opposes c, as no three variables can.
    for part, (first, second, sign) in enumerate([(0, 1, 1), (1, 2, 1), (0, 2, -1)]):
        errors[part::3, first], errors[part::3, second] = x[part::3], sign * x[part::3]
    correlation = correlation_of(errors)
    assert np.linalg.eigvalsh(correlation).min() > 0.005
    assert correlation.diagonal() == pytest.approx(1)
    assert np.sign(correlation[0].round(6)).tolist() == [1, 1, -1, 0]
