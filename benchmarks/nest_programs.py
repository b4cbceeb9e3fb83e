"""Loop nests whose outer iterations are independent, as people write them.

`each` is `range`. It marks the loops that Numba is told are parallel, by making it `prange`.
"""

import math

import numpy as np

each = range


def escape_times(side, most):
    counts = np.zeros((side, side), np.int64)
    for i in each(side):
        for j in range(side):
            cr, ci = -2.0 + 2.6 * j / side, -1.3 + 2.6 * i / side
            x, y, count = 0.0, 0.0, 0
            while count < most and x * x + y * y < 4.0:
                x, y = x * x - y * y + cr, 2.0 * x * y + ci
                count += 1
            counts[i, j] = count
    return counts


def count_primes(limit):
    count = 0
    for number in each(2, limit):
        divisor, is_prime = 2, True
        while divisor * divisor <= number:
            if number % divisor == 0:
                is_prime = False
                break
            divisor += 1
        if is_prime:
            count += 1
    return count


def smooth_series(series, alpha, beta):
    """Holt's method, and its squared error, for each row."""
    errors = np.empty(len(series))
    for s in each(len(series)):
        level, trend, error = series[s, 0], 0.0, 0.0
        for t in range(1, series.shape[1]):
            miss = series[s, t] - (level + trend)
            error += miss * miss
            level += trend + alpha * miss
            trend += alpha * beta * miss
        errors[s] = error
    return errors


def multiply_matrices(a, b):
    c = np.empty((a.shape[0], b.shape[1]))
    for i in each(a.shape[0]):
        for j in range(b.shape[1]):
            total = 0.0
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            c[i, j] = total
    return c


def accelerations(positions, masses):
    n = len(masses)
    result = np.zeros((n, 3))
    for i in each(n):
        ax, ay, az = 0.0, 0.0, 0.0
        for j in range(n):
            dx = positions[j, 0] - positions[i, 0]
            dy = positions[j, 1] - positions[i, 1]
            dz = positions[j, 2] - positions[i, 2]
            square = dx * dx + dy * dy + dz * dz + 1e-4
            pull = masses[j] / (square * math.sqrt(square))
            ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
        result[i, 0], result[i, 1], result[i, 2] = ax, ay, az
    return result


def nearest_centres(points, centres):
    labels = np.empty(len(points), np.int64)
    for i in each(len(points)):
        best, label = math.inf, -1
        for c in range(len(centres)):
            distance = 0.0
            for k in range(points.shape[1]):
                distance += (points[i, k] - centres[c, k]) ** 2
            if distance < best:
                best, label = distance, c
        labels[i] = label
    return labels


def diffuse(u, v, steps):
    for _ in range(steps):
        for i in each(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
        for i in each(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (v[i - 1, j] + v[i + 1, j] + v[i, j - 1] + v[i, j + 1])
    return u


def sparse_product(starts, columns, values, x):
    y = np.empty(len(starts) - 1)
    for row in each(len(y)):
        total = 0.0
        for entry in range(starts[row], starts[row + 1]):
            total += values[entry] * x[columns[entry]]
        y[row] = total
    return y


def price_trees(spots, strike, steps):
    """American puts, on a binomial tree."""
    prices = np.empty(len(spots))
    up = math.exp(0.3 * math.sqrt(1.0 / steps))
    discount = math.exp(-0.05 / steps)
    p = (1.0 / discount - 1.0 / up) / (up - 1.0 / up)
    for option in each(len(spots)):
        stock, value = np.empty(steps + 1), np.empty(steps + 1)
        for k in range(steps + 1):
            stock[k] = spots[option] * up ** (2.0 * k - steps)
            value[k] = max(strike - stock[k], 0.0)
        for step in range(steps, 0, -1):
            for k in range(step):
                stock[k] *= up
                held = discount * (p * value[k + 1] + (1.0 - p) * value[k])
                value[k] = max(held, strike - stock[k])
        prices[option] = value[0]
    return prices


def blur(image, weights):
    size = len(weights)
    result = np.empty((image.shape[0] - size + 1, image.shape[1] - size + 1))
    for i in each(result.shape[0]):
        for j in range(result.shape[1]):
            total = 0.0
            for a in range(size):
                for b in range(size):
                    total += weights[a, b] * image[i + a, j + b]
            result[i, j] = total
    return result
