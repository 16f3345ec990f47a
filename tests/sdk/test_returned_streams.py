"""An agent that hands back its work undone, in a tuple or as an object, is one run."""

import asyncio
import collections
import contextlib
import gc
import io
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import pytest
from model_mock import ANSWER, scripted

import evaltrace

Reply = collections.namedtuple("Reply", "status body")


@evaltrace.tool
def look(topic):
    if topic == "!":
        raise KeyError(topic)
    return topic


def chunks():
    yield from map(look, "ab")


async def async_chunks():
    for chunk in chunks():
        yield chunk


class Letters:
    def __init__(self, text="ab"):
        self.left, self.closed = list(text), False

    def __len__(self):
        return len(self.left)

    def __iter__(self):
        return self

    def __next__(self):
        if not self.left:
            raise StopIteration
        return look(self.left.pop(0))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.closed = look("closed")


class AsyncLetters:
    def __init__(self):
        self.left = list("ab")

    def __aiter__(self):
        return self

    async def __anext__(self):
        await asyncio.sleep(0)
        if not self.left:
            raise StopAsyncIteration
        return look(self.left.pop(0))


def agent_returning(make):
    return evaltrace.agent(lambda: look("first") and make(), name="talk")()


def read(stream):
    async def gather():
        return [(item, evaltrace.run_id()) async for item in stream]

    return asyncio.run(gather()) if hasattr(stream, "__aiter__") else [(item, evaltrace.run_id()) for item in stream]


def ending(app):
    (one,) = app.runs()
    return len(one.run.steps), one.run.output, one.run.stop_reason, one.run.completeness


@pytest.mark.parametrize("make", [chunks, async_chunks, Letters, AsyncLetters, lambda: map(look, "ab")])
@pytest.mark.parametrize(
    ("pack", "output"),
    [
        (lambda body: body, "ab"),
        (lambda body: (200, body), '[200,"ab"]'),
        (lambda body: Reply(200, body), '{"status":200,"body":"ab"}'),
    ],
)
def test_it_is_one_run_that_its_consumer_is_not_part_of(app, make, pack, output):
    app.configure()
    result = agent_returning(lambda: pack(make()))
    assert isinstance(result, type(pack(make())))
    assert read(result[1] if isinstance(result, tuple) else result) == [("a", ""), ("b", "")]
    assert ending(app) == (3, output, None, "verified")


def test_a_secret_beside_the_stream_is_in_the_output(app):
    def talk(notes):
        yield "Sent."
        notes.append("ada@example.com")

    app.configure({"feature": "shop", "rubric": {"private": {"no_sensitive": True}}})
    assert list(agent_returning(lambda: (talk(notes := []), notes))[0]) == ["Sent."]
    assert [one.verdict for one in app.runs()] == ["fail"]


@pytest.mark.parametrize("chunk", [lambda text: {"delta": text}, lambda text: f'data: {{"delta": "{text}"}}\n\n'])
@pytest.mark.parametrize("pack", [lambda body: (200, body), lambda body: Reply(200, body)])
def test_a_secret_that_a_stream_in_a_tuple_splits_does_not_leave(app, pack, chunk):
    app.configure({"feature": "shop", "redaction": {"content": "redacted"}})
    list(agent_returning(lambda: pack(map(chunk, ["Write to lovel", "ace@exam", "ple.com now"])))[1])
    assert (b"Write to" in app.sent(), b"lovel" in app.sent(), b"ace@exam" in app.sent()) == (True, False, False)


def test_two_streams_end_with_the_later(app):
    app.configure()
    first, second = agent_returning(lambda: (chunks(), Letters("c")))
    assert (list(first), app.runs(), list(second)) == (["a", "b"], [], ["c"])
    assert ending(app) == (4, '["ab","c"]', None, "verified")


def test_the_object_works_as_it_did(app):
    app.configure()
    own = Letters()
    letters = agent_returning(lambda: own)
    letters.note = "kept"
    assert (own.note, len(letters), letters.left, repr(letters)) == ("kept", 2, ["a", "b"], repr(own))
    assert (isinstance(letters, Iterator), isinstance(letters, AsyncIterator), letters == own) == (True, False, True)
    with letters as entered:
        assert (entered is letters, list(entered)) == (True, ["a", "b"])
    assert (letters.closed, list(letters), ending(app)) == ("closed", [], (4, "ab", None, "verified"))


@pytest.mark.parametrize(("how", "steps"), [("closed", 3), ("dropped", 2)])
def test_one_that_is_given_up_is_abandoned(app, how, steps):
    app.configure()
    next(letters := agent_returning(Letters))
    letters = letters.close() if how == "closed" else None
    gc.collect()
    assert ending(app) == (steps, None, "abandoned", "verified")


def test_its_failure_is_the_runs(app):
    app.configure()
    with pytest.raises(KeyError):
        list(agent_returning(lambda: Letters("a!")))
    assert [one.run.status for one in app.runs()] == ["error"]


def test_a_context_manager_that_gives_a_stream(app):
    @contextlib.asynccontextmanager
    async def opened():
        yield async_chunks()
        look("after")

    async def main():
        async with agent_returning(opened) as stream:
            return [item async for item in stream]

    app.configure()
    assert (asyncio.run(main()), ending(app)) == (["a", "b"], (4, "ab", None, "verified"))


@pytest.mark.parametrize("result", [io.StringIO("a"), Path("a"), iter([1]), (1, [2])])
def test_a_finished_result_is_left_alone(app, result):
    app.configure()
    assert (agent_returning(lambda: result) is result, len(app.runs())) == (True, 1)


@pytest.mark.parametrize("how", ["openai", "text", "final"])
def test_a_model_sdks_stream(app, how):
    import anthropic
    import openai

    app.configure()
    request = {"model": "any", "max_tokens": 9, "messages": []}
    with scripted([ANSWER]) as url:
        if how == "openai":
            create = openai.OpenAI(base_url=url, api_key="none").chat.completions.create
            with agent_returning(lambda: create(stream=True, **request)) as stream:
                assert (isinstance(stream, openai.Stream), stream.response.status_code) == (True, 200)
                text = "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices)
        else:
            client = anthropic.Anthropic(base_url=url, api_key="none")
            with agent_returning(lambda: client.messages.stream(**request)) as stream:
                text = "".join(stream.text_stream) if how == "text" else stream.get_final_text()
    steps, output, stop_reason, _ = ending(app)
    assert (text, steps, stop_reason, ANSWER[-6:] in output) == (ANSWER, 1, None, True)
