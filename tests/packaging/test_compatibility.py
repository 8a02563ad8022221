import pytest
from support import public

pytestmark = pytest.mark.quick


def test_nothing_public_is_removed_or_renamed():
    pinned, current = public.pinned(), public.current()
    lost = {owner: names - current.get(owner, set()) for owner, names in pinned.items()}

    assert "--format=json" in pinned["ranktape report"]
    assert pinned.keys() <= current.keys()
    assert {owner: names for owner, names in lost.items() if names} == {}
