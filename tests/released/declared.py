"""The part of the surface that evaltrace can list: Python names, commands, the plugin, contract keys and rules."""

import contextlib
import dataclasses
import importlib
import inspect
import io
import json
import os
import re
import typing
from collections import defaultdict
from pathlib import Path
from unittest import mock

import click
import pytest
from released import rig
from released.rig import CONTRACT
from ruamel.yaml import YAML

import evaltrace
from evaltrace.grading import Coverage

NEEDS = "needs "


# Python


def parameters(function, *, skip=0):
    """`name=` may be passed by keyword, and `name at 0` by position."""
    if fields := getattr(function, "model_fields", None):  # Its signature is empty until pydantic has built it.
        facts = [f"{field.alias or name}=" for name, field in fields.items()]
        return facts + [NEEDS + (field.alias or name) for name, field in fields.items() if field.is_required()]
    facts = []
    for position, one in enumerate(list(inspect.signature(function).parameters.values())[skip:]):
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            facts.append("*args" if one.kind is one.VAR_POSITIONAL else "**kwargs")
            if typing.get_origin(one.annotation) is typing.Unpack:
                facts += [f"{key}=" for key in typing.get_args(one.annotation)[0].__annotations__]
            continue
        name = f"argument {position}" if one.kind is one.POSITIONAL_ONLY else one.name
        if not name.startswith("_"):
            facts += [f"{name} at {position}"] * (one.kind is not one.KEYWORD_ONLY)
            facts += [f"{name}="] * (one.kind is not one.POSITIONAL_ONLY)
            facts += [NEEDS + name] * (one.default is one.empty)
    return facts


def members(name, kind, instance=None):
    fields = {*getattr(kind, "model_fields", ()), *getattr(kind, "__struct_fields__", ())}
    fields |= {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    own = {key for base in kind.__mro__ if base.__module__.startswith("evaltrace") for key in vars(base)}
    keys = sorted(key for key in {*fields, *own, *getattr(instance, "__dict__", ())} if not key.startswith("_"))
    found = {name: [f".{key}" for key in keys]}
    found[name] += [f"is {base.__name__}" for base in kind.__mro__[1:] if _is_public_base(base)]
    found[name] += [f"has {key}" for key in ("__call__", "__enter__", "__aenter__", "__len__") if key in own]
    for key in keys:
        if inspect.isfunction(method := inspect.getattr_static(kind, key, None)):
            found[f"{name}.{key}()"] = parameters(method, skip=1)
    return found


def _is_public_base(base):
    standard = base.__module__ in ("builtins", "logging") or base.__name__ == "Sequence"
    return base is not object and (standard or base.__name__ in evaltrace.__all__)


def public_names():
    table = (rig.CHECKOUT / "docs/compatibility.md").read_text()
    for module, names in re.findall(r"^\| `(evaltrace[.\w]*)` \| (.*?) \|", table, re.MULTILINE):
        for name in re.findall(r"`(\w+)`", names):
            with contextlib.suppress(ImportError, AttributeError):  # It is then reported as gone.
                yield f"{module}.{name}", getattr(importlib.import_module(module), name)


def python(app):
    contract = evaltrace.configure("contract.yaml", exporters=[], judge=False)
    instances = {"InputError": ("cause", "fix"), "ContractError": ("cause", "fix"), "Denied": ("tool", "reason")}
    found = {}
    for name, value in public_names():
        found[f"{name}()"] = parameters(value)
        if inspect.isclass(value):
            arguments = instances.get(value.__name__)
            found |= members(name, value, arguments and value(*arguments))
    # These have no public name, but the manual describes them.
    with evaltrace.capture() as run, evaltrace.step("route") as step:
        returned = {"capture()": run, "step()": step}
    returned["shadow()"] = evaltrace.shadow(app.answer, replaced=["undo_renewal"])
    returned["Coverage.kinds()[kind]"] = Coverage(contract).kinds()["node"]
    for name, value in returned.items():
        found |= members(f"what {name} gives", type(value), value)
    return found


# Commands, the pytest plugin and the contract


def commands(command=rig.MAIN, name="evaltrace", parent=None):
    context = click.Context(command, parent=parent, **command.context_settings)
    found, position = {name: []}, 0
    for one in command.get_params(context):
        if isinstance(one, click.Argument):
            spellings, position = [f"argument {position}"], position + 1
        else:
            spellings = sorted([*one.opts, *one.secondary_opts], key=lambda word: not word.startswith("--"))
        facts = ["flag" if getattr(one, "is_flag", False) else "value"]
        facts += ["repeats"] * (one.multiple or one.nargs == -1)
        facts += [f"may be {choice}" for choice in getattr(one.type, "choices", ())]
        facts += [
            f"from {variable}" for variable in ([one.envvar] if isinstance(one.envvar, str) else one.envvar or ())
        ]
        found |= {f"{name} {spelling}": facts for spelling in spellings}
        if one.required and context.lookup_default(one.name) is None:
            found[name].append(NEEDS + spellings[0])
    for word in command.list_commands(context) if isinstance(command, click.Group) else ():
        found |= commands(command.get_command(context, word), f"{name} {word}", context)
    return found


_LISTED = (
    ("option", "--help", r"^  (--[\w-]+)"),
    ("setting", "--help", r"^  (\w+) \(\w+\):"),
    ("marker", "--markers", r"^@pytest\.mark\.([^:]+):"),
    ("fixture", "--fixtures", r"^(\w+) .*-- "),
)


def plugin():
    """What pytest lists with the plugin, less what it lists without."""

    def listed(*options):
        for kind, flag, pattern in _LISTED:
            with contextlib.redirect_stdout(io.StringIO()) as said:
                pytest.main([flag, "--assert=plain", "--color=no", *options])
            yield from (f"{kind} {name}" for name in re.findall(pattern, said.getvalue(), re.MULTILINE))

    with mock.patch.dict(os.environ, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTEST_ADDOPTS=""):
        return {name: [] for name in sorted({*listed("-p", "evaltrace")} - {*listed()})}


def contract_keys():
    schema, found = json.loads(rig.command("check", "--schema")), defaultdict(set)

    def walk(form, path, within=()):
        if not isinstance(form, dict):
            return
        if (ref := form.get("$ref")) and ref not in within:
            walk(schema["$defs"][ref.rpartition("/")[2]], path, (*within, ref))
        # A list of one may be written as its item, so a list adds nothing to the path.
        for inner in (*form.get("anyOf", ()), form.get("items")):
            walk(inner, path, within)
        walk(form.get("additionalProperties"), f"{path}.*", within)
        for key, inner in form.get("properties", {}).items():
            found[path].add(key)
            walk(inner, f"{path}.{key}", within)
        for key in form.get("required", ()):
            found[path].add(NEEDS + key)
        for word in form.get("enum", [form.get("const")]):
            if isinstance(word, str):
                found[path].add(f"may be {word}")

    walk(schema, "contract")
    return {path: sorted(facts) for path, facts in found.items()}


def rules():
    rig.command("generate", *CONTRACT, "--out", "generated")
    found = {}
    for group in YAML(typ="safe").load(Path("generated/rules.yaml"))["groups"]:
        for rule in group["rules"]:
            facts = [f"label {name}" for name in rule["labels"]]
            facts += [f"annotation {name}" for name in rule.get("annotations", ())]
            found[rule.get("alert") or rule["record"]] = facts
    return found
