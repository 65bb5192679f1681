import torch

from vtwm.world.muon import Muon, orthogonalised


def test_orthogonalising_keeps_singular_vectors_and_evens_out_their_values():
    matrices = torch.randn(3, 40, 12, generator=torch.manual_seed(0)) * torch.logspace(0, -1, 12)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    inner = left.mT @ orthogonalised(matrices) @ right.mT
    values = inner.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(inner, torch.diag_embed(values), atol=1e-3, rtol=0)
    assert 0.4 < values.min() < values.max() < 1.6


def test_it_solves_least_squares_and_leaves_other_weights_to_adamw():
    torch.manual_seed(0)
    inputs, true = torch.randn(2, 50, 6), torch.randn(2, 6, 4)
    weights, bias, same = torch.zeros(2, 6, 4), torch.ones(4), torch.ones(4)
    groups = [{"params": [bias.requires_grad_()]}, {"params": [weights.requires_grad_()], "orthogonal": True}]
    optimizers = (
        Muon(groups, lr=0.1, weight_decay=0),
        torch.optim.AdamW([same.requires_grad_()], 0.1, weight_decay=0),
    )
    for step in range(300):
        optimizers[0].param_groups[1]["lr"] = 0.2 * (1 - step / 300)
        ((inputs @ (weights - true)).square().mean() + bias.square().sum() + same.square().sum()).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(weights, true, atol=0.02, rtol=0)
    assert torch.equal(bias, same)
