"""A recording: a run's compiled programs, and the arguments of each call that it made to them.

It is a folder, which `recorder.py` writes with TensorFlow. Reading it needs only NumPy.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

TRAIN, SCORE = "train", "score"
WEIGHTS = "weights/"
"""How the names of the model's variables start."""


@dataclass
class Variable:
    """A weight, or another variable. Only the distribution of its first value is recorded."""

    name: str
    shape: list[int]
    dtype: str
    distribution: str = "constant"
    scale: float = 0.0
    """The constant, the limit of a uniform distribution, or the deviation of a normal one."""

    def first_value(self) -> np.ndarray:
        # Unlike `default_rng`, this generator gives the same numbers in every version of NumPy.
        random = np.random.RandomState(list(self.name.encode()))
        if self.distribution == "uniform":
            return random.uniform(-self.scale, self.scale, self.shape).astype(self.dtype)
        if self.distribution == "normal":
            return random.normal(0, self.scale, self.shape).astype(self.dtype)
        return np.full(self.shape, self.scale, self.dtype)


@dataclass
class Argument:
    """One array that a program is called with."""

    name: str
    shape: list[int]
    dtype: str
    carried: bool
    """Whether it is a state, which is blank or else a result of the program's last call."""


@dataclass
class Program:
    """Describes a StableHLO module, which takes `arguments` and then `variables`.

    It returns the summed loss, the next value of each carried argument, and then the `updated`.
    """

    arguments: list[Argument]
    variables: list[str]
    updated: list[str]


@dataclass
class Recording:
    """All that a replay needs, and the figures to compare it with."""

    settings: dict[str, Any]
    operations: float
    """The floating-point operations in the matrix products that one step cannot do without."""
    estimated_bytes: int
    variables: list[Variable]
    programs: dict[str, Program]
    calls: list[tuple[str, float]]
    """Each call's program, and the real tokens in its batch."""
    learning_rates: list[float]
    expected: dict[str, list[float]] | None = None
    """TensorFlow's own `losses` and `validations` from the same first weights, if it ran."""
    transformers_config: dict[str, Any] | None = None
    """The config.json of the token task's decoder. The byte model has none."""
    modules: dict[str, bytes] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def inputs(self, program: str, argument: Argument) -> tuple[np.ndarray, np.ndarray]:
        """Returns an argument's distinct values, and the index of the one that each call had.

        A carried argument's values are booleans, which are true where it is blank.
        """
        key = f"{program}/{argument.name}"
        return self.arrays[f"{key}/values"], self.arrays[f"{key}/order"]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        fields = asdict(self)
        np.savez_compressed(folder / "arrays.npz", **fields.pop("arrays"))
        for name, module in fields.pop("modules").items():
            (folder / f"{name}.stablehlo").write_bytes(module)
        (folder / "recording.json").write_text(json.dumps(fields))

    @classmethod
    def load(cls, folder: Path) -> "Recording":
        fields = json.loads((folder / "recording.json").read_text())
        fields["variables"] = [Variable(**variable) for variable in fields["variables"]]
        for name, program in fields["programs"].items():
            program["arguments"] = [Argument(**argument) for argument in program["arguments"]]
            fields["programs"][name] = Program(**program)
        modules = {name: (folder / f"{name}.stablehlo").read_bytes() for name in fields["programs"]}
        return cls(**fields, modules=modules, arrays=dict(np.load(folder / "arrays.npz")))
