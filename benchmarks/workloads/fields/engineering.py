"""Money, decisions, sound, images, shapes and ciphers."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.workloads.common import F32, Workload, affine, dense, group, normal, rng


@group("fields", paths=4099, dates=49, strikes=13)
def heston_asian_options(paths=4096, dates=50, strikes=12) -> Workload:
    """Monte Carlo prices and standard errors of Asian calls with a stochastic variance, antithetically."""
    dt = 1 / dates

    def fn(_, key_data, market, strike):
        rate, kappa, theta, xi, rho = market
        z = jax.random.normal(jax.random.wrap_key_data(key_data), (dates, 2, paths), F32)

        def step(state, z):
            log_spot, variance = state
            positive = jnp.maximum(variance, 0)
            shock = jnp.sqrt(positive * dt)
            log_spot += (rate - positive / 2) * dt + shock * z[0]
            correlated = rho * z[0] + jnp.sqrt(1 - rho**2) * z[1]
            return (log_spot, variance + kappa * (theta - positive) * dt + xi * shock * correlated), log_spot

        start = jnp.zeros(2 * paths, F32), jnp.full(2 * paths, theta)
        spot = 100 * jnp.exp(lax.scan(step, start, jnp.concatenate([z, -z], -1))[1])
        payoff = jnp.exp(-rate) * jax.nn.relu(spot.mean(0)[:, None] - strike)
        paired = payoff.reshape(2, paths, strikes).mean(0)
        return paired.mean(0), paired.std(0, ddof=1) / paths**0.5

    market = np.array([0.03, 2, 0.04, 0.25, -0.7], F32)
    return Workload(fn, (np.array([1, 2], np.uint32), market, np.linspace(80, 120, strikes, dtype=F32)))


@group("fields", steps=67, environments=31, width=61)
def ppo_update(steps=64, environments=32, width=64, observed=17, actions=6) -> Workload:
    """Reinforcement learning: advantages by a reverse scan, the clipped loss, and a clipped gradient step."""

    def network(layers, x):
        for layer in layers[:-1]:
            x = jnp.tanh(affine(layer, x))
        return affine(layers[-1], x)

    def log_prob(params, batch):
        mean = network(params["actor"], batch["observation"][:-1])
        return jax.scipy.stats.norm.logpdf(batch["action"], mean, jnp.exp(params["log_std"])).sum(-1)

    def loss(params, batch):
        values = network(params["critic"], batch["observation"])[..., 0]
        old, discount = lax.stop_gradient(values), 0.99 * (1 - batch["done"].astype(F32))

        def back(later, inputs):
            advantage = inputs[0] + 0.95 * inputs[1] * later
            return advantage, advantage

        errors = batch["reward"] + discount * old[1:] - old[:-1]
        advantage = lax.scan(back, jnp.zeros(environments, F32), (errors, discount), reverse=True)[1]
        scaled = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
        ratio = jnp.exp(log_prob(params, batch) - batch["log_prob"])
        policy = -jnp.minimum(ratio * scaled, jnp.clip(ratio, 0.8, 1.2) * scaled).mean()
        return policy + 0.5 * jnp.mean((values[:-1] - old[:-1] - advantage) ** 2)

    def fn(_, params, batch):
        grads = jax.grad(loss)(params, batch)
        norm = jnp.sqrt(sum(jnp.vdot(g, g) for g in jax.tree.leaves(grads)))
        return jax.tree.map(lambda g: -3e-4 * jnp.minimum(1, 0.5 / norm) * g, grads)

    def mlp(outputs):
        return [dense(observed, width), dense(width, width), dense(width, outputs)]

    params = {"actor": mlp(actions), "critic": mlp(1), "log_std": normal(actions, scale=0.1)}
    batch = {
        "observation": normal(steps + 1, environments, observed),
        "action": normal(steps, environments, actions),
        "reward": normal(steps, environments),
        "done": rng.random((steps, environments)) < 0.02,
    }
    # The gradient jumps where the ratio is clipped, so no ratio starts near either edge.
    drift = rng.choice(np.array([-0.4, -0.1, 0, 0.1, 0.4], F32), (steps, environments))
    batch["log_prob"] = np.asarray(jax.jit(log_prob)(params, batch)) + drift
    return Workload(fn, (params, batch))


@group("fields", items=199, capacity=5003)
def knapsack(items=200, capacity=5000) -> Workload:
    """The 0/1 knapsack problem by dynamic programming on integers, with the choice traced back."""

    def fn(_, sizes, profits):
        room = jnp.arange(capacity + 1)

        def consider(best, item):
            size, profit = item
            taken = jnp.where(room >= size, best[room - size] + profit, 0)
            return jnp.maximum(best, taken), taken > best

        def trace(left, inputs):
            take = inputs[0][left]
            return left - take * inputs[1], take

        best, table = lax.scan(consider, jnp.zeros(capacity + 1, jnp.int32), (sizes, profits))
        return best[-1], lax.scan(trace, jnp.int32(capacity), (table, sizes), reverse=True)[1]

    return Workload(fn, tuple(rng.integers(1, 120, (2, items), np.int32)))


@group("fields", tracks=7, samples=4801)
def equalise_and_compress(tracks=8, samples=4800) -> Workload:
    """An audio mixer: each track goes through four peaking biquads and a compressor, then into stereo."""

    def biquad(x, band):
        frequency, decibels = band
        a, omega = 10 ** (decibels / 40), 2 * jnp.pi * frequency / 48_000
        alpha, cos = jnp.sin(omega) / 2, jnp.cos(omega)
        b0, b1, b2, a2 = jnp.array([1 + alpha * a, -2 * cos, 1 - alpha * a, 1 - alpha / a]) / (1 + alpha / a)

        def tick(z, x):
            y = b0 * x + z[0]
            return (b1 * (x - y) + z[1], b2 * x - a2 * y), y

        return lax.scan(tick, (F32(0), F32(0)), x)[1], None

    def follow(level, x):
        level += jnp.where(x > level, 0.02, 0.001) * (x - level)
        return level, level

    def strip(x, bands):
        x = lax.scan(biquad, x, bands)[0]
        level = 20 * jnp.log10(lax.scan(follow, F32(0), jnp.abs(x))[1] + 1e-6)
        return x * 10 ** (-0.75 * jnp.maximum(level + 18, 0) / 20)

    def fn(_, x, bands, pan):
        return jnp.tanh(jnp.stack([jnp.cos(pan), jnp.sin(pan)]) @ jax.vmap(strip)(x, bands))

    frequencies = np.tile(np.array([400, 1000, 3000, 8000], F32), (tracks, 1))
    bands = np.stack([frequencies, normal(tracks, 4, scale=3)], -1)
    return Workload(fn, (normal(tracks, samples, scale=0.2), bands, 1.5 * rng.random(tracks, F32)))


@group("fields", height=251, width=263)
def wavelet_denoise(height=256, width=256, levels=3) -> Workload:
    """A periodic Daubechies transform of an image, soft thresholds from the median detail, and back."""
    low = np.array([1 + 3**0.5, 3 + 3**0.5, 3 - 3**0.5, 1 - 3**0.5], F32) / 32**0.5
    bank = np.stack([low, low[::-1] * np.array([1, -1, 1, -1], F32)])
    kernels = np.einsum("ai,bj->abij", bank, bank).reshape(4, 1, 4, 4)

    def analyse(x):
        x = jnp.pad(x, [(0, size % 2) for size in x.shape], "edge")
        return lax.conv(jnp.pad(x, (0, 2), "wrap")[None, None], kernels, (2, 2), "VALID")[0]

    def synthesise(bands, shape):
        bands = jnp.pad(bands, ((0, 0), (1, 0), (1, 0)), "wrap")[None]
        flipped = kernels[..., ::-1, ::-1].swapaxes(0, 1)
        x = lax.conv_general_dilated(bands, flipped, (1, 1), [(1, 2), (1, 2)], lhs_dilation=(2, 2))
        return x[0, 0, : shape[0], : shape[1]]

    def fn(_, pixels):
        x, pyramid = pixels.astype(F32) / 255, []
        for _ in range(levels):
            bands = analyse(x)
            pyramid.append((bands[1:], x.shape))
            x = bands[0]
        threshold = 3 * jnp.median(jnp.abs(pyramid[0][0][2])) / 0.6745
        for details, shape in reversed(pyramid):
            kept = jnp.sign(details) * jnp.maximum(jnp.abs(details) - threshold, 0)
            x = synthesise(jnp.concatenate([x[None], kept]), shape)
        return x

    y, x = np.ogrid[:height, :width]
    image = 128 + 60 * np.sign(np.sin(x / 13) * np.cos(y / 9)) + normal(height, width, scale=10)
    return Workload(fn, (image.clip(0, 255).astype(np.uint8),))


@group("fields", around=97, across=53)
def mesh_fairing(around=100, across=50, steps=5) -> Workload:
    """Smoothing of a triangle mesh by the cotangent Laplacian, then its vertex normals and areas."""

    def corners(x, faces):
        points = x[faces]
        u, v = jnp.roll(points, -1, 1) - points, jnp.roll(points, 1, 1) - points
        cross = jnp.cross(u, v)
        return v - u, cross, jnp.linalg.norm(cross, axis=-1), jnp.sum(u * v, -1)

    def fn(_, x, faces):
        tail, head = jnp.roll(faces, -1, 1), jnp.roll(faces, 1, 1)

        def smooth(_, x):
            edge, _, sine, cosine = corners(x, faces)
            cot = (cosine / sine)[..., None]
            pull = jnp.zeros_like(x).at[tail].add(cot * edge).at[head].add(-cot * edge)
            return x + 0.5 * pull / jnp.zeros_like(x[:, :1]).at[tail].add(cot).at[head].add(cot)

        x = lax.fori_loop(0, steps, smooth, x)
        _, cross, sine, _ = corners(x, faces)
        normals = jnp.zeros_like(x).at[faces].add(cross)
        areas = jax.ops.segment_sum(sine.ravel() / 6, faces.ravel(), len(x))
        return x, normals / jnp.linalg.norm(normals, axis=1, keepdims=True), areas

    i, j = np.indices((around, across)).reshape(2, -1)
    a, b, c, d = ((i + di) % around * across + (j + dj) % across for di, dj in np.ndindex(2, 2))
    faces = np.concatenate([np.stack([a, c, d], 1), np.stack([a, d, b], 1)]).astype(np.int32)
    u, v = 2 * np.pi * i / around, 2 * np.pi * j / across
    torus = np.stack([(2 + np.cos(v)) * np.cos(u), (2 + np.cos(v)) * np.sin(u), np.sin(v)], 1)
    return Workload(fn, (torus.astype(F32) + normal(len(torus), 3, scale=0.005), faces))


@group("fields", length=262_139)
def chacha20(length=262_144) -> Workload:
    """The stream cipher of RFC 8439, vmapped over blocks and applied to a message of bytes."""
    constants = np.frombuffer(b"expand 32-byte k", "<u4")

    def rotate(x, bits):
        return (x << bits) | (x >> (32 - bits))

    def quarter_rounds(a, b, c, d):
        for first, second in ((16, 12), (8, 7)):
            a += b
            d = rotate(d ^ a, first)
            c += d
            b = rotate(b ^ c, second)
        return a, b, c, d

    def double_round(_, rows):
        rows = quarter_rounds(*rows)
        rows = quarter_rounds(*(jnp.roll(row, -i) for i, row in enumerate(rows)))
        return tuple(jnp.roll(row, i) for i, row in enumerate(rows))

    def fn(_, key, nonce, message):
        def block(counter):
            state = jnp.concatenate([constants, key, counter[None], nonce]).reshape(4, 4)
            return state + jnp.stack(lax.fori_loop(0, 10, double_round, tuple(state)))

        words = jax.vmap(block)(1 + jnp.arange(-(-length // 64), dtype=jnp.uint32))
        return message ^ lax.bitcast_convert_type(words, jnp.uint8).ravel()[:length]

    key, nonce = (rng.integers(0, 2**32, words, np.uint32) for words in (8, 3))
    return Workload(fn, (key, nonce, rng.integers(0, 256, length, np.uint8)))
