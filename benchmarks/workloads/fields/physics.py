"""Fluids, climate, light, the sky and chemistry."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.workloads.common import F32, F64, Workload, group, normal, rng


@group("fields", nx=199, ny=67)
def lattice_boltzmann(nx=200, ny=64, steps=6) -> Workload:
    """D2Q9 flow past a cylinder, with BGK collisions and bounce-back."""
    c = np.array([[0, 0], [1, 0], [0, 1], [-1, 0], [0, -1], [1, 1], [-1, 1], [-1, -1], [1, -1]])
    w = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4, F32)
    opposite = np.array([0, 3, 4, 1, 2, 7, 8, 5, 6])

    def moments(f):
        rho = f.sum(-1)
        return rho, jnp.einsum("xyq,qd->xyd", f, c.astype(F32)) / rho[..., None]

    def equilibrium(rho, u):
        cu = jnp.einsum("xyd,qd->xyq", u, c.astype(F32))
        return w * rho[..., None] * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * jnp.sum(u**2, -1, keepdims=True))

    def fn(_, u, solid):
        def step(f, _):
            f = jnp.where(solid[..., None], f[..., opposite], f - 1.6 * (f - equilibrium(*moments(f))))
            return jnp.stack([jnp.roll(f[..., q], tuple(c[q]), (0, 1)) for q in range(9)], -1), None

        return moments(lax.scan(step, equilibrium(jnp.ones((nx, ny), F32), u), length=steps)[0])

    x, y = np.ogrid[:nx, :ny]
    flow = np.array([0.08, 0], F32) + normal(nx, ny, 2, scale=0.002)
    return Workload(fn, (flow, np.hypot(x - nx / 4, y - ny / 2) < ny / 8))


@group("fields", n=97)
def euler_finite_volumes(n=96, steps=4) -> Workload:
    """A blast wave in a 2D gas: minmod slopes, HLL fluxes, and a time step from the CFL condition."""
    gamma = 1.4

    def primitive(q):
        rho, u, v = q[0], q[1] / q[0], q[2] / q[0]
        return jnp.stack([rho, u, v, (gamma - 1) * (q[3] - 0.5 * rho * (u**2 + v**2))])

    def face(w, axis):
        rho, u, v, p = w
        q = jnp.stack([rho, rho * u, rho * v, p / (gamma - 1) + 0.5 * rho * (u**2 + v**2)])
        return q, (q * w[axis]).at[axis].add(p).at[3].add(p * w[axis]), jnp.sqrt(gamma * p / rho)

    def divergence(w, axis):
        behind, ahead = w - jnp.roll(w, 1, axis), jnp.roll(w, -1, axis) - w
        slope = 0.5 * (jnp.sign(behind) + jnp.sign(ahead)) * jnp.minimum(abs(behind), abs(ahead))
        left, right = w + 0.5 * slope, jnp.roll(w - 0.5 * slope, -1, axis)
        (ql, fl, cl), (qr, fr, cr) = face(left, axis), face(right, axis)
        slow = jnp.minimum(jnp.minimum(left[axis] - cl, right[axis] - cr), 0)
        fast = jnp.maximum(jnp.maximum(left[axis] + cl, right[axis] + cr), 0)
        flux = (fast * fl - slow * fr + slow * fast * (qr - ql)) / (fast - slow)
        return flux - jnp.roll(flux, 1, axis)

    def step(_, q):
        w = primitive(q)
        dt = 0.3 / jnp.max(jnp.hypot(w[1], w[2]) + jnp.sqrt(gamma * w[3] / w[0]))
        return q - dt * (divergence(w, 1) + divergence(w, 2))

    q = normal(4, n, n, dtype=F64, scale=0.01)
    q[0] += 1
    q[3] += np.where(np.hypot(*(np.indices((n, n)) - n / 2)) < n / 8, 10, 1)
    return Workload(lambda _, q: lax.fori_loop(0, steps, step, q), (q,))


@group("fields", latitudes=31, longitudes=67, levels=29)
def radiative_columns(latitudes=32, longitudes=64, levels=30) -> Workload:
    """Climate physics: condensation, then two-stream longwave fluxes in four bands through every column."""
    edges = np.linspace(1e4, 1e5, levels + 1, dtype=F32)[:, None, None]
    pressure, thickness = (edges[1:] + edges[:-1]) / 2, np.diff(edges, axis=0)
    absorption, share = np.array([0.005, 0.05, 0.3, 2], F32), np.array([0.3, 0.3, 0.25, 0.15], F32)
    latent, cp, gravity, sigma = 2.5e6, 1004.0, 9.81, 5.67e-8

    def layer(flux, inputs):
        transmitted, emitted = inputs
        flux = flux * transmitted + emitted * (1 - transmitted)
        return flux, flux

    def fn(_, state):
        t, q = state["temperature"], state["humidity"]
        vapour = 611.2 * jnp.exp(17.67 * (t - 273.15) / (t - 29.65))
        saturated = 0.622 * vapour / (pressure - 0.378 * vapour)
        rain = jnp.maximum(q - saturated, 0) / (1 + latent**2 * saturated / (cp * 461.5 * t**2))
        t, q = t + latent / cp * rain, q - rain
        path = (q + 1e-4) * thickness / gravity * (pressure / 1e5) ** 0.75
        optics = jnp.exp(-1.66 * path[..., None] * absorption), sigma * t[..., None] ** 4 * share
        ground = sigma * state["surface"][..., None] ** 4 * share
        down = lax.scan(layer, jnp.zeros_like(ground), optics)[1]
        up = lax.scan(layer, ground, optics, reverse=True)[1]
        net = jnp.concatenate([up, ground[None]]).sum(-1) - jnp.pad(down.sum(-1), ((1, 0), (0, 0), (0, 0)))
        return {
            "heating": gravity / cp * jnp.diff(net, axis=0) / thickness,
            "outgoing": net[0],
            "precipitation": jnp.sum(rain * thickness, 0) / gravity,
        }

    shape = (levels, latitudes, longitudes)
    state = {
        "temperature": 290 * (pressure / 1e5) ** 0.19 + normal(*shape, scale=3),
        "humidity": 0.015 * (pressure / 1e5) ** 3 * rng.random(shape, F32),
        "surface": 292 + normal(latitudes, longitudes, scale=5),
    }
    return Workload(fn, (state,))


@group("fields", layers=21, wavelengths=127)
def thin_film_grad(layers=20, wavelengths=128, angles=5) -> Workload:
    """Optical coating design: reflectance by complex transfer matrices, and its gradient for thicknesses."""
    index = np.where(np.arange(layers) % 2, 1.46, 2.35 + 0.002j)

    def reflectance(thickness, wavelength, angle):
        def admittance(n):
            return jnp.sqrt(n**2 - jnp.sin(angle) ** 2)

        def through(total, film):
            eta = admittance(film[0])
            phase = 2 * jnp.pi * eta * film[1] / wavelength
            cos, sin = jnp.cos(phase), jnp.sin(phase)
            return total @ jnp.array([[cos, -1j * sin / eta], [-1j * eta * sin, cos]]), None

        total = lax.scan(through, jnp.eye(2, dtype=complex), (index, thickness))[0]
        b, c = total @ jnp.array([1, admittance(1.52)])
        return jnp.abs((jnp.cos(angle) * b - c) / (jnp.cos(angle) * b + c)) ** 2

    def merit(thickness, spectrum, target):
        over_grid = jax.vmap(jax.vmap(reflectance, (None, 0, None)), (None, None, 0))
        return jnp.mean((over_grid(thickness, spectrum, jnp.linspace(0, 0.6, angles)) - target) ** 2)

    spectrum = np.linspace(400, 800, wavelengths)
    args = (rng.uniform(50, 120, layers), spectrum, (spectrum > 600).astype(F64))
    return Workload(lambda _, *a: jax.value_and_grad(merit)(*a), args)


@group("fields", width=127, height=97, spheres=13)
def ray_trace_spheres(width=128, height=96, spheres=12) -> Workload:
    """A Whitted ray tracer, written for one pixel: nearest hit, shadow ray, Phong shading and a bounce."""
    light = np.array([1, 2, -2]) / 3

    def fn(_, centres, radii, colours):
        def intersect(origin, direction):
            offset = origin - centres
            b = offset @ direction
            discriminant = b**2 - jnp.sum(offset**2, 1) + radii**2
            t = -b - jnp.sqrt(jnp.maximum(discriminant, 0))
            return jnp.where((discriminant > 0) & (t > 1e-4), t, jnp.inf)

        def pixel(x, y):
            origin, direction = jnp.zeros(3), jnp.array([x, y, 1.5])
            direction /= jnp.linalg.norm(direction)
            colour, weight = jnp.zeros(3), 1.0
            for _ in range(2):
                distances = intersect(origin, direction)
                nearest = jnp.argmin(distances)
                hit = jnp.isfinite(distances[nearest])
                origin += jnp.where(hit, distances[nearest], 0) * direction
                outward = (origin - centres[nearest]) / radii[nearest]
                direction = jnp.where(hit, direction - 2 * jnp.dot(direction, outward) * outward, direction)
                lit = jnp.isinf(intersect(origin, light)).all()
                diffuse, gloss = jnp.clip(outward @ light, 0, 1), jnp.clip(direction @ light, 0, 1) ** 32
                surface = colours[nearest] * (0.1 + lit * diffuse) + lit * gloss
                colour += weight * jnp.where(hit, surface, jnp.array([0.4, 0.6, 0.9]))
                weight *= 0.3 * hit
            return colour ** (1 / 2.2)

        return jnp.vectorize(pixel, signature="(),()->(3)")(
            *jnp.meshgrid(jnp.linspace(-1, 1, width), jnp.linspace(0.75, -0.75, height))
        )

    centres = rng.uniform([-3, -2, 5], [3, 2, 8], (spheres, 3))
    return Workload(fn, (centres, rng.uniform(0.5, 1, spheres), rng.uniform(0.2, 1, (spheres, 3))))


@group("fields", n=67, views=59)
def filtered_back_projection(n=64, views=60) -> Workload:
    """Parallel-beam tomography: a windowed ramp filter by FFT, then each view smeared across the image."""

    def fn(_, sinogram, angles):
        frequency = jnp.fft.rfftfreq(2 * n)
        filtered = jnp.fft.irfft(jnp.fft.rfft(sinogram, 2 * n) * frequency * jnp.sinc(frequency))[:, :n]
        axis = jnp.arange(n) - (n - 1) / 2
        x, y = jnp.meshgrid(axis, axis)
        centre = (n - 1) / 2 + 0.25  # the detector is offset by a quarter of a bin

        def smear(view, angle):
            at = jnp.clip(x * jnp.cos(angle) + y * jnp.sin(angle) + centre, 0, n - 1)
            below = jnp.minimum(at.astype(jnp.int32), n - 2)
            return view[below] + (at - below) * (view[below + 1] - view[below])

        return jax.vmap(smear)(filtered, angles).sum(0) * jnp.pi / views

    return Workload(fn, (rng.random((views, n)), np.linspace(0, np.pi, views, endpoint=False)))


@group("fields", walkers=31, epochs=307)
def radial_velocity_grad(walkers=32, epochs=300, planets=3) -> Workload:
    """Likelihoods of exoplanet orbits and their gradients, with Kepler's equation under a custom_jvp."""

    @jax.custom_jvp
    def kepler(mean, e):
        def newton(_, x):
            return x - (x - e * jnp.sin(x) - mean) / (1 - e * jnp.cos(x))

        return lax.fori_loop(0, 6, newton, mean + e * jnp.sin(mean))

    @kepler.defjvp
    def kepler_jvp(primals, tangents):
        x = kepler(*primals)
        return x, (tangents[0] + jnp.sin(x) * tangents[1]) / (1 - primals[1] * jnp.cos(x))

    def log_likelihood(orbit, times, seen, error):
        e, omega = orbit["eccentricity"], orbit["omega"]
        x = kepler(jnp.mod(2 * jnp.pi * times[:, None] / orbit["period"] + orbit["phase"], 2 * jnp.pi), e)
        true = 2 * jnp.arctan2(jnp.sqrt(1 + e) * jnp.sin(x / 2), jnp.sqrt(1 - e) * jnp.cos(x / 2))
        model = jnp.sum(orbit["amplitude"] * (jnp.cos(true + omega) + e * jnp.cos(omega)), -1)
        return jax.scipy.stats.norm.logpdf(seen, model, error).sum()

    ranges = {"period": (5, 200), "eccentricity": (0, 0.6), "omega": (0, 6), "phase": (0, 6)}
    ranges["amplitude"] = (1, 10)
    orbits = {name: rng.uniform(*ends, (walkers, planets)) for name, ends in ranges.items()}
    times = np.sort(rng.uniform(0, 1000, epochs))
    data = (times, normal(epochs, dtype=F64, scale=8), rng.uniform(1, 3, epochs))
    batched = jax.vmap(jax.value_and_grad(log_likelihood), (0, None, None, None))
    return Workload(lambda _, *a: batched(*a), (orbits, *data))


