"""Random arm poses. An `ArmPoseSampler` receives the two arms in random order."""

from collections.abc import Callable
from functools import partial

from numpy.random import Generator

from reangle.motion import arms
from reangle.motion.arms import ArmSolver, HandContact

ArmPoseSampler = Callable[[Generator, ArmSolver, ArmSolver], None]
SingleArmSampler = Callable[[Generator, ArmSolver], None]


def sample_hanging(rng: Generator, arm: ArmSolver) -> None:
    """Pose `arm` relaxed at the side of the body."""
    arm.set_angles(
        rng.uniform(-0.15, 0.06),
        rng.uniform(-0.02, 0.1),
        rng.uniform(0.08, 0.45),
        internal_rotation=rng.uniform(0, 0.45),
        pronation=rng.uniform(-0.1, 0.6),
        wrist_flexion=rng.uniform(-0.05, 0.25),
    )


def sample_talking(rng: Generator, arm: ArmSolver) -> None:
    """Pose `arm` in a conversational gesture, with the elbow flexed."""
    arm.set_angles(
        rng.uniform(-0.1, 0.6),
        rng.uniform(0, 0.4),
        rng.uniform(1.0, 2.0),
        internal_rotation=rng.uniform(-0.5, 0.55),
        pronation=rng.uniform(-1.4, 0.9),
        wrist_flexion=rng.uniform(-0.4, 0.3),
    )


def sample_waving(rng: Generator, arm: ArmSolver) -> None:
    """Pose `arm` abducted, with the forearm raised."""
    arm.set_angles(
        rng.uniform(0.1, 0.5),
        rng.uniform(0.6, 1.5),
        rng.uniform(1.2, 2.0),
        internal_rotation=rng.uniform(-1.3, -0.8),
        pronation=rng.uniform(0.2, 1.2),
        wrist_flexion=rng.uniform(-0.3, 0.1),
    )


def sample_reaching(rng: Generator, arm: ArmSolver) -> None:
    """Pose `arm` extended forwards or upwards."""
    arm.set_angles(
        rng.uniform(0.6, 2.7),
        rng.uniform(-0.1, 0.7),
        rng.uniform(0.05, 0.7),
        internal_rotation=rng.uniform(0, 0.5),
        pronation=rng.uniform(-0.3, 1.0),
        wrist_flexion=rng.uniform(-0.4, 0.2),
    )


def sample_pointing(rng: Generator, arm: ArmSolver) -> None:
    """Pose `arm` extended sideways."""
    abduction = rng.uniform(0.7, 2.2)
    arm.set_angles(
        rng.uniform(0, 0.3),
        abduction,
        rng.uniform(0.05, 0.6),
        internal_rotation=0.5 - 0.5 * abduction,
    )


def sample_balancing(rng: Generator, arm: ArmSolver) -> None:
    """Pose `arm` forwards and clear of the knees, as in a squat."""
    arm.set_angles(
        rng.uniform(0.9, 1.5),
        rng.uniform(0, 0.2),
        rng.uniform(0.1, 1.3),
        internal_rotation=rng.uniform(0.2, 0.6),
        pronation=rng.uniform(0, 1),
    )


# These three return partials, which can be pickled for a worker process, unlike closures.
def build_contact_sampler(*contacts: HandContact) -> SingleArmSampler:
    """Return a sampler that places the hand at one of `contacts`, with ±12 mm of jitter."""
    return partial(_apply_contact, contacts)


def combine_samplers(
    first_sampler: SingleArmSampler, second_sampler: SingleArmSampler | None = None
) -> ArmPoseSampler:
    """Return a two-arm sampler. `second_sampler` defaults to `first_sampler`."""
    return partial(_apply_pair, first_sampler, second_sampler or first_sampler)


def build_abduction_sampler(min_angle: float, max_angle: float) -> ArmPoseSampler:
    """Return a sampler of A- and T-poses: both arms abducted by one angle, in radians."""
    return partial(_apply_abduction, min_angle, max_angle)


def _apply_contact(contacts: tuple[HandContact, ...], rng: Generator, arm: ArmSolver) -> None:
    arm.solve_contact(contacts[rng.integers(len(contacts))], rng.uniform(-0.012, 0.012, 3))


