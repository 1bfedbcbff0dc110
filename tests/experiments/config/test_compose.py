import pytest

from reangle.errors import ReangleError
from reangle.experiments.config.compose import compose_plan, is_integer_key


@pytest.fixture
def write_child_config(toy, tmp_path):
    def write_config(text, parent=toy):
        path = tmp_path / "child.yaml"
        path.write_text(f"extends: {parent}\n{text}")
        return path

    return write_config


def test_compose_plan_gives_later_layers_precedence(write_child_config):
    path = write_child_config(
        "seed: 1\ndata: {shift: 2}\nscales: {paper: {seed: 2, data: {shift: 3}}}"
    )
    (small,) = compose_plan(path).stages
    (paper,) = compose_plan(path, ["scale=paper", "seed=5"]).stages
    assert (small.seed, small.data["shift"], small.data["batch_size"]) == (1, 2, 4)
    assert (paper.seed, paper.data["shift"]) == (5, 3)


def test_init_args_accept_nested_mappings(write_child_config):
    path = write_child_config("module: {optimizer: {init_args: {limits: {low: 1}}}}")
    (stage,) = compose_plan(path, ["module.optimizer.init_args.limits.high=2"]).stages
    assert stage.module["optimizer"]["init_args"] == {"limits": {"low": 1, "high": 2}}


def test_integer_keys_accept_exponents(write_child_config):
    path = write_child_config("trainer: {max_steps: 1e5}")
    (stage,) = compose_plan(path, ["seed=2.5E3", "module.net.width=16.0"]).stages
    values = stage.trainer.max_steps, stage.seed, stage.module["net"]["width"]
    assert repr(values) == "(100000, 2500, 16)"
    for text in ("1.5", "1e-5", ".inf"):
        with pytest.raises(ReangleError, match=r"trainer\.max_steps: .*Integer"):
            compose_plan(path, [f"trainer.max_steps={text}"])


USER_MODULE = """
from dataclasses import dataclass, field
from reangle.lightning_modules.base import MethodModule

class Mine(MethodModule):
    @dataclass
    class Config(MethodModule.Config):
        count: int | None = {default}
        milestones: list[int] = field(default_factory=list)
        size: tuple[int, int] = (1, 1)
        budgets: dict[str, int] = field(default_factory=dict)
        rate: float = 0.5
"""


def test_user_config_accepts_exponents_in_integer_fields(toy, tmp_path):
    (tmp_path / "counts.py").write_text(USER_MODULE.format(default=None))
    values = ["count=1e3", "milestones=[1e3,5]", "size=[1e2,2]", "budgets.a=1e1", "rate=1e2"]
    overrides = [f"module.{value}" for value in [f"name={tmp_path}/counts.py:Mine", *values]]
    module = compose_plan(toy, overrides).stages[0].module
    actual = [module["count"], *module["milestones"], *module["size"], module["budgets"]["a"]]
    assert repr([*actual, module["rate"]]) == "[1000, 1000, 5, 100, 2, 10, 100.0]"
    assert is_integer_key(toy, overrides, "module.count", 1e3)
    assert not is_integer_key(toy, overrides, "module.rate", 1e3)


def test_user_config_default_of_wrong_type_names_its_field(toy, tmp_path):
    (tmp_path / "defaults.py").write_text(USER_MODULE.format(default="1e5"))
    with pytest.raises(ReangleError, match=r"Mine\.Config\.count: its default"):
        compose_plan(toy, [f"module.name={tmp_path}/defaults.py:Mine"])


def test_smoke_scale_overrides_preset_limit(write_child_config):
    (smoke,) = compose_plan(
        write_child_config("trainer: {max_minutes: 600}"), ["scale=smoke"]
    ).stages
    assert (smoke.trainer.max_steps, smoke.trainer.max_minutes) == (2, None)


def test_time_limit_replaces_step_limit_and_is_split_across_stages(toy):
    stages = compose_plan(toy.with_name("staged.yaml"), ["trainer.max_minutes=20"]).stages
    assert [(s.trainer.max_steps, s.trainer.max_minutes) for s in stages] == [(None, 5), (None, 15)]


def test_override_applies_to_declaring_stages_or_named_stage(toy):
    overrides = ["module.width=9", "data.shift=2", "stages.paint.data.shift=3"]
    depth, paint = compose_plan(toy.with_name("staged.yaml"), overrides).stages
    assert depth.module["width"] == 9
    assert "width" not in paint.module
    assert (depth.data["shift"], paint.data["shift"]) == (2, 3)


def test_replaced_class_keeps_compatible_inherited_keys(write_child_config, toy):
    path = write_child_config("module: {adversarial: 0.5}")
    (stage,) = compose_plan(path, [f"module.name={toy.parent}/my_method.py:Depth"]).stages
    assert stage.module["optimizer"]["lr"] == 1e-2
    assert "adversarial" not in stage.module


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.max_step=3", "did you mean trainer.max_steps"),
        ("module.widht=3", "module.widht: unknown key"),
        ("stages.paint.module.width=3", "module.width: unknown key"),
        ("stages.pain.seed=3", "did you mean paint"),
        ("seed.x=3", "unknown key"),
        ("seed=three", "seed: .*three"),
        ("seed", "key=value"),
        ("seed=[1", "not valid YAML"),
        ("trainer=4", "trainer"),
        ("module=4", "module"),
        ("scale=huge", "smoke, small, paper"),
        ("trainer.max_steps=0", "greater than 0"),
        ("trainer.max_minutes=soon", "soon"),
        ("logging.wandb=on", "offline, online, disabled"),
        ("module.optimizer.schedule=linear", "cosine"),
        ("module.name=nothing", "FILE.py:Class"),
        ("module.name=missing.py:Module", "no such file"),
        ("upstream.colour=runs/a", "no stage depends on"),
    ],
)
def test_compose_plan_rejects_invalid_override(toy, override, message):
    with pytest.raises(ReangleError, match=message):
        compose_plan(toy.with_name("staged.yaml"), [override])


def test_compose_plan_accepts_bom_and_crlf(write_child_config, tmp_path):
    unix_path = write_child_config("name: démo\nseed: 3\n")
    windows_path = tmp_path / "my config.YML"
    windows_path.write_bytes(b"\xef\xbb\xbf" + unix_path.read_bytes().replace(b"\n", b"\r\n"))
    assert compose_plan(windows_path) == compose_plan(unix_path)


@pytest.mark.parametrize(
    "content",
    [b"", b"3", b"words", b"- a", b"a: [", b"\xff\xfe", b"extends: bad.yaml", b"stages: 3",
     b"a: !!python/object/apply:os.getcwd []", b"#" * 2**21],
    ids=lambda content: repr(content[:20]),
)  # fmt: skip
def test_compose_plan_reports_invalid_file_in_one_line(tmp_path, content):
    (tmp_path / "bad.yaml").write_bytes(content)
    with pytest.raises(ReangleError, match=r"^[^\n]*bad[^\n]*$"):
        compose_plan(tmp_path / "bad.yaml")


def test_path_override_is_not_parsed_as_yaml(toy, tmp_path):
    assert compose_plan(toy, ["run.dir=007 #1: a"]).directory == tmp_path / "007 #1: a"
