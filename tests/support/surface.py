"""Describes gputui's public surface as JSON, for tests/test_released_surface.py.

`python -m support.surface FILE PART...` writes those parts to FILE. It runs in a process of its own
because it imports every module. Things are found through public entry points or by their shape,
so internal names may change. The exceptions are all in `build_model` and `may_differ_in_fork`.
"""

import ast
import asyncio
import contextlib
import dataclasses
import dis
import enum
import functools
import importlib
import inspect
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import traceback
import typing
from importlib import metadata, resources
from pathlib import Path

import msgspec
import typer
from msgspec import inspect as schema
from textual.binding import Binding

import gputui
from gputui.engine import client

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
RUN_OF_TASK = {
    "lm": "language",
    "translation": "translation",
    "frames": "frames",
    "kmeans": "kmeans",
}
PUBLIC_MODULES = (
    "gputui",
    "gputui.engine.client",
    "gputui.engine.errors",
    "gputui.engine.events",
    "gputui.engine.kmeans",
    "gputui.sample_data",
)


# What relies on internal names. Follow a move or a rename here.


def build_model(setup_json):
    """For the `setup` of a run.json: its weights and optimiser slots by name, and carried state."""
    from gputui.engine.run_spec import AnyRunSpec
    from gputui.engine.training.tf.optimizers import Optimizer
    from gputui.engine.training.tf.weights import named

    setup = msgspec.json.decode(json.dumps(setup_json), type=AnyRunSpec)
    objective = setup.task.build_objective(setup, data_folder=None)
    optimizer = Optimizer(setup.config.optimizer, objective.model.trainable_weights)
    return named(objective.model), optimizer.slots, objective.blank_state(1)


def may_differ_in_fork(field_metadata):
    return field_metadata["forkable"]


# Finding things without their names


def source_files():
    """Each module's file, by the module's name."""
    root = Path(gputui.__file__).parent
    found = {}
    for folder, _, names in os.walk(root, followlinks=True):
        for path in (Path(folder, name) for name in names if name.endswith(".py")):
            name = ".".join(path.relative_to(root.parent).with_suffix("").parts)
            found[name.removesuffix(".__init__")] = path
    return found


@functools.cache
def all_modules():
    modules = []
    for name in sorted(source_files()):
        if name.endswith(("__main__", "demo_script")):  # importing these would run them
            continue
        try:
            modules.append(importlib.import_module(name))
        except ModuleNotFoundError as error:
            if error.name.startswith("gputui"):  # any other is an optional library
                raise
    return modules


def all_globals():
    return [value for module in all_modules() for value in vars(module).values()]


def is_own_class(value):
    return inspect.isclass(value) and value.__module__.startswith("gputui")


def all_classes():
    return list(dict.fromkeys(filter(is_own_class, all_globals())))


def copy_run(task):
    """A fresh copy of the released run of this task."""
    runs = Path(os.environ["GPUTUI_HOME"], "runs")
    runs.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=task, dir=runs))
    return shutil.copytree(FIXTURES / RUN_OF_TASK[task], folder, dirs_exist_ok=True)


def run_command(*words):
    """The exit code and the output of `gputui WORDS`, run in this process."""
    (script,) = metadata.entry_points(group="console_scripts", name="gputui")
    sys.argv = ["gputui", *map(str, words)]
    output, code = io.TextIOWrapper(io.BytesIO(), write_through=True), 0
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(io.StringIO()):
        try:
            script.load()()
        except SystemExit as leaving:
            code = leaving.code or 0
    return code, output.buffer.getvalue().decode()


# Types and defaults, with no class names


def plain(value):
    if isinstance(value, str | int | float) and type(value).__module__.startswith("gputui."):
        return json.loads(json.dumps(value))  # msgspec refuses a subclass, which callers need not
    try:
        return json.loads(msgspec.json.encode(value))
    except TypeError:
        return "computed"


