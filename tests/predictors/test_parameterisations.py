"""From a message's numbers to weights."""

import numpy as np
import pytest
import torch
from handmade import CPU, integers

from boundlm.predictors.network.backbone import changed_weight, dense
from boundlm.predictors.network.layout import Layout, Projection
from boundlm.predictors.network.specs import ROLES, STRUCTURES, Architecture, Parameterisation
from boundlm.predictors.network.structures import composed, factors_of
from boundlm.predictors.network.transformer import Transformer
from boundlm.training.network.adapted import Adapted


def matrix_of(size, dimension):
    projection = Projection(size, dimension, 3, CPU)
    return torch.stack([projection(unit) for unit in torch.eye(dimension)], dim=1).double().numpy()


def numbers(seed, size):
    return torch.from_numpy(integers(seed, size, 50) / 200).float()


def tiny(style="gpt2"):
    return Transformer(Architecture(style=style, layers=1, width=8, heads=2), 11, 6, seed=0)


@pytest.mark.parametrize(("size", "dimension"), [(1, 1), (36, 36), (110, 7), (400, 50)])
def test_the_projection_is_orthonormal_when_no_row_is_dropped(size, dimension):
    matrix = matrix_of(size, dimension)
    np.testing.assert_allclose(matrix.T @ matrix, np.eye(dimension), atol=1e-6)


@pytest.mark.parametrize(("size", "dimension"), [(2, 1), (5, 5), (37, 36), (101, 13), (1009, 97)])
def test_every_number_matters_and_every_weight_can_move(size, dimension):
    matrix = matrix_of(size, dimension)
    assert matrix.shape == (size, dimension)
    strengths = np.linalg.svd(matrix, compute_uv=False)
    assert strengths.max() < 1 + 1e-6
    assert np.linalg.norm(matrix, axis=0).min() > 0.3
    assert np.abs(matrix).max(axis=1).min() > 1e-3
    if size > 5 * dimension:
        assert strengths.min() > 0.7


def block_diagonal(blocks):
    return torch.block_diag(*torch.from_numpy(blocks)).numpy()


def monarch(right, left):
    column_blocks, row_blocks, _ = right.shape
    transposition = np.arange(column_blocks * row_blocks).reshape(column_blocks, -1).T.ravel()
    return block_diagonal(left) @ block_diagonal(right)[transposition]


REFERENCES = {
    "dense": lambda whole: whole,
    "lora": lambda down, up: 32 / 2 * up @ down,
    "factors": lambda down, up: up @ down,
    "kronecker": lambda outer, inner: np.kron(outer[0], inner[0]) + np.kron(outer[1], inner[1]),
    "monarch": monarch,
}


@pytest.mark.parametrize("shape", [(16, 9), (7, 29), (1, 2)])
@pytest.mark.parametrize("name", STRUCTURES)
def test_each_structure_against_its_textbook_form(name, shape):
    factors = [
        numbers(seed, int(np.prod(size))).view(size)
        for seed, (size, _) in enumerate(factors_of(name, shape, rank=2))
    ]
    expected = REFERENCES[name](*(factor.numpy() for factor in factors))[: shape[0], : shape[1]]
    found = dense(composed(name, factors, shape))
    assert found.shape == shape
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("dimension", [0, 10])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_zeros_change_nothing_and_other_numbers_change_every_site(structure, dimension):
    backbone = tiny()
    form = Parameterisation(structure=structure, rank=2, roles=ROLES, dimension=dimension)
    layout = Layout(backbone, form, seed=1)
    resting = layout.changes([torch.zeros(size) for size in layout.sizes])
    moved = layout.changes([numbers(*pair) for pair in enumerate(layout.sizes)])
    assert list(resting) == list(moved) == backbone.sites
    assert not any(dense(change).any() for change in resting.values())
    assert all(dense(change).any() for change in moved.values())


@pytest.mark.parametrize("style", ["gpt2", "rotary"])
def test_low_rank_changes_act_alike_merged_and_apart(style):
    backbone, ids = tiny(style), torch.tensor([[10, 1, 2, 3]])
    layout = Layout(backbone, Parameterisation(structure="lora", rank=8, roles=ROLES), seed=1)
    changes = layout.changes([numbers(*pair) for pair in enumerate(layout.sizes)])
    whole = {site: dense(change) for site, change in changes.items()}
    merged, apart = (Adapted(backbone, x).features(ids) for x in (whole, changes))
    np.testing.assert_allclose(merged, apart, atol=1e-4)
    assert not torch.allclose(merged, backbone(ids), atol=0.1)


def test_a_tied_head_follows_the_embedding_but_not_the_reverse():
    backbone = tiny()
    embedding, head, ones = backbone.sites[0], backbone.head, torch.ones(11, 8)
    changes = {head: 2 * ones, embedding: ones}
    start = backbone.parameter(embedding)
    np.testing.assert_allclose(changed_weight(backbone, changes, embedding), start + 1)
    np.testing.assert_allclose(changed_weight(backbone, changes, head), start + 3, rtol=1e-6)
