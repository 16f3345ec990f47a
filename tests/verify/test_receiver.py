"""What the receiver cannot read it must count, or `verify` would pass an app on bytes that it never searched."""

import socket
from urllib.parse import urlsplit

import pytest
import requests
from support import eventually

from evaltrace._verify._receiver import Receiver

HEAD = b"POST /v1/traces HTTP/1.1\r\nHost: localhost\r\n"
CHUNKED = HEAD + b"Transfer-Encoding: chunked\r\n\r\n"


def connect(receiver):
    return socket.create_connection(("127.0.0.1", urlsplit(receiver.url).port), timeout=20)


def test_a_chunked_body_is_kept_whole():
    with Receiver() as receiver:
        assert requests.post(f"{receiver.url}/v1/traces", data=iter([b"one ", b"two"]), timeout=20).ok
    assert (receiver.raw(), receiver.unread) == (b"one two", 0)


def test_a_sender_need_not_wait_for_the_answer():
    with Receiver() as receiver:
        with connect(receiver) as sender:
            sender.sendall(HEAD + b"Content-Length: 3\r\n\r\none")
        eventually(lambda: receiver.payloads)
    assert (receiver.raw(), receiver.unread) == (b"one", 0)


@pytest.mark.parametrize(
    "sent",
    [
        CHUNKED + b"SECRET_MARKER\r\n",
        CHUNKED + b"5\r\non",
        HEAD + b"Content-Length: 5\r\n\r\non",
        HEAD + b"Content-Length: 999999999\r\n\r\n",
        HEAD + b"Content-Encoding: br\r\nContent-Length: 3\r\n\r\none",
    ],
)
def test_a_request_that_cannot_be_read_is_counted_and_not_logged(sent, caplog):
    with Receiver() as receiver:
        with connect(receiver) as sender:
            sender.sendall(sent)
        eventually(lambda: receiver.unread)
    assert (receiver.payloads, receiver.unread, caplog.text) == ([], 1, "")


def test_a_body_that_is_still_awaited_at_the_end_is_counted():
    with Receiver() as receiver:
        sender = connect(receiver)
        sender.sendall(HEAD + b"Expect: 100-continue\r\nContent-Length: 5\r\n\r\n")
        assert sender.recv(100).startswith(b"HTTP/1.1 100")
    sender.close()
    assert (receiver.payloads, receiver.unread) == ([], 1)