def json_types(kind):
    """The forms that a value of this msgspec type may take."""
    match kind:
        case schema.Metadata():
            return json_types(kind.type)
        case schema.UnionType():
            return sorted({name for member in kind.types for name in json_types(member)})
        case schema.LiteralType():
            return sorted(map(repr, kind.values))
        case schema.EnumType():
            return sorted(repr(member.value) for member in kind.cls)
        case schema.CollectionType():
            return [f"list of {name}" for name in json_types(kind.item_type)]
        case schema.TupleType():
            return [f"[{', '.join('|'.join(json_types(item)) for item in kind.item_types)}]"]
        case schema.StructType(array_like=True) | schema.NamedTupleType():
            return [f"[{', '.join('|'.join(json_types(field.type)) for field in kind.fields)}]"]
        case schema.StructType() | schema.DictType() | schema.DataclassType():
            return ["object"]
        case schema.AnyType() | schema.RawType() | schema.CustomType():
            return ["any"]
    return [type(kind).__name__.removesuffix("Type").lower()]


def describe_field(field):
    found = {"type": json_types(field.type)}
    if field.required:
        return found | {"required": True}
    if field.default is not msgspec.NODEFAULT:
        return found | {"default": plain(field.default)}
    is_empty = field.default_factory in (list, dict, tuple)
    return found | {"default": plain(field.default_factory()) if is_empty else "computed"}


def describe_struct(kind):
    """The struct as it is encoded."""
    info = schema.type_info(kind)
    found = {field.encode_name: describe_field(field) for field in info.fields}
    if info.array_like:
        return {"(as a list)": found}
    return {info.tag_field: info.tag} | found if info.tag else found


def describe_signature(function):
    found = {}
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, parameter in enumerate(parameters):
        facts = {}
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            found["*" if parameter.kind is parameter.VAR_POSITIONAL else "**"] = facts
            continue
        if parameter.kind is not parameter.KEYWORD_ONLY:
            facts["position"] = position
        if parameter.default is parameter.empty:
            facts["required"] = True
        else:
            facts["default"] = plain(parameter.default)
        found[parameter.name] = facts
    return found


def word_type(annotation):
    """The forms that a word on the command line may take. To the user, a path is text."""
    if typing.get_origin(annotation) is list:
        return word_type(typing.get_args(annotation)[0])
    return ["str"] if annotation is Path else json_types(schema.type_info(annotation))


def classes_in(annotation):
    if is_own_class(annotation):
        return [annotation]
    return [kind for part in typing.get_args(annotation) for kind in classes_in(part)]


def type_hints(value):
    try:
        return typing.get_type_hints(value)
    except (NameError, TypeError):  # some are quoted, for type checkers alone
        owners = reversed(getattr(value, "__mro__", [value]))
        return {name: hint for o in owners for name, hint in inspect.get_annotations(o).items()}


def assigned_attributes(kind):
    """Those that its constructor, or a base's, sets."""
    constructors = filter(inspect.isfunction, (base.__init__ for base in kind.__mro__))
    steps = (step for constructor in constructors for step in dis.get_instructions(constructor))
    return [step.argval for step in steps if step.opname == "STORE_ATTR"]


def describe_python(name, value, depth=2):
    """Entries for a value, for its members, and for the objects that those hold or return."""
    if inspect.isroutine(value):
        style = "async " if inspect.iscoroutinefunction(value) else ""
        style = "async generator " if inspect.isasyncgenfunction(value) else style
        return {name: {"is": f"{style}function", "takes": describe_signature(value)}}
    if not is_own_class(value):
        return {name: {}}
    if issubclass(value, enum.Enum):
        return {name: {"values": [member.value for member in value]}}
    if issubclass(value, Exception):
        bases = [base.__name__ for base in value.__mro__[1:-2]]
        return {name: {"bases": bases, "exit_code": getattr(value, "exit_code", None)}}

    hints = type_hints(value)
    found = {name: {"attributes": [], "takes": describe_signature(value)}}
    for member in sorted({*dir(value), *hints, *assigned_attributes(value)}):
        if member.startswith("_"):
            continue
        attribute = getattr(value, member, None)
        if inspect.isroutine(attribute):
            path, annotation = f"{name}.{member}()", type_hints(attribute).get("return")
            found |= describe_python(f"{name}.{member}", attribute)
        else:
            found[name]["attributes"].append(member)
            path, annotation = f"{name}.{member}", hints.get(member)
            if isinstance(attribute, property):
                annotation = type_hints(attribute.fget).get("return")
        if depth and len(held := classes_in(annotation)) == 1:
            found |= describe_python(path, held[0], depth - 1)
    return found


