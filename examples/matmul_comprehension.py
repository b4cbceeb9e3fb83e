"""Multiply two matrices with a generator expression, whose elements are computed side by side."""

import numpy as np

import abreast as ab


def matmul(a, b):
    (rows, inner), columns = a.shape, b.shape[1]
    elements = ab.fromiter(
        sum(a[i, k] * b[k, j] for k in range(inner)) for i in range(rows) for j in range(columns)
    )
    return elements.numpy().reshape(rows, columns)


def main():
    generator = np.random.default_rng(0)
    a, b = generator.random((300, 200)), generator.random((200, 400))

    product = matmul(a, b)

    assert np.allclose(product, a @ b)
    print(f"The product of {a.shape} and {b.shape} matrices agrees with NumPy's")


if __name__ == "__main__":
    main()