def _apply_pair(
    first_sampler: SingleArmSampler,
    second_sampler: SingleArmSampler,
    rng: Generator,
    first_arm: ArmSolver,
    second_arm: ArmSolver,
) -> None:
    first_sampler(rng, first_arm)
    second_sampler(rng, second_arm)


def _apply_abduction(
    min_angle: float, max_angle: float, rng: Generator, *both_arms: ArmSolver
) -> None:
    angle, elbow_flexion, pronation = rng.uniform((min_angle, 0.02, -0.8), (max_angle, 0.3, 0.4))
    for arm in both_arms:
        arm.set_angles(
            rng.uniform(-0.05, 0.1), angle, elbow_flexion, internal_rotation=0, pronation=pronation
        )


_sample_face_contact = build_contact_sampler(
    arms.CHIN_CONTACT, arms.EAR_CONTACT, arms.NAPE_CONTACT, arms.BROW_CONTACT, arms.CHEST_CONTACT
)
_sample_side_contact = build_contact_sampler(arms.POCKET_CONTACT, arms.HIP_CONTACT)
_sample_crossed_arms = combine_samplers(
    build_contact_sampler(arms.CROSSED_OVER_CONTACT),
    build_contact_sampler(arms.CROSSED_UNDER_CONTACT),
)

# Each action's samplers, with their relative sampling weights.
STANDING_SAMPLERS: dict[ArmPoseSampler, float] = {
    combine_samplers(sample_hanging): 9,
    combine_samplers(build_contact_sampler(arms.POCKET_CONTACT)): 2,
    combine_samplers(_sample_side_contact, sample_hanging): 2,
    combine_samplers(build_contact_sampler(arms.BACK_CONTACT)): 1.5,
    combine_samplers(build_contact_sampler(arms.CLASPED_LOW_CONTACT)): 1.5,
    combine_samplers(build_contact_sampler(arms.CLASPED_HIGH_CONTACT)): 1,
    combine_samplers(_sample_face_contact, sample_hanging): 1.5,
    combine_samplers(sample_talking, sample_hanging): 1,
    build_abduction_sampler(0.2, 0.8): 2,
    build_abduction_sampler(1.3, 1.5): 0.7,
}
GESTURING_SAMPLERS: dict[ArmPoseSampler, float] = {
    combine_samplers(sample_talking): 4,
    combine_samplers(sample_talking, sample_hanging): 2,
    combine_samplers(sample_talking, _sample_side_contact): 1,
    combine_samplers(sample_waving, sample_hanging): 2,
    combine_samplers(sample_waving): 0.5,
    combine_samplers(sample_pointing, sample_hanging): 1,
    combine_samplers(_sample_face_contact, _sample_side_contact): 1,
    combine_samplers(
        build_contact_sampler(arms.CHIN_CONTACT), build_contact_sampler(arms.CROSSED_UNDER_CONTACT)
    ): 0.7,
    combine_samplers(build_contact_sampler(arms.NAPE_CONTACT)): 0.4,
}
REACHING_SAMPLERS: dict[ArmPoseSampler, float] = {
    combine_samplers(sample_reaching, sample_hanging): 3,
    combine_samplers(sample_reaching): 2,
    combine_samplers(sample_pointing, sample_hanging): 1,
    combine_samplers(sample_pointing): 1,
}
SITTING_SAMPLERS: dict[ArmPoseSampler, float] = {
    combine_samplers(build_contact_sampler(arms.THIGH_CONTACT)): 4,
    combine_samplers(build_contact_sampler(arms.LAP_CONTACT)): 2,
    combine_samplers(sample_talking, build_contact_sampler(arms.THIGH_CONTACT)): 2,
    combine_samplers(_sample_face_contact, build_contact_sampler(arms.LAP_CONTACT)): 1,
    _sample_crossed_arms: 1,
}
SQUATTING_SAMPLERS: dict[ArmPoseSampler, float] = {
    combine_samplers(sample_balancing): 5,
    combine_samplers(build_contact_sampler(arms.NAPE_CONTACT)): 1,
}
HANDS_ON_HIPS_SAMPLERS: dict[ArmPoseSampler, float] = {
    combine_samplers(build_contact_sampler(arms.HIP_CONTACT)): 3,
    combine_samplers(build_contact_sampler(arms.HIP_CONTACT), sample_hanging): 1,
}
ARMS_CROSSED_SAMPLERS: dict[ArmPoseSampler, float] = {_sample_crossed_arms: 1}