# The parts of the surface


def commands():
    def describe(command):
        found, position = {}, 0
        for parameter in command.params:
            facts = {"type": word_type(parameter.type_descriptor.annotation)}
            if parameter.multiple or parameter.nargs == -1:
                facts["many"] = True
            for detail in ("min", "max", "envvar"):
                if (value := getattr(parameter, detail)) is not None:
                    facts[detail] = value
            if parameter.required:
                facts["required"] = True
            else:
                facts["default"] = plain(parameter.default)
            if parameter.param_type_name == "argument":
                position += 1
                found[f"argument {position}"] = facts
            else:
                facts["takes_value"] = not parameter.is_flag
                found |= dict.fromkeys([*parameter.opts, *parameter.secondary_opts], facts)
        return found

    apps = {value for value in all_globals() if isinstance(value, typer.Typer)}
    root = max(map(typer.main.get_command, apps), key=lambda app: len(getattr(app, "commands", ())))
    found = {f"gputui {name}": describe(command) for name, command in root.commands.items()}
    return {"gputui": describe(root)} | found


def exit_codes():
    found = {
        "-h": run_command("-h")[0],
        "an unknown flag": run_command("list", "--no-such-flag")[0],
        "an unknown run": run_command("status", "no-such-run")[0],
    }
    for state in ("done", "stopped", "failed", "crashed", "running"):
        folder = copy_run("kmeans")
        heartbeat = json.loads((folder / "heartbeat.json").read_text())
        (folder / "heartbeat.json").write_text(json.dumps(heartbeat | {"state": state}))
        found[f"wait for a {state} run"] = run_command("wait", folder, "--timeout", 0.1)[0]
    return found


def status():
    """What `status --json` says of the released runs."""
    return {
        task: json.loads(run_command("status", copy_run(task), "--json")[1]) for task in RUN_OF_TASK
    }


def config_fields(section, prefix=""):
    """The key, the msgspec field and the value of each setting in a config."""
    for field in schema.type_info(type(section)).fields:
        value = getattr(section, field.name)
        if isinstance(value, msgspec.Struct):
            yield from config_fields(value, f"{prefix}{field.name}.")
        else:
            key = prefix + field.name
            yield "data.sets.NAME" if key == "data.sets" else key, field, value


def describe_key(field):
    found = describe_field(field)
    for kind in getattr(field.type, "types", [field.type]):
        if isinstance(kind, schema.Metadata):
            found["forkable"] = may_differ_in_fork(kind.extra)
            bounds = {name: getattr(kind.type, name, None) for name in ("ge", "gt", "le", "lt")}
            found |= {name: bound for name, bound in bounds.items() if bound is not None}
    return found


async def foreign_keys(run, values):
    """The keys that the run refuses as being another task's."""
    try:
        await run.set(values)
    except client.InputError as error:
        return re.findall(r"[\w.]+", str(error).partition("no use for")[2])
    return []


async def keys_of_task(run, examples):
    """Each key is set to the value that it has, or else to an example from another task."""
    own = {key: value for key, _, value in config_fields(await run.config())}
    values = {key: [] if value == {} else value for key, value in (examples | own).items()}
    unset = [key for key, value in values.items() if value is None]
    refused = await foreign_keys(run, {key: values[key] for key in values if key not in unset})
    assert refused, "the refusal of other tasks' keys has been reworded"
    for key in unset:
        refused += await foreign_keys(run, {key: 1})
    return [key for key in values if key not in refused]


def config():
    listing = re.findall(r"^(\S+) \((\w+); default: (.*)\)$", run_command("keys")[1], re.MULTILINE)
    found = {
        key: {"changes": when, "sized": default.startswith("sized"), "tasks": []}
        for key, when, default in listing
    }
    runs = {task: asyncio.run(client.open_run(copy_run(task))) for task in RUN_OF_TASK}
    values = {}
    for run in runs.values():
        for key, field, value in config_fields(asyncio.run(run.config())):
            found.setdefault(key, {"tasks": []}).update(describe_key(field))
            values.setdefault(key, value)
    for task, run in runs.items():
        for key in asyncio.run(keys_of_task(run, values)):
            found[key]["tasks"].append(task)
    return found


