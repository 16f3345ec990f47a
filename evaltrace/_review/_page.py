"""The review page's server. It listens on loopback, and answers only at an address that holds a secret."""

import asyncio
import contextlib
import hmac
import math
import secrets
import signal
import socket
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, unquote

from aiohttp import web
from aiohttp.typedefs import Handler

from evaltrace._errors import InputError
from evaltrace._evidence import in_order, names_a_person
from evaltrace._review._queue import publish, unanswered
from evaltrace._review._store import Item, Store
from evaltrace.contract import Contract
from evaltrace.redaction import Filter
from evaltrace.report import render

HOST = "127.0.0.1"
MAX_BODY_BYTES = 256 << 10
MAX_NAME, MAX_NOTE = 100, 4000
PAGE_SIZE = 50

_COOKIE = "evaltrace_reviewer"
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Pages:
    def __init__(self, store: Store, contract: Contract, clean: Filter, reviewer: str | None, port: int) -> None:
        self.store, self.contract, self.clean, self.default_reviewer = store, contract, clean, reviewer
        # Any page in the reviewer's browser, and any user of the machine, can reach loopback. None knows this.
        self.secret = secrets.token_hex(16).translate(str.maketrans("0123456789", "ghijklmnop"))
        # The address outlasts a restart, so that an open tab can still save.
        if (last := store.address()) and last[0] == port:
            self.secret = last[1]
        self.home = f"/{self.secret}/"

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        # Another host's name means a page that has pointed its DNS record at us.
        if request.host.lower().rsplit(":", 1)[0] not in (HOST, "localhost"):
            raise web.HTTPForbidden(text="This page is served to this computer only.")
        if not hmac.compare_digest(
            request.raw_path[1 : len(self.secret) + 1].encode(errors="replace"), self.secret.encode()
        ):
            raise web.HTTPForbidden(text=await self.wrong_address(request))
        ours = f"http://{request.host}"
        foreign = request.headers.get("Origin", ours) != ours
        if request.method == "POST" and (
            foreign or request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin"
        ):
            raise web.HTTPForbidden(text="Answers are taken from the review page only.")
        return await handler(request)

    async def wrong_address(self, request: web.Request) -> str:
        text = "Open the whole address that `evaltrace review` printed when it last started."
        if request.method == "POST" and request.headers.get("Origin") == f"http://{request.host}":
            note = self.clean.text((await _form(request)).get("note", ""))
            return f"Your answer was not saved. {text}" + (f"\n\nYour note, to copy:\n\n{note}" if note else "")
        return text

    def page(self, template: str, *, status: int = 200, **values: Any) -> web.Response:
        values = {"error": "", "home": self.home, "feature": self.clean.text(self.contract.feature)} | values
        html = render(template, **values).encode(errors="replace")
        return web.Response(body=html, status=status, content_type="text/html", charset="utf-8")

    def reviewer(self, request: web.Request) -> str | None:
        name = unquote(request.cookies.get(_COOKIE, ""))
        return name if self.acceptable(name) else self.default_reviewer

    def acceptable(self, name: str) -> bool:
        return len(name) <= MAX_NAME and name.isprintable() and names_a_person(name, self.contract)

    def go_on(self, reviewer: str, *, after: int | None = None) -> web.HTTPSeeOther:
        following = _next(self.store.queue(reviewer), after)
        saved = f"?saved={after}" if after else ""
        return web.HTTPSeeOther(f"{self.home}runs/{following}{saved}" if following else self.home + saved)

    async def overview(self, request: web.Request, *, error: str = "") -> web.Response:
        reviewer = self.reviewer(request)
        queue = self.store.queue(reviewer or "")
        pages = max(1, math.ceil(len(queue) / PAGE_SIZE))
        page = min(_whole(request.query.get("page")) or 1, pages)
        shown = list(queue)[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
        given = {(one.run, one.question, one.version): one for one in self.store.labels(reviewer=reviewer or "")}
        policy = self.contract.human_review_policy
        words = (*policy.description, *policy.when, *policy.reviewers)
        return self.page(
            "review_queue.html", status=422 if error else 200, error=error, reviewer=reviewer, queue=queue,
            rows=[(number, self.store.item(number)) for number in shown], page=page, pages=pages,
            policy=[self.clean.text(line) for line in words], max_name=MAX_NAME, given=given,
        )  # fmt: skip

    async def sign_in(self, request: web.Request) -> web.Response:
        name = " ".join((await _form(request)).get("reviewer", "").split())
        if not self.acceptable(name):
            return await self.overview(request, error="Please give your own name. It is saved with your answers.")
        onward = self.go_on(name)
        onward.set_cookie(_COOKIE, quote(name), path=self.home, httponly=True, samesite="Strict")
        raise onward

    def find(self, request: web.Request) -> tuple[int, Item]:
        number = int(request.match_info["number"])
        if (item := self.store.item(number)) is None:
            raise web.HTTPNotFound(text="There is no such run in the queue.")
        return number, item

    async def show(self, request: web.Request) -> web.Response:
        number, item = self.find(request)
        if not (reviewer := self.reviewer(request)):
            raise web.HTTPSeeOther(self.home)
        versions = {question.id: question.version for question in item.questions}
        labels = self.store.labels(reviewer=reviewer, run=item.view.run)
        form = {f"answer:{one.question}": one.answer for one in labels if versions.get(one.question) == one.version}
        form["note"] = labels[-1].note if labels else ""
        changed = {one.question: one.changed_from for one in labels if versions.get(one.question) == one.version}
        return self.run_page(number, item, reviewer, form, saved=_whole(request.query.get("saved")), changed=changed)

    def run_page(self, number: int, item: Item, reviewer: str, form: Mapping[str, str], **values: Any) -> web.Response:
        queue, values = self.store.queue(reviewer), {"saved": None, "missing": [], "changed": {}} | values
        return self.page(
            "review_run.html", number=number, item=item, reviewer=reviewer, form=form, queue=queue,
            following=_next(queue, number), max_note=MAX_NOTE, has_content=self.contract.redaction.content != "none",
            in_order=in_order, **values,
        )  # fmt: skip

    async def save(self, request: web.Request) -> web.Response:
        number, item = self.find(request)
        form = await _form(request)
        # The form carries the name too: an answer belongs to whoever the page showed, not to a later sign-in.
        if not self.acceptable(reviewer := form.get("reviewer", "")):
            raise web.HTTPBadRequest(text="An answer needs the reviewer's name.")
        answers = {key.removeprefix("answer:"): value for key, value in form.items() if key.startswith("answer:")}
        note = form.get("note", "").replace("\r\n", "\n").replace("\0", "").strip()
        if (missing := unanswered(item, answers)) or len(note) > MAX_NOTE:
            error = (
                "Please answer every question." if missing else f"Please keep the note under {MAX_NOTE:,} characters."
            )
            return self.run_page(number, item, reviewer, form, status=422, error=error, missing=missing)
        try:
            self.store.answer(item, reviewer, answers, self.clean.text(note))
            publish(self.store, self.contract)
        except InputError as problem:
            error = f"Saving did not finish; please try again. {self.clean.text(str(problem))}"
            return self.run_page(number, item, reviewer, form, status=500, error=error)
        raise self.go_on(reviewer, after=number)


def _next(queue: dict[int, bool], after: int | None) -> int | None:
    """The first unanswered run after this one, going round to any that were skipped."""
    numbers = list(queue)
    at = numbers.index(after) + 1 if after in queue else 0
    return next((n for n in numbers[at:] + numbers[:at] if not queue[n] and n != after), None)


def _whole(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) < 10 else None


async def _form(request: web.Request) -> dict[str, str]:
    if request.content_type != "application/x-www-form-urlencoded":
        raise web.HTTPUnsupportedMediaType(text="Only the page's own form is accepted.")
    try:
        return {key: str(value) for key, value in (await request.post()).items()}
    except (ValueError, LookupError):
        raise web.HTTPBadRequest(text="The form could not be read.") from None


async def _add_headers(_request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _listen(port: int, store: Store) -> socket.socket:
    last = store.address()
    for candidate in [last[0], 0] if last and not port else [port]:
        with contextlib.suppress(OSError):
            return socket.create_server((HOST, candidate))
    raise InputError(f"cannot listen on port {port}.", "Pass another --port, or leave it out.")


async def _serve(pages: _Pages, listener: socket.socket, on_ready: Callable[[str], object]) -> None:
    app = web.Application(middlewares=[pages.guard], client_max_size=MAX_BODY_BYTES)
    app.on_response_prepare.append(_add_headers)
    run = pages.home + r"runs/{number:[0-9]{1,9}}"
    app.add_routes([web.get(pages.home, pages.overview), web.post(pages.home, pages.sign_in)])
    app.add_routes([web.get(run, pages.show), web.post(run, pages.save)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=2)
    await runner.setup()
    try:
        await web.SockSite(runner, listener).start()
        stopped = asyncio.Event()
        with contextlib.suppress(NotImplementedError):  # Windows has no such handlers.
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
        on_ready(f"http://{HOST}:{runner.addresses[0][1]}{pages.home}")
        await stopped.wait()
    finally:
        await runner.cleanup()


def serve(
    store: Store,
    contract: Contract,
    clean: Filter,
    *,
    port: int,
    reviewer: str | None,
    on_ready: Callable[[str], object],
) -> None:
    """Returns on Ctrl-C or SIGTERM."""
    with _listen(port, store) as listener, contextlib.suppress(KeyboardInterrupt):
        port = listener.getsockname()[1]
        pages = _Pages(store, contract, clean, reviewer, port)
        if reviewer is not None and not pages.acceptable(reviewer):
            raise InputError("--reviewer does not name a person.", "Give the name of whoever will review.")
        store.keep_address(port, pages.secret)
        asyncio.run(_serve(pages, listener, on_ready))
