import json
import os
import subprocess
import sys
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from tackroom import Agent, Limits, tool
from tackroom.core.errors import UsageError
from tackroom.core.model import Model, Price, Usage
from tackroom.models import PRESETS, price_tables, prices
from tackroom.models.price_tables import SHIPPED, library_table, row_in, updated_path
from tackroom.models.price_update import update_prices
from tackroom.models.prices import Listing, look_up
from tackroom.runtime.private_files import make_private
from tackroom.testing import StrictServer, call, reply, say
from tests.support.command import tackroom

LISTS = json.loads(SHIPPED.read_bytes())["lists"]
MILLION_OUT = Usage(0, 10**6)


def listed(name, rates, **more):
    return {"id": name, "match": {"or": [{"equals": name}, {"starts_with": f"{name}-20"}]}, "prices": rates, **more}


def published(*models):
    return json.dumps({"units": {}, "providers": [{"id": "anthropic", "name": "A", "models": models}]}).encode()


NEWER = published(
    listed("claude-sonnet-9", {"input_mtok": 7, "output_mtok": 70}, context_window=2_000_000),
    listed("claude-sonnet-5-5", {"input_mtok": 3, "output_mtok": 30}),
)


@pytest.fixture
def update(home, tmp_path):
    def store(content):
        make_private(home)
        (tmp_path / "list.json").write_bytes(content)
        return update_prices(str(tmp_path / "list.json"), {})

    return store


@pytest.fixture
def set_clock(monkeypatch):
    return lambda moment: monkeypatch.setattr(prices, "now", lambda: datetime.fromisoformat(f"{moment}Z"))


def test_every_default_model_is_in_the_table():
    presets = [preset for preset in PRESETS.values() if preset.default_model]
    assert [each.default_model for each in presets if each.default_model not in LISTS[each.price_list]] == []


@pytest.mark.parametrize(
    ("price_list", "model"),
    [
        ("anthropic", "claude-sonnet-4-5-20250929"),
        ("openai", "gpt-5.4-2026-03-05"),
        ("openai", "gpt-5.4-20260305"),
        ("azure", "gpt-4o"),
        ("aws", "au.anthropic.claude-sonnet-5-5"),
    ],
)
@pytest.mark.parametrize("prompt", [10_000, 300_000])
def test_a_model_that_the_table_lacks_costs_what_the_library_says(price_list, model, prompt):
    assert model not in LISTS[price_list]
    usage = genai_prices.Usage(input_tokens=prompt, output_tokens=500, cache_read_tokens=4000)
    expected = genai_prices.calc_price(usage, model, provider_id=price_list).total_price
    assert look_up(price_list, model).price.cost(Usage(prompt, 500, 4000)) == pytest.approx(float(expected))


@pytest.mark.parametrize("price_list", LISTS)
def test_each_common_model_costs_what_the_library_says_at_the_peak_hour_of_each_date(price_list):
    for name in LISTS[price_list]:
        _, theirs = get_snapshot().find_provider_model(name, None, price_list, None)
        for day, rates in row_in(library_table(), price_list, name)["prices"].items():
            start = datetime.fromisoformat(max(day, "2020-01-01")).replace(tzinfo=UTC)
            hourly = [theirs.get_prices(start.replace(hour=hour)).output_mtok for hour in range(24)]
            assert rates["output"] == float(max(getattr(rate, "base", rate) for rate in hourly)), (name, day)


def test_an_unknown_model_has_no_price():
    assert look_up("anthropic", "unheard-of") == Listing(None, None)


def test_a_price_follows_its_date_and_is_reserved_for_at_the_higher_rate_just_before(set_clock):
    set_clock("2026-12-30T12:00")
    price = look_up("google", "gemini-3.8-flash").price
    assert (price.cost(MILLION_OUT), price.dearest(1)[1]) == (3.75, 3.75e-6)
    set_clock("2026-12-31T23:59")
    assert (price.cost(MILLION_OUT), price.dearest(1)[1]) == (3.75, 7.5e-6)
    set_clock("2027-01-01T00:00")
    assert price.cost(MILLION_OUT) == 7.5
    assert look_up("google", "gemini-3.8-flash").price == Price(1.5, 7.5, 0.15)


def test_a_session_that_runs_past_the_date_pays_the_new_price_from_then_on(set_clock):
    @tool(read_only=True)
    def wait() -> str:
        set_clock("2027-01-01T00:01")
        return "Midnight has passed."

    set_clock("2026-12-31T23:59")
    used = Usage(1, 1000)
    with StrictServer([reply(call("wait"), usage=used), reply(text="Done.", usage=used)]) as server:
        model = Model("openai-chat:flash=gemini-3.8-flash", server.base_url("chat"), server.key)
        result = Agent(model, tools=[wait], limits=Limits(budget=1)).run("Go")
    assert result.usage.cost_usd == pytest.approx(0.00375 + 0.0075, abs=1e-5)


def test_an_update_prices_a_new_model_and_an_old_one_anew_in_a_process_that_is_running(update):
    assert look_up("anthropic", "claude-sonnet-9") == Listing(None, None)
    assert update(NEWER) == 2
    assert look_up("anthropic", "claude-sonnet-9-20270301") == Listing(Price(7, 70), 2_000_000)
    assert look_up("anthropic", "claude-sonnet-5-5").price == Price(3, 30)
    assert look_up("anthropic", "claude-opus-5").price.output == 25
    update(published(listed("claude-sonnet-9", {"input_mtok": 8, "output_mtok": 80})))
    assert look_up("anthropic", "claude-sonnet-9").price == Price(8, 80)


