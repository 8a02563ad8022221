import pickle
from pathlib import Path

from support.pages import MARKUP, page_of, shown
from support.snapshots import training_snapshot


def test_the_page_draws_memory_by_holder_and_names_stay_text(browser):
    Path("snapshot.pickle").write_bytes(pickle.dumps(training_snapshot(leaker=MARKUP)))

    with shown(browser, page_of("snapshot.pickle")) as page:
        legend = page.locator("#memory .key span").all_text_contents()
        assert {"parameters", "activations", f"{MARKUP} (train.py:30)"} <= set(legend)
        assert f"from {MARKUP} (train.py:30)" in page.inner_text("#memory .holders")
        assert not page.locator("img").count()
