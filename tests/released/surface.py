"""What a program may depend on, found by running evaltrace: {section: {subject: [fact, ...]}}.

A later release may add subjects and facts. It may drop a fact only if that starts with "needs", and may not add such
a fact to a subject that was released. README.md says how to record a release.
"""

import json
import re
import sys

from released import declared, observed, rig
from released.declared import NEEDS


def broken(released, today):
    """What a program written against `released` could trip over, for one section."""
    found = [f"{subject} is gone" for subject in released if subject not in today]
    for subject in sorted(released.keys() & today.keys()):
        before, now = set(released[subject]), set(today[subject])
        found += [f"{subject} lost: {fact}" for fact in sorted(before - now) if not fact.startswith(NEEDS)]
        found += [f"{subject} now {fact}" for fact in sorted(now - before) if fact.startswith(NEEDS)]
    return found


def observe():
    with rig.desk() as app, rig.stub() as stub, observed.looked_up() as variables:
        found = {
            "python": declared.python(app),
            "commands": declared.commands(),
            "pytest": declared.plugin(),
            "contract": declared.contract_keys(),
        }
        found |= {"rules": declared.rules(), "spans": observed.span_attributes(app)}
        observed.prepare_drift(app)
        options = ("--port", "0", "--grpc-port", "0", "--no-forward", "--settle-seconds", "0.1")
        settings = {"EVALTRACE_TOKEN": observed.TOKEN, "EVALTRACE_JUDGE_URL": stub.url}
        with rig.server("serve", "-c", "drifting.yaml", *options, addresses=3, env=settings) as (url, _, grpc_url):
            found |= {"metrics": observed.metrics(app, url, stub.url), "routes": observed.serve_routes(url, grpc_url)}
            variables |= observed.use_variables(app, stub.url, grpc_url)
        found["routes"] |= observed.rollout_routes(stub.url) | observed.review_routes()
        variables |= observed.example_variables(stub.url)
    ours = sorted(name for name in variables if name.startswith(("EVALTRACE_", "OTEL_", "SHOPFLOW_")))
    return found | {"environment": {name: [] for name in ours}}


def promised(found):
    """Leaves out the members and variables that the manual does not describe, which are private."""
    manual = "\n".join(page.read_text() for page in rig.CHECKOUT.glob("docs/*.md"))
    code = "\n".join(re.findall(r"```.*?```|`[^`\n]+`", manual, re.DOTALL))
    names = found["python"]
    for subject, facts in list(names.items()):
        for member in [fact[1:] for fact in facts if fact.startswith(".")]:
            is_field = f"{member}=" in names.get(f"{subject}()", ())
            # The values that `python` rules and scores are handed are public as a whole.
            is_value = subject.startswith("evaltrace.run.")
            is_listed = subject.startswith("evaltrace.testing.") and f"`{member}`" in code
            if not (is_field or is_value or is_listed or re.search(rf"\.{member}\b(?![.=]\w|=)|`{member}\(", code)):
                facts.remove(f".{member}")
                names.pop(f"{subject}.{member}()", None)
    standard = ("OTEL_EXPORTER_OTLP_", "OTEL_PYTHON_EXPORTER_OTLP_")  # Described as a family, in export.md.
    found["environment"] = {name: [] for name in found["environment"] if name in code or name.startswith(standard)}
    return found


def as_text(found):
    """JSON with one subject on each line."""

    def section(subjects):
        return ",\n".join(
            f"  {json.dumps(subject)}: {json.dumps(facts)}" for subject, facts in sorted(subjects.items())
        )

    return "{\n" + ",\n".join(f' "{name}": {{\n{section(subjects)}\n }}' for name, subjects in found.items()) + "\n}\n"


if __name__ == "__main__":
    if sys.argv[1:] == ["--record"]:
        (rig.HERE / f"surface-{rig.release()}.json").write_text(as_text(promised(observe())))
    else:
        print(as_text(observe()))