@group("fields", cells=61, species=13, reactions=29)
def stiff_kinetics(cells=64, species=12, reactions=30, steps=10) -> Workload:
    """Mass-action chemistry with Arrhenius rates in many cells, by a Rosenbrock method with jacfwd and LU."""
    picks = np.array([rng.choice(species, 4, replace=False) for _ in range(reactions)])
    reactants, products = picks[:, :2], picks[:, 2:]
    stoichiometry = (np.eye(species)[products].sum(1) - np.eye(species)[reactants].sum(1)).T
    gamma, dt = 1 + 0.5**0.5, 1e-3

    def fn(arrhenius, start, temperatures):
        def reactor(y, temperature):
            factor, power, activation = arrhenius
            k = factor * (temperature / 300) ** power * jnp.exp(-activation / temperature)

            def rate(y):
                return stoichiometry @ (k * jnp.prod(y[reactants], axis=1))

            def step(y, _):
                lu = jax.scipy.linalg.lu_factor(jnp.eye(species) - gamma * dt * jax.jacfwd(rate)(y))
                k1 = jax.scipy.linalg.lu_solve(lu, rate(y))
                k2 = jax.scipy.linalg.lu_solve(lu, rate(y + dt * k1) - 2 * k1)
                return jnp.maximum(y + dt * (1.5 * k1 + 0.5 * k2), 0), None

            return lax.scan(step, y, length=steps)[0]

        return jax.vmap(reactor)(start, temperatures)

    arrhenius = tuple(rng.uniform([[0], [-1], [0]], [[3], [1], [2000]], (3, reactions)))
    args = (rng.dirichlet([2] * species, cells), rng.uniform(800, 1500, cells))
    return Workload(fn, args, (10 ** arrhenius[0], *arrhenius[1:]))
