"""`ops.math` against NumPy and SciPy, with its gradients."""

import keras_tinsmith  # noqa: F401  # isort: skip
import numpy as np
import pytest
from against_numpy import check_values, check_with_gradients, draw
from keras import ops
from scipy import signal, spatial, special

IDS = np.array([2, 0, -1, 2, 1, 7])


def parts(z):
    return z.real, z.imag


def by_segment(reduce):
    return lambda x: np.stack([reduce(x[segment == IDS], 0) for segment in range(3)])


def reference_stft(x):
    window = np.pad(signal.get_window("hamming", 6), 1)
    spectra = signal.stft(x, window=window, nperseg=8, noverlap=5, boundary="even", padded=False)[2]
    return parts(spectra.T * window.sum())


def reference_istft(real, imaginary):
    window = signal.get_window("hann", 8)
    return signal.istft((real + 1j * imaginary).T / window.sum(), window=window, nperseg=8, noverlap=6)[1]


CASES = {
    "erf": (ops.erf, special.erf, 4),
    "erfc": (ops.erfc, special.erfc, 4),
    "erfinv": (lambda x: ops.erfinv(x / 2.1), lambda x: special.erfinv(x / 2.1), 4),
    "lgamma": (ops.lgamma, special.gammaln, 4),
    "gammainc": (lambda a, x: ops.gammainc(a + 3, x + 3), lambda a, x: special.gammainc(a + 3, x + 3), 4, 4),
    "rsqrt": (lambda x: ops.rsqrt(x + 3), lambda x: (x + 3) ** -0.5, 4),
    "logsumexp": (lambda x: ops.logsumexp(x, 1, True), lambda x: special.logsumexp(x, 1, keepdims=True), (2, 3)),
    "logdet": (ops.logdet, lambda x: np.linalg.slogdet(x)[1], (2, 3, 3)),
    "cdist": (ops.cdist, spatial.distance.cdist, (2, 3), (4, 3)),
    "top_k": (lambda x: ops.top_k(x, 2)[0], lambda x: np.sort(x)[:, :-3:-1], (2, 5)),
    "segment_sum": (lambda x: ops.segment_sum(x, IDS, 3), by_segment(np.sum), (6, 2)),
    "segment_prod": (lambda x: ops.segment_prod(x, IDS, 3), by_segment(np.prod), (6, 2)),
    "segment_max": (lambda x: ops.segment_max(x, IDS, 3), by_segment(np.max), (6, 2)),
    "segment_min": (lambda x: ops.segment_min(x, IDS, 3), by_segment(np.min), (6, 2)),
    "extract_sequences": (
        lambda x: ops.extract_sequences(x, 3, 2),
        lambda x: np.lib.stride_tricks.sliding_window_view(x, 3, -1)[:, ::2].copy(),
        (2, 8),
    ),
    "fft": (lambda *x: ops.fft(x), lambda a, b: parts(np.fft.fft(a + 1j * b)), 5, 5),
    "fft2": (lambda *x: ops.fft2(x), lambda a, b: parts(np.fft.fft2(a + 1j * b)), (2, 3), (2, 3)),
    "ifft2": (lambda *x: ops.ifft2(x), lambda a, b: parts(np.fft.ifft2(a + 1j * b)), (2, 3), (2, 3)),
    "rfft": (lambda x: ops.rfft(x, 8), lambda x: parts(np.fft.rfft(x, 8)), 5),
    "irfft": (lambda *x: ops.irfft(x, 7), lambda a, b: np.fft.irfft(a + 1j * b, 7), 5, 5),
    "stft": (lambda x: ops.stft(x, 6, 3, 8, "hamming"), reference_stft, 16),
    "istft": (lambda *x: ops.istft(x, 8, 2, 8), reference_istft, (6, 5), (6, 5)),
}


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    function, reference, *shapes = CASES[name]
    check_with_gradients(function, reference, draw(*shapes))


def test_empty_segments():
    ids = np.array([0, 2])
    check_values(ops.segment_max(np.array([1.0, 2.0]), ids), np.array([1, -np.inf, 2]))
    check_values(ops.segment_min(np.array([1, 2], "int8"), ids), np.array([1, 127, 2]))


def test_distance_from_itself_has_a_finite_gradient():
    (x,) = draw((3, 2))
    assert np.isfinite(ops.grad(lambda x: ops.sum(ops.cdist(x, x)))(x).numpy()).all()
