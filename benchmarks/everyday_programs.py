"""Programs as people write them for NumPy or CPython, with no thought for abreast."""

import numpy as np


def k_means(points, centres):
    for _ in range(5):
        distances = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
        labels = distances.argmin(axis=1)
        centres = np.array([points[labels == k].mean(axis=0) for k in range(len(centres))])
    return centres


def softmax(scores):
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def pairwise_distances(points):
    return np.sqrt(((points[:, None, :] - points[None, :, :]) ** 2).sum(axis=-1))


def rolling_scores(prices, window=20):
    """How many standard deviations each return is from its column's rolling mean."""
    returns = np.diff(np.log(prices), axis=0)
    totals = np.cumsum(returns, axis=0)
    means = (totals[window:] - totals[:-window]) / window
    return (returns[window:] - means) / returns.std(axis=0)


def group_means(groups, price, quantity):
    revenue = np.where(quantity > 2, price * quantity * 0.9, price * quantity)
    return np.bincount(groups, weights=revenue) / np.bincount(groups)


def diffusion(u):
    u = u.copy()
    for _ in range(10):
        u[1:-1, 1:-1, 1:-1] += 0.1 * (
            u[2:, 1:-1, 1:-1]
            + u[:-2, 1:-1, 1:-1]
            + u[1:-1, 2:, 1:-1]
            + u[1:-1, :-2, 1:-1]
            + u[1:-1, 1:-1, 2:]
            + u[1:-1, 1:-1, :-2]
            - 6 * u[1:-1, 1:-1, 1:-1]
        )
    return u


def sharpen(image):
    padded = np.pad(image.astype(np.float32), ((1, 1), (1, 1), (0, 0)), mode="edge")
    height, width, _ = image.shape
    blurred = np.zeros(image.shape, np.float32)
    for i in range(3):
        for j in range(3):
            blurred += padded[i : i + height, j : j + width] / 9
    return np.clip(2.0 * image - blurred, 0, 255).astype(np.uint8)


def logistic_fit(features, labels):
    weights = np.zeros(features.shape[1])
    for _ in range(20):
        chances = 1 / (1 + np.exp(-(features @ weights)))
        weights -= 0.5 * features.T @ (chances - labels) / len(labels)
    return weights


def smoothed(series):
    """A long Python loop over short rows."""
    levels = np.empty_like(series)
    levels[0] = series[0]
    for t in range(1, len(series)):
        levels[t] = 0.2 * series[t] + 0.8 * levels[t - 1]
    return levels


def _crc(word):
    crc = 0xFFFFFFFF ^ word
    for _ in range(32):
        crc = (crc >> 1) ^ 0xEDB88320 if crc & 1 else crc >> 1
    return crc ^ 0xFFFFFFFF


def checksums(words):
    return [_crc(word) for word in words]


def _collatz_steps(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def collatz_search(limit):
    return max(_collatz_steps(n) for n in range(1, limit))
