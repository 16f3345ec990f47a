"""Both stores keep one contract; the shared one also hides what it holds, and says when it has lost it."""

import contextlib
import secrets
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import eventually, free_port
from valkey_support import KEY, Valkey

from evaltrace._conversations import Change, EmbeddedStore, StoreAway, shared_store
from evaltrace._errors import InputError


@pytest.fixture(params=["embedded", "valkey"])
def store(request):
    return EmbeddedStore() if request.param == "embedded" else shared_store(request.getfixturevalue("valkey").url, 60)


def test_a_field_keeps_its_first_value_until_it_is_dropped(store):
    assert store.apply([Change("turns", "a", {"x": "1"}), Change("turns", "b")]) == [{"x": "1"}, {}]
    assert store.apply([Change("turns", "a", {"x": "2", "y": b"\xff"})]) == [{"x": "1", "y": b"\xff"}]
    assert store.apply([Change("turns", "a", {"x": "3"}, drop=("x", "y"))]) == [{"x": "3"}]
    assert store.apply([Change("calls", "a")]) == [{}]


def test_of_those_that_race_one_is_first(store):
    def claim(who):
        return store.apply([Change("approvals", "a", {"spent": who})])[0]["spent"] == who

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(claim, range(64))) == 1


def test_an_idle_entry_goes_to_one_caller_of_its_group(store):
    store.apply([Change("conversations", str(n), {"n": n}, group="shop") for n in range(40)])
    assert store.take_idle("conversations", "shop", 60) == []
    assert store.take_idle("conversations", "bank", 0) == []
    with ThreadPoolExecutor(4) as pool:
        taken = pool.map(lambda _: store.take_idle("conversations", "shop", 0), range(4))
        assert sorted(facts["n"] for some in taken for facts in some) == list(range(40))


def test_an_entry_expires(store):
    store.apply([Change("firsts", "a", {"x": 1}, keep_seconds=0.1)])
    eventually(lambda: store.apply([Change("firsts", "a")]) == [{}])


def answers(store, change):
    with contextlib.suppress(StoreAway):
        return store.apply([change])
    return False


def test_after_a_loss_no_conversation_is_taken_for_a_new_one(valkey):
    store = shared_store(valkey.url, 60)
    store.apply([Change("turns", "old", {"1": 1})])
    valkey.kill()
    with pytest.raises(StoreAway):
        store.apply([Change("turns", "old")])
    valkey.start()
    assert eventually(lambda: answers(store, Change("turns", "old", {"2": 2}))) == [None]
    assert shared_store(valkey.url, 60).apply([Change("turns", "other", {"2": 2})]) == [None]
    later = shared_store(valkey.url, 0)
    later.apply([Change("firsts", "any")])
    assert later.apply([Change("turns", "new", {"1": 1}), Change("turns", "old")]) == [{"1": 1}, None]


@pytest.mark.parametrize("lost", [True, False])
@pytest.mark.parametrize("noticed_by", ["a look", "a write"])
def test_writes_that_the_store_confirmed_and_then_lost_are_noticed(valkey, lost, noticed_by):
    store, other = shared_store(valkey.url, 60), shared_store(valkey.url, 60)
    store.apply([Change("turns", "a", {"1": 1})])
    with valkey.client() as client:
        client.save()
        store.apply([Change("turns", "a", {"2": 2})])
        if not lost:
            client.save()
    valkey.kill()
    valkey.start()  # From its last snapshot, as a replica that was behind would take over.
    eventually(lambda: answers(store, Change("firsts", "any")))
    store.audit() if noticed_by == "a look" else store.apply([Change("turns", "a", {"2": 2})])
    assert other.apply([Change("turns", "a", {"3": 3})]) == [None if lost else {"1": 1, "2": 2, "3": 3}]


def test_after_an_eviction_no_conversation_is_taken_for_a_new_one(valkey):
    shared_store(valkey.url, 60).apply([Change("turns", "old", {"1": 1}, keep_seconds=100)])
    (store := shared_store(valkey.url, 60)).audit()
    with valkey.client() as client:
        client.config_set("maxmemory-policy", "volatile-ttl", "maxmemory", client.info()["used_memory"] + 500_000)
        while client.keys("*turns*"):
            client.set(secrets.token_hex(8), "x" * 10_000, ex=100_000)  # They outlast the turns, and not the meta key.
        assert client.keys("*meta")
    store.audit()
    assert store.apply([Change("turns", "old", {"2": 2})]) == [None]