def events():
    """Each event's class, as the journal has it."""
    module = importlib.import_module("gputui.engine.events")
    return {kind.__name__: describe_struct(kind) for kind in typing.get_args(module.Event)}


def structs():
    """Every struct. The names are only for messages."""
    return {
        f"{kind.__module__}.{kind.__name__}": describe_struct(kind)
        for kind in all_classes()
        if issubclass(kind, msgspec.Struct)
    }


def python():
    found = {}
    for module in map(importlib.import_module, PUBLIC_MODULES):
        names = [name for name in vars(module) if name == "__version__" or name[0] != "_"]
        if hasattr(module, "__all__"):
            found[module.__name__] = {"__all__": module.__all__}
        for name in getattr(module, "__all__", names):
            found |= describe_python(f"{module.__name__}.{name}", getattr(module, name))
    return found


def dashboard_keys():
    def bindings(value):
        if isinstance(value, Binding):
            return [value]
        if isinstance(value, tuple | list):
            return [binding for item in value for binding in bindings(item)]
        return []

    found = {}
    for binding in bindings(all_globals()):
        found.setdefault(binding.id or "(fixed)", set()).update(binding.key.split(","))
    return {name: sorted(keys) for name, keys in sorted(found.items())}


def shipped_files():
    return {
        package: sorted(file.name for file in resources.files(package).iterdir())
        for package in ("gputui.themes", "gputui.sample_data")
    }


def strings():
    """Every string in the source. Some names, such as environment variables, are nowhere else."""
    trees = (ast.parse(path.read_bytes()) for path in source_files().values())
    values = (n.value for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Constant))
    texts = (value.decode("latin-1") if isinstance(value, bytes) else value for value in values)
    return sorted({text for text in texts if isinstance(text, str)})


def hooks():
    """A hook's argument is whichever class has `log`, `stop` and `batch`."""
    (argument,) = (k for k in all_classes() if {"log", "stop", "batch"} <= set(dir(k)))
    return describe_python("run", argument, depth=0)


def records():
    """The fields of every named tuple and dataclass. A hook's `run.batch` is one of them."""
    return {
        f"{kind.__module__}.{kind.__name__}": list(type_hints(kind))
        for kind in all_classes()
        if issubclass(kind, tuple) or dataclasses.is_dataclass(kind)
    }


def setup_with(task, **sections):
    setup = json.loads((FIXTURES / RUN_OF_TASK[task] / "run.json").read_text())["setup"]
    setup["config"]["model"] |= {"width": 8, "embedding": 4, "heads": 2, "layers": 2}
    for name, values in sections.items():
        setup["config"][name] |= values
    return setup


def arrays():
    """The names and shapes that each built-in model gives a checkpoint."""
    variants = {
        "lm mlstm": {},
        "lm lstm": {},
        "lm gru": {},
        "lm transformer": {},
        "translation lstm": {"tie": "none"},
        "translation gru": {"tie": "output", "attention": "dot", "conditional": False},
        "translation transformer": {"tie": "none"},
        "frames mlp": {},
        "frames lstm": {},
        "frames gru": {},
    }
    optimizers = {"lm gru": "muon", "frames mlp": "adamw", "frames gru": "sgd"}
    found = {}
    for variant, settings in variants.items():
        task, model = variant.split()
        optimizer = optimizers.get(variant)
        setup = setup_with(
            task, model={"name": model, **settings}, optimizer={"name": optimizer or "sgd"}
        )
        if task == "frames" and model != "mlp":
            setup["config"]["frames"]["buffer"] = setup["data"]["form"]["buffer"] = "sequences"
        weights, slots, carried = build_model(setup)
        named = weights | {f"carried/{number}": part[0] for number, part in enumerate(carried)}
        if optimizer:
            named |= {f"optimizer/{name}": slot for name, slot in slots.items()}
        found[variant] = {name: str(list(array.shape)) for name, array in named.items()}
    return found


