"""Each list that a new file joins agrees with the parts that read it."""

import pytest
from sdk_support import LITERAL

import evaltrace
from evaltrace import _dialects, _names
from evaltrace._dialects._stacks import DIALECTS
from evaltrace._dialects._tables import merged
from evaltrace._records import STATUS_ERROR, Span
from evaltrace.contract._rules import Rule
from evaltrace.grading._rules import RULE_KINDS
from evaltrace.redaction import Filter, Policy


def span(attributes, **fields):
    return Span("a" * 32, "b" * 16, "", "x", 1, 2, attributes, **fields)


def test_every_rule_in_a_contract_has_its_kind():
    assert RULE_KINDS.keys() == Rule._fields().keys()


@pytest.mark.parametrize("key", merged("arguments", "result", "input", "output", "documents"))
@pytest.mark.parametrize("value", ["purple teapot", 42])
def test_what_the_readers_take_for_content_the_filter_drops(key, value):
    (clean,) = Filter(Policy(content="none")).records([span({key: value})])
    assert key not in clean.attributes or (value == 42 and key not in _dialects.PAYLOAD_KEYS)


@pytest.mark.parametrize(("key", "kind"), [(one.kind_key, kind) for one in DIALECTS for kind in one.kinds])
def test_a_span_keeps_its_role_when_a_designated_value_is_spelt_like_its_kind(key, kind):
    raw = span({key: kind, "address": kind})
    (clean,) = Filter(Policy(fields=["address"], literals=[LITERAL])).records([raw])
    assert clean.attributes.get("address") != kind
    assert _dialects.role(clean) == _dialects.role(raw)


@pytest.mark.parametrize("name", merged("pauses"))
def test_a_pause_is_one_to_the_decorators_and_the_readers(app, name):
    @evaltrace.tool
    def refund():
        raise type(name, (Exception,), {})

    app.configure()
    with pytest.raises(Exception, match=r"^$"), evaltrace.capture():
        refund()
    assert app.path() == [("refund", "pending")]
    assert _dialects.span_status(span({_names.ERROR_TYPE: name}, status=STATUS_ERROR)) == "pending"