def test_a_list_from_before_a_known_change_of_price_is_not_believed_for_that_model(update, monkeypatch):
    monkeypatch.setattr(prices, "now", lambda: datetime(2027, 1, 2, tzinfo=UTC))
    stale = [listed("gemini-3.8-flash", {"input_mtok": 0.75, "output_mtok": 3.75})]
    update(json.dumps({"providers": [{"id": "google", "name": "G", "models": stale}]}).encode())
    assert look_up("google", "gemini-3.8-flash").price.output == 7.5


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"<html>",
        b"{}",
        b"[]",
        b'[{"id": 1}]',
        b"[" * 100_000,
        published(listed("claude-sonnet-9", {"input_mtok": -1, "output_mtok": 1})),
        published(listed("claude-sonnet-9", {"input_mtok": 1, "output_mtok": float("nan")})),
        published(listed("claude-sonnet-9", {"input_mtok": 1})),
        published(listed("claude-sonnet-9", {"input_mtok": 1, "output_mtok": 1}, match={"regex": "("})),
    ],
    ids=lambda content: repr(content[-50:]),
)
def test_a_list_that_is_not_sound_changes_nothing(update, content):
    update(NEWER)
    with pytest.raises(UsageError, match="Nothing was changed"):
        update(content)
    assert look_up("anthropic", "claude-sonnet-9").price == Price(7, 70)
    assert os.listdir(updated_path().parent) == ["updated.json"]


@pytest.mark.parametrize("spoil", [lambda path: path.write_text('{"version": 1'), lambda path: path.chmod(0o644)])
def test_a_stored_list_that_tackroom_did_not_write_is_an_error_and_not_passed_over(update, spoil):
    update(NEWER)
    spoil(updated_path())
    with pytest.raises(UsageError, match="tackroom prices update"):
        look_up("anthropic", "claude-sonnet-5-5")
    update(NEWER)
    assert look_up("anthropic", "claude-sonnet-5-5").price == Price(3, 30)


def test_a_library_that_is_installed_after_an_update_wins_over_it(update, monkeypatch):
    update(NEWER)
    monkeypatch.setattr(price_tables, "_installed_release", lambda: "99.0.0")
    assert look_up("anthropic", "claude-sonnet-5-5").price.output == 10
    assert look_up("anthropic", "claude-sonnet-9").price == Price(7, 70)


def test_a_newer_library_wins_over_the_shipped_table_and_is_imported_only_once(home, tmp_path):
    make_private(home)
    (tmp_path / "genai_prices-99.0.0.dist-info").mkdir()
    (tmp_path / "genai_prices-99.0.0.dist-info/METADATA").write_text("Name: genai-prices\nVersion: 99.0.0\n")
    dearer = """
from genai_prices.data_snapshot import get_snapshot
get_snapshot().find_provider_model("claude-sonnet-5-5", None, "anthropic", None)[1].prices.output_mtok = 44
"""
    asking = """
import sys
from tackroom.models.prices import look_up
print(look_up("anthropic", "claude-sonnet-5-5").price.output, "genai_prices" in sys.modules)
"""
    said = [
        subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).split()
        for program in (dearer + asking, asking)
    ]
    assert said == [["44.0", "True"], ["44.0", "False"]]


class Publisher(BaseHTTPRequestHandler):
    def do_GET(self):
        moved = {"/moved": "/list", "/loop": "/loop", "/plain": "http://prices.invalid/list"}.get(self.path)
        self.send_response(302 if moved else 200 if self.path == "/list" else 404)
        self.send_header("Location", moved or "")
        self.end_headers()
        self.wfile.write(NEWER)

    def log_message(self, *_):
        pass


@pytest.fixture
def publisher():
    with HTTPServer(("127.0.0.1", 0), Publisher) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(("path", "words"), [("/gone", "HTTP 404"), ("/loop", "too often"), ("/plain", "plain HTTP")])
def test_a_list_that_cannot_be_fetched_safely_is_an_error(publisher, path, words):
    with pytest.raises(UsageError, match=words):
        update_prices(publisher + path, {})


def test_the_command_lets_a_budget_hold_for_a_model_that_had_no_price(publisher, tmp_path):
    with StrictServer([say("Hi")]) as server:
        model = server.model("anthropic", "claude-sonnet-9")
        with pytest.raises(UsageError, match="price is unknown"):
            Agent(model, limits=Limits(budget=1)).run("Go")
        assert "Cannot read" in tackroom(tmp_path, "prices", "update", "--from", "missing.json", code=2).err
        done = tackroom(tmp_path, "prices", "update", "--from", f"{publisher}/moved", "--json", code=0)
        result = Agent(model, limits=Limits(budget=1)).run("Go")
    assert done.json == {"models": 2, "path": str(updated_path())}
    assert result.usage.cost_usd == pytest.approx(
        (7 * result.usage.input_tokens + 70 * result.usage.output_tokens) / 1e6
    )
