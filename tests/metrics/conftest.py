import pytest

from resight.metrics import ranking, scorer


@pytest.fixture(params=["one tile", "small tiles, compiled"])
def tiling(request, monkeypatch):
    if request.param != "one tile":
        monkeypatch.setattr(scorer, "_TILE_ROWS", 7)
        monkeypatch.setattr(scorer, "_PAIRS_FOR_A_THREAD", 1)
        monkeypatch.setattr(scorer, "_BLOCK_COLUMNS", 37)
        monkeypatch.setattr(ranking, "_WORTH_COMPILING", 0)
