"""Distant lighting, in linear units: irradiance 1 renders a surface at its albedo."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from reangle.geometry.cameras import angles_to_direction


@dataclass(frozen=True)
class Light:
    """Ambient light plus directional lights. Only the first casts shadows and highlights."""

    ambient: Float[np.ndarray, "3 4"]  # irradiance as an affine function of the normal
    directions: Float[np.ndarray, "lights 3"]  # unit vectors towards the lights
    colours: Float[np.ndarray, "lights 3"]

    @staticmethod
    def create_studio(yaw: float = 0.0) -> "Light":
        """Return soft white lighting for a camera at `yaw` degrees."""
        ambient = np.tile([0.0, 0.12, 0.0, 0.35], (3, 1))
        directions = np.array([angles_to_direction(yaw - 30, 35), angles_to_direction(yaw + 60, 5)])
        return Light(ambient, directions, np.array([[0.6] * 3, [0.2] * 3]))

    @staticmethod
    def sample_random(rng: np.random.Generator, yaw: float = 0.0) -> "Light":
        """Sample lighting from overcast to low sun, biased towards a camera at `yaw` degrees."""
        directions = np.array(
            [
                angles_to_direction(yaw + rng.normal(0, 55), rng.uniform(5, 70)),
                angles_to_direction(yaw + rng.normal(0, 70), rng.uniform(-10, 40)),
                angles_to_direction(rng.uniform(0, 360), rng.uniform(0, 60)),
            ]
        )
        intensities = rng.dirichlet([2.0, 1.0, 0.6, 2.5]) * rng.uniform(0.9, 1.7)
        colour_shift = rng.normal(0, 0.08) + rng.normal(0, 0.06, (4, 1))
        colours = intensities[:, None] * np.exp(colour_shift * [1, 0, -1])
        ambient_coefficients = np.array([*rng.normal([0, 0.35, 0], 0.12), 1])
        return Light(0.8 * np.outer(colours[3], ambient_coefficients), directions, colours[:3])
