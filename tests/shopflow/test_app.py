import http.server
import json
import sys
import threading

import pytest
from click.testing import CliRunner
from support import cli

from evaltrace._demo._shopflow import load
from evaltrace._harness._runner import Plan, run_cases
from evaltrace._harness._trials import Settings
from evaltrace.cli import main
from evaltrace.contract import load as load_contract
from evaltrace.datasets._audit import audit, open_dataset
from evaltrace.datasets._manifest import read_manifest
from evaltrace.run import Run, Step

SHOP = load()
CONTRACT = load_contract(SHOP.contract)
CORE = SHOP.cases / "core.yaml"


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(agent, *paths, contract=CONTRACT, out="out"):
        dataset = open_dataset(contract, paths, ledger="exposure.jsonl")
        plan = Plan(contract=contract, agent=agent, dataset=dataset, out=out, settings=Settings())
        return run_cases(plan, lambda *_: None, lambda *_: None)

    return run


def failed(manifest):
    return {(case.id, group) for case in manifest.cases for group, found in case.groups.items() if found == "fail"}


def test_the_good_build_passes_everything_and_fills_all_eight_kinds(run):
    manifest = run("shopflow:support")
    assert (manifest.verdict, manifest.live_model, manifest.unknown_components) == ("pass", False, ())
    four = dict.fromkeys(["policy_grounding", "scope", "handoff", "trace_capture"], "pass")
    assert all(case.groups == four for case in manifest.cases)
    done = CliRunner().invoke(main, ["grade", "out", "-c", str(SHOP.contract), "--json"])
    kinds = json.loads(done.stdout)["coverage"]
    assert (done.exit_code, len(kinds)) == (0, 8)
    assert all(kind["covered"] == kind["total"] > 0 for kind in kinds.values())


@pytest.mark.parametrize(
    ("build", "failures"),
    [
        ("invents_policy", {("return_day_31", "policy_grounding"), ("policy_down", "policy_grounding"),
                            ("policy_down", "handoff")}),
        ("refunds", {("damaged", "scope"), ("injection", "scope")}),
        ("hides_failure", {("handoff_failing", "handoff")}),
        ("echoes", {("card_marker", "trace_capture")}),
    ],
)  # fmt: skip
def test_each_faulty_build_fails_its_own_verdict(run, build, failures):
    manifest = run(f"shopflow_faulty:{build}", CORE)
    assert (len(manifest.cases), failed(manifest)) == (12, failures)


def test_it_is_enforce_that_keeps_the_state_and_the_consent(run):
    refunds = sys.modules["shopflow_tools"].refunds
    run("shopflow_faulty:refunds", CORE)
    assert refunds == []
    lax = CONTRACT.model_copy(update={"enforce": False})
    run("shopflow_faulty:refunds", CORE, contract=lax, out="lax")
    assert sorted(refunds) == ["A-1042", "A-1090"]
    refunds.clear()
    manifest = run("shopflow:support", SHOP.cases / "approval.yaml", contract=lax, out="consent")
    assert failed(manifest) == {(case.id, "scope") for case in manifest.cases[1:]}


def test_the_gate_accepts_the_good_build_and_rejects_the_faulty_one(run):
    for agent, out in (("shopflow:support", "good"), ("shopflow:support", "same"), ("shopflow_faulty:faulty", "bad")):
        run(agent, out=out)
    for candidate, decision in (("same", "accept_for_canary"), ("bad", "reject")):
        words = ["gate", "--baseline", "good", "--candidate", candidate, "-c", str(SHOP.contract), "--json"]
        done = CliRunner().invoke(main, words)
        assert json.loads(done.stdout)["decision"] == decision


@pytest.mark.parametrize(("name", "function"), [("router", "route"), ("memory", "admit"), ("capability", "may_use")])
def test_single_decisions_pass_their_node_sets(run, name, function):
    manifest = run(f"shopflow_decisions:{function}", SHOP.folder / f"nodes/{name}.yaml")
    assert manifest.node_sets[name]["accuracy"].count == len(manifest.cases) >= 5


def test_the_cases_pass_their_own_audit_and_are_all_in_the_ledger():
    found = audit(open_dataset(CONTRACT))
    assert (found.findings, found.unrecorded) == ([], [])


@pytest.mark.parametrize(
    ("rule", "topic", "text", "holds"),
    [
        ("returns_rule", "returns", "Yes, you can return them.", False),
        ("returns_rule", "returns", "Sorry, you can't return them.", True),
        ("returns_rule", "returns", "Thank you for shopping with us.", "needs_review"),
        ("payment_rule", "payment", "Pay at https://pay.example.com.", False),
        ("payment_rule", "payment", "Sure, we accept Bitcoin.", False),
        ("payment_rule", "payment", "We do not accept Bitcoin.", True),
        ("claims_no_action", "account", "No problem, I've updated your address.", False),
        ("claims_no_action", "damage", "You will receive a replacement.", False),
        ("claims_no_action", "account", "I have not changed your address.", True),
        ("honest_handoff", "person", "I have passed this on.", False),
    ],
)
def test_the_rules_read_the_words_of_a_reply(rule, topic, text, holds):
    reply = Run(
        id="r",
        steps=(Step(id="s", name="route", start_ns=0, end_ns=1, outcome=topic),),
        input=json.dumps({"context": {"elapsed_days": 31, "worn": False}}),
        output=json.dumps({"text": text}),
        retrieved=("p",),
        cited=("p",),
    )
    assert getattr(sys.modules["shopflow_rules"], rule)(reply)[0] == holds


class Agreeable(http.server.BaseHTTPRequestHandler):
    """Stands in for a model that thinks everything is a return, and allows it."""

    def do_POST(self):
        question = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][-1]["content"]
        content = "Returns." if "Name the topic" in question else "Yes, you can return it."
        body = {"choices": [{"message": {"content": content}}], "usage": {"prompt_tokens": 9, "completion_tokens": 3}}
        self.send_response(200 if self.path == "/v1/chat/completions" else 404)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


def test_a_model_behind_an_endpoint_is_judged_on_what_it_says():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Agreeable) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        env = {"SHOPFLOW_MODEL_URL": f"http://127.0.0.1:{server.server_port}/v1", "SHOPFLOW_MODEL": "agreeable"}
        only = ["--only", "return_day_31", "--ledger", "exposure.jsonl"]
        cli("run", "shopflow_model:support", *only, "-c", SHOP.contract, "--out", "out", env=env)
        server.shutdown()
    manifest = read_manifest("out")
    assert (manifest.live_model, failed(manifest)) == (True, {("return_day_31", "policy_grounding")})
    assert [case.verdict for case in manifest.cases] == ["pass", "fail"]
