"""CPU time of the renderer against OpenGL on llvmpipe, in one run.

    python benchmarks/rendering.py [ASSETS]

Needs Mesa's EGL (on Debian: libegl1 libegl-mesa0 libgl1-mesa-dri libgl1).
"""

import os
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import cv2
import moderngl
import numpy as np
from threadpoolctl import threadpool_limits

from reangle.body.skeleton import Pose
from reangle.geometry.cameras import Pinhole
from reangle.people.character import Character
from reangle.rendering.light import Light
from reangle.rendering.mesh import Mesh
from reangle.rendering.portrait import portrait_camera
from reangle.rendering.rasteriser import rasterise
from reangle.rendering.scene import Scene
from reangle.synthetic.assets import Assets, scan_assets
from reangle.synthetic.population import PersonSampler
from reangle.synthetic.protocols import build_orbit_camera_pair

PERSON_COUNT = 20
ROUND_COUNT = 7

VERTEX_SHADER = """#version 330
uniform mat4 projection;
in vec3 position;
in vec2 corner;
out vec3 weights_and_depth;
void main() {
    gl_Position = projection * vec4(position, 1);
    weights_and_depth = vec3(corner, gl_Position.w);
}"""
FRAGMENT_SHADER = """#version 330
in vec3 weights_and_depth;
out vec4 fragment;
void main() { fragment = vec4(weights_and_depth, gl_PrimitiveID + 1); }"""


class OpenGLPass:
    """The same outputs as `rasterise`: face, barycentrics and depth, read back to NumPy."""

    def __init__(self, context: moderngl.Context, meshes: Sequence[Mesh], camera: Pinhole) -> None:
        # Building the vertex array is not timed, although each new pose would require it.
        self.positions = np.concatenate([mesh.vertices[mesh.faces] for mesh in meshes])
        corners = np.tile(np.eye(3, 2, dtype="f4"), (len(self.positions), 1, 1))
        self.size = size = camera.width
        self.program = context.program(VERTEX_SHADER, FRAGMENT_SHADER)
        near, far, focal = 0.1, 50, 2 * camera.focal[0] / size
        projection = np.diag([focal, focal, (far + near) / (far - near), 0])
        projection[2, 3], projection[3, 2] = -2 * far * near / (far - near), 1
        self.program["projection"].write(
            (projection @ camera.world_to_camera).T.astype("f4").tobytes()
        )
        self.buffer = context.buffer(self.positions)
        self.vertex_array = context.vertex_array(
            self.program,
            [(self.buffer, "3f", "position"), (context.buffer(corners), "2f", "corner")],
        )
        self.framebuffer = context.framebuffer(
            context.texture((size, size), 4, dtype="f4"), context.depth_renderbuffer((size, size))
        )

    def __call__(self) -> np.ndarray:
        self.buffer.write(self.positions)
        self.framebuffer.use()
        self.framebuffer.clear()
        self.vertex_array.render()
        pixels = np.empty((self.size, self.size, 4), "f4")
        self.framebuffer.read_into(pixels, components=4, dtype="f4")
        return pixels


def measure_jobs_ms(jobs: dict[str, Sequence[Callable[[], object]]]) -> dict[str, float]:
    """Return each job's median CPU milliseconds per call. Jobs are interleaved to cancel drift."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(1 + ROUND_COUNT):
        for name, calls in jobs.items():
            start = time.process_time()
            for call in calls:
                call()
            times[name].append(1000 * (time.process_time() - start) / len(calls))
    return {name: float(np.median(rounds[1:])) for name, rounds in times.items()}


def render_labelled_pair(character: Character, pose: Pose, seed: int) -> None:
    """Pose `character`, then render two shaded, anti-aliased, shadowed views and their flow."""
    meshes = character.posed(pose)
    cameras = build_orbit_camera_pair(meshes, 200, 0, 50, 0, fit_to_subject=False)
    scene = Scene(meshes, Light.sample_random(np.random.default_rng(seed), 0))
    source = scene.render_view(cameras.source_camera)
    scene.render_view(
        cameras.build_target_camera(cameras.compute_orbit_distance(source))
    ).compute_flow_to(source)


def build_pair_calls(population: PersonSampler) -> list[Callable[[], object]]:
    """Return calls that each render a labelled pair of a pre-sampled character and pose."""
    jobs: list[Callable[[], object]] = []
    for seed in range(3 * PERSON_COUNT):
        character = population.sample_character(rng := np.random.default_rng(seed))
        jobs.append(
            partial(render_labelled_pair, character, population.sample_pose(character, rng), seed)
        )
    return jobs


def main(assets: Path | None) -> None:
    """Print the renderer's times next to their baselines."""
    os.environ["LIBGL_ALWAYS_SOFTWARE"] = "1"
    cv2.setNumThreads(1)
    context = moderngl.create_standalone_context(backend="egl")
    context.enable(moderngl.DEPTH_TEST)
    population = PersonSampler(Assets())
    people = [population.sample_meshes(np.random.default_rng(seed)) for seed in range(PERSON_COUNT)]

    jobs = {"pair": build_pair_calls(population)}
    if assets:
        jobs["pair+"] = build_pair_calls(PersonSampler(scan_assets(assets)))
    for size in (200, 512):
        scenes = [(meshes, portrait_camera(meshes, 20, size)) for meshes in people]
        rasteriser_calls = jobs[f"ours {size}"] = [partial(rasterise, *scene) for scene in scenes]
        opengl_calls = jobs[f"OpenGL {size}"] = [OpenGLPass(context, *scene) for scene in scenes]
        assert (rasteriser_calls[0]().mask == (opengl_calls[0]()[..., 3] > 0)).mean() > 0.999
    with threadpool_limits(1):
        ms = measure_jobs_ms(jobs)

    triangle_count = np.mean([sum(len(mesh.faces) for mesh in meshes) for meshes in people])
    print(f"{context.info['GL_RENDERER']}; {triangle_count:.0f} triangles; CPU ms")
    rows = [
        (f"visibility, {s} px", ms[f"ours {s}"], "OpenGL", ms[f"OpenGL {s}"]) for s in (200, 512)
    ]
    rows.append(("labelled pair, 200 px", ms["pair"], "two OpenGL passes", 2 * ms["OpenGL 200"]))
    if assets:
        rows.append(("pair with assets", ms["pair+"], "built-in pair", ms["pair"]))
    for name, time_ms, baseline, baseline_ms in rows:
        print(
            f"{name:22}{time_ms:7.2f}   {baseline:18}{baseline_ms:7.2f}   "
            f"{baseline_ms / time_ms:5.2f}x"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else None)
