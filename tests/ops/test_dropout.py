import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlm.ops import dropout

KEY = jax.random.key(0)
ROW_KEYS = dropout.Noise(KEY, jnp.arange(50)).row_keys()


def assert_rate_and_scale(values, rate):
    np.testing.assert_allclose(np.unique(values), [0, 1 / (1 - rate)], rtol=1e-6)
    assert abs(np.mean(values == 0) - rate) < 4 * np.sqrt(rate * (1 - rate) / values.size)


def test_weak_noise_scales_the_rates_of_its_parts_and_is_the_same_pair():
    noise = dropout.Noise(KEY, jnp.arange(3))
    for plain, weak in zip(noise.split(2), dropout.WeakNoise.of(noise, 0.25).split(2), strict=True):
        key, rows = weak
        assert key == plain.key and (rows == plain.rows).all()
        assert (plain.scaled(0.5), weak.scaled(0.5)) == (0.5, 0.125)


def test_weak_noise_keeps_its_strength_through_a_transformation():
    weak = dropout.WeakNoise.of(dropout.Noise(KEY, jnp.arange(3)), jnp.float32(0.25))
    for transformed in jax.checkpoint, jax.jit:
        assert transformed(lambda noise: noise.split(2)[1].scaled(0.5))(weak) == 0.125


def test_embedding_dropout_drops_whole_words_wherever_they_occur():
    out = np.array(
        dropout.embedding_dropout(KEY, jnp.ones((4000, 3)), jnp.tile(jnp.arange(4000), (2, 1)), 0.1)
    )
    assert (out == out[:1, :, :1]).all()
    assert_rate_and_scale(out[0, :, 0], 0.1)


@pytest.mark.parametrize("rate", [0.65, 0.25, 0.4])  # The input, hidden and output dropouts.
def test_locked_dropout_is_the_same_at_every_time_and_differs_by_row(rate):
    out = np.array(dropout.locked_dropout(ROW_KEYS, jnp.ones((3, 50, 100)), rate))
    assert (out == out[:1]).all()
    assert len(np.unique(out[0], axis=0)) == 50
    assert_rate_and_scale(out[0], rate)


def test_weight_dropout_drops_single_entries():
    out = np.array(dropout.weight_dropout(KEY, jnp.ones((200, 100)), 0.5))
    assert len(np.unique(out, axis=0)) == 200 and len(np.unique(out.T, axis=0)) == 100
    assert_rate_and_scale(out, 0.5)


def test_zoneout_changes_with_time_and_not_with_padding():
    mask = np.array(dropout.zoneout_mask(ROW_KEYS, 9, 40, 0.2))
    assert (mask[0] != mask[1]).any() and abs(mask.mean() - 0.8) < 0.015
    np.testing.assert_array_equal(dropout.zoneout_mask(ROW_KEYS, 4, 40, 0.2), mask[:4])


def test_mask_bits_are_uncorrelated_across_entries_and_keys():
    a, b = (
        np.array(dropout.keep_mask(jax.random.key(seed), (2**18,), 0.5)) * 2.0 - 1
        for seed in (0, 1)
    )
    for other in (a, b):  # At every shift at once.
        correlation = np.fft.irfft(np.fft.rfft(a) * np.fft.rfft(other).conj()) / np.sqrt(len(a))
        assert np.abs(correlation[int(other is a) :]).max() < 6.5