def test_a_value_that_was_tampered_with_is_not_believed(valkey):
    store = shared_store(valkey.url, 60)
    store.apply([Change("turns", "a", {"x": 1})])
    with valkey.client() as client:
        client.hset(client.keys("*:turns:*")[0], "x", b"0" * 40)
    assert store.apply([Change("turns", "a")]) == [None]


def works(url):
    store = shared_store(url, 60)
    changes = [Change("conversations", str(n), {"n": n}, group="g") for n in range(50)]
    assert store.apply(changes) == [{"n": n} for n in range(50)]
    for _ in range(2):
        assert store.apply([Change("turns", name := secrets.token_hex(4), {"n": name})]) == [{"n": name}]
        store.audit()
    assert set(store.address.evicted_keys(store.address.connect()).values()) == {0}
    assert store.add("totals", {"a": 2})["a"] >= 2
    return len(store.take_idle("conversations", "g", 0)) == 50


@pytest.fixture
def key(monkeypatch):
    monkeypatch.setenv("EVALTRACE_DIGEST_KEY", KEY)


def test_tls_and_a_password(key, tmp_path):
    cert, private, port = tmp_path / "cert.pem", tmp_path / "key.pem", free_port()
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -days 1"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", private]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    tls = f"tls-port {port}\ntls-cert-file {cert}\ntls-key-file {private}\ntls-auth-clients no\nrequirepass p@ss/word"
    with Valkey(config=tls):
        assert works(f"rediss://:p%40ss%2Fword@127.0.0.1:{port}/2?ssl_ca_certs={cert}")
        for url in f"rediss://:wrong@127.0.0.1:{port}?ssl_ca_certs={cert}", f"rediss://:p%40ss%2Fword@127.0.0.1:{port}":
            with pytest.raises(StoreAway):
                works(url)


def test_a_cluster(key):
    with contextlib.ExitStack() as stack:
        buses = [free_port() for _ in range(3)]
        nodes = [stack.enter_context(Valkey(config=f"cluster-enabled yes\ncluster-port {bus}")) for bus in buses]
        clients = [stack.enter_context(node.client()) for node in nodes]
        for client, (first, last) in zip(clients, [(0, 5000), (5001, 11000), (11001, 16383)], strict=True):
            client.execute_command("CLUSTER ADDSLOTSRANGE", first, last)
            client.execute_command("CLUSTER MEET", "127.0.0.1", nodes[0].port, buses[0])
        eventually(lambda: all(client.cluster("info")["cluster_state"] == "ok" for client in clients))
        assert works(f"redis://127.0.0.1:{nodes[0].port},127.0.0.1:{nodes[1].port}?cluster=true")


def test_a_sentinel_leads_to_the_new_primary(key):
    with (
        Valkey("--repl-diskless-sync-delay", "0") as primary,
        Valkey("--replicaof", "127.0.0.1", str(primary.port)) as replica,
    ):
        with replica.client() as client:
            eventually(lambda: client.info("replication")["master_link_status"] == "up")
        watch = f"sentinel monitor main 127.0.0.1 {primary.port} 1\nsentinel down-after-milliseconds main 300"
        with Valkey("--sentinel", config=watch) as sentinel, sentinel.client() as watcher:
            store = shared_store(f"{sentinel.url}?sentinel=main", 60)
            store.apply([Change("turns", "a", {"1": 1})])
            eventually(lambda: [one for one in watcher.sentinel_slaves("main") if one["master-link-status"] == "ok"])
            time.sleep(0.1)
            primary.kill()
            assert eventually(lambda: answers(store, Change("turns", "a", {"2": 2}))) == [{"1": 1, "2": 2}]


@pytest.mark.parametrize(
    "url",
    ["http://:hunter2@h", "redis://:hunter2@h:port", "redis://:hunter2@a,b", "redis://:hunter2@h?x=1", "redis://"],
)
def test_a_bad_url_is_refused_without_its_password(key, url):
    with pytest.raises(InputError, match="the store's URL") as raised:
        shared_store(url, 60)
    assert "hunter2" not in str(raised.value)


def test_a_store_needs_the_key():
    with pytest.raises(InputError, match="EVALTRACE_DIGEST_KEY"):
        shared_store("redis://127.0.0.1:1", 60)