OWN_MODEL = """
import json, pathlib, keras

def build(**offered):
    offered["config"] = {"model.width": offered["config"].model.width}
    pathlib.Path(__file__).with_suffix(".json").write_text(json.dumps(offered))
    if "inputs" in offered:
        inputs = [keras.Input(offered["shape"], dtype="int32") for _ in range(INPUTS)]
        outputs = keras.layers.Embedding(256, offered["outputs"])(inputs[-1])
    else:
        inputs = [keras.Input(offered["shape"])]
        outputs = keras.layers.Dense(offered["outputs"])(inputs[0])
    loss = keras.losses.sparse_categorical_crossentropy
    model = keras.Model(inputs if INPUTS > 1 else inputs[0], outputs)
    return {"model": model, "loss": loss, "metrics": {"own": loss}}
"""


def own_models():
    """What a user's build function is given, and what its weights are then called."""
    found = {}
    for task, inputs in {"lm": 1, "translation": 2, "frames": 1}.items():
        file = Path(f"own_{task}.py").resolve()
        setup = setup_with(task, model={"name": f"{file}:build"})
        setup["code"] = {str(file): OWN_MODEL.replace("INPUTS", str(inputs))}
        weights, _, _ = build_model(setup)
        offered = json.loads(file.with_suffix(".json").read_text())
        found[task] = {"build": offered | {"shape": str(offered["shape"])}, "weights": [*weights]}
    return found


def worker():
    """Start the programs that a live worker becomes, with the arguments that the release gives."""

    def start(module, *arguments, descriptors=()):
        command = [sys.executable, "-P", "-m", f"gputui.engine.{module}", *map(str, arguments)]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, pass_fds=descriptors, timeout=60)
        return done.returncode

    folder = copy_run("kmeans")
    (folder / "inbox").mkdir()
    (folder / "inbox" / "1.json").write_text('{"type": "flow", "verb": "stop", "id": "1"}')
    Path("ticket").write_text('{"count": 1, "among": [{"kind": "cpu", "index": 0}]}')
    with open(folder / "lock") as lock, open("ticket") as ticket:
        claim = {"descriptors": {"ticket-000000001": ticket.fileno()}}
        arguments = json.dumps({"lock": lock.fileno(), "claim": claim, "visible": None})
        queued = start("worker", folder, arguments, descriptors=[lock.fileno(), ticket.fileno()])
    last_events = map(json.loads, (folder / "events.jsonl").read_text().splitlines()[-2:])
    ending = start("worker.ending", folder, "touch ended", 60.0)
    return {
        "gputui.engine.worker FOLDER JSON": {
            "exit_code": queued,
            "events": " ".join(event["event"] for event in last_events),
        },
        "gputui.engine.worker.ending FOLDER COMMAND TIMEOUT": {
            "exit_code": ending,
            "ran": (folder / "ended").exists(),
        },
        "programs": [
            name.removesuffix(".__main__")
            for name, path in source_files().items()
            if '__name__ == "__main__"' in path.read_text()
        ],
    }


def metrics_csv():
    found = {}
    for task in RUN_OF_TASK:
        run_command("export", copy_run(task), "--metrics", f"{task}.csv")
        found[task] = Path(f"{task}.csv").read_text().splitlines()[0].split(",")
    return found


def exported_models():
    """Slow, since each export loads TensorFlow in a process of its own."""
    found = {}
    for task in ("lm", "translation", "frames"):
        run_command("export", copy_run(task), "--model", task)
        about = json.loads(Path(task, "about.json").read_text())
        about["versions"] = list(about["versions"])
        found[task] = {"files": sorted(os.listdir(task)), "about.json": about}
    return found


def main():
    target, *parts = sys.argv[1:]
    target = Path(target).resolve()
    found = {}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["GPUTUI_HOME"] = f"{scratch}/home"
        for part in parts:
            try:
                found[part] = globals()[part]()
            except Exception:  # one part's failure should not hide the others' results
                found[part] = {"collecting failed": traceback.format_exc()}
    target.write_text(json.dumps(found))


if __name__ == "__main__":
    main()
