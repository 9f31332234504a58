import pytest
from sqlalchemy import event

from tests.sepsis_cds.audit.faults import running_site
from tests.sepsis_cds.audit.scenes import shocked, verified


def test_killed_under_load_it_has_a_record_of_every_card_that_was_received(tmp_path):
    with running_site(tmp_path, f"sqlite:///{tmp_path / 'site.db'}") as site:
        site.kill_under_load(seed=0, longest=0.4)
        assert site.received
        assert site.reckon() == ([], [])


@pytest.mark.parametrize("pragma", ["query_only = ON", "max_page_count = 1"])
def test_with_the_database_read_only_or_full_a_hook_fails_and_no_card_leaves(hospital, pragma):
    h = hospital(shocked()).run()
    engine = h.service.database.engine

    def spoil(connection, *_):
        connection.execute(f"PRAGMA {pragma}")

    event.listen(engine, "checkout", spoil)
    replies = [h.call("shocked") for _ in range(6)]
    assert (replies[-1].status_code, "cards" in replies[-1].json()) == (503, False)
    event.remove(engine, "checkout", spoil)
    engine.dispose()
    received = [card for reply in replies for card in reply.json().get("cards", ())]
    received += h.cards("shocked")
    assert [hook["card"] for hook in h.audit("hook")] == received
    assert verified(h).problems == []
