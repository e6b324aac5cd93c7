import multiprocessing
import traceback
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from mcpshield import Shield
from mcpshield.errors import StoreError
from mcpshield.testing.stores import StoreContract
from mcpshield_postgres import PostgresStore


class TestPostgres(StoreContract):
    @pytest.fixture
    def store(self, url):
        return PostgresStore(url)


def count(store):
    with store.transaction(write=True) as tx:
        number = int(tx.get("count", "", "n") or 0) + 1
        tx.put("count", "", {"n": str(number)})
    return number


def test_connections_create_the_tables_together_and_write_one_at_a_time(url):
    def work(_):
        store = PostgresStore(url)
        return [count(store) for _ in range(10)]

    with ThreadPoolExecutor(6) as threads:
        assert sorted(n for numbers in threads.map(work, range(6)) for n in numbers) == list(range(1, 61))


def test_a_reader_keeps_one_view_and_holds_up_no_writer(url):
    reader, writer = PostgresStore(url), PostgresStore(url)
    count(writer)
    with reader.transaction() as tx:
        before = tx.get("count", "", "n")
        assert count(writer) == 2
        assert tx.get("count", "", "n") == before == "1"


def test_a_connection_lost_while_idle_is_replaced_unnoticed(cluster, url):
    store = PostgresStore(url)
    count(store)
    with psycopg.connect(cluster.url) as admin:
        ours = "pg_stat_activity WHERE application_name = 'mcpshield'"
        assert admin.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM {ours}").rowcount
    assert count(store) == 2


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")
def test_a_forked_worker_leaves_its_parents_connection_alone(url):
    store = PostgresStore(url)
    worker = multiprocessing.get_context("fork").Process(target=lambda: [count(store) for _ in range(20)])
    worker.start()
    for _ in range(20):
        count(store)
    worker.join()
    assert (worker.exitcode, count(store)) == (0, 41)


def test_a_role_that_cannot_create_tables_can_use_them(cluster, url):
    PostgresStore(url)
    with psycopg.connect(url) as admin:
        [schema] = admin.execute("SELECT current_schema()").fetchone()
        admin.execute(f"""CREATE ROLE replica LOGIN PASSWORD '{cluster.password}';
            GRANT USAGE ON SCHEMA {schema} TO replica;
            GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO replica""")
    assert count(PostgresStore(url.replace("//test:", "//replica:"))) == 1


def test_a_newer_format_is_refused(url):
    PostgresStore(url)
    with psycopg.connect(url) as admin:
        admin.execute("UPDATE mcpshield_format SET format = 2")
    with pytest.raises(StoreError, match="format 2, not 1"):
        PostgresStore(url)


def test_a_database_that_cannot_hold_all_text_is_refused(cluster):
    with psycopg.connect(cluster.url, autocommit=True) as admin:
        admin.execute("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(StoreError, match="encoding is LATIN1"):
        PostgresStore(cluster.url.removesuffix("postgres") + "latin")


@pytest.mark.parametrize(
    "password", ["hunter2", "x@hunter2", "hunter2/x", "1/hunter2", "hunter2%zz", "x/?hunter2"]
)
def test_no_error_shows_a_password(cluster, password):
    url = cluster.url.replace(cluster.password, password)
    with pytest.raises(StoreError, match=r"authentication failed|URL is not valid") as caught:
        Shield(store=url)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    assert cluster.password not in repr(PostgresStore(cluster.url))
