from evaltrace.redaction import Filter, Memory, Policy

FILTER = Filter(Policy(fields=["address", "last_name", "date_of_birth"]))


def test_what_was_learnt_can_be_restored():
    first, second = Memory(), Memory()
    for value in ({"address": "14 Larkspur Row"}, {"password": "Zq8vT2mKx91Lw"}, {"address": "14 LARKSPUR ROW"}):
        FILTER.value(value, first)
    assert first.values() == [(b"14 larkspur row", "field"), (b"zq8vt2mkx91lw", "secret_field")]
    for value, detector in first.values():
        second.add(value, detector)
    assert second.values() == first.values()
    assert FILTER.value("q=14+Larkspur+Row Zq8vT2mKx91Lw", second) == "q=[REDACTED:field] [REDACTED:secret_field]"
