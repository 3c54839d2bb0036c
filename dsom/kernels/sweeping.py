"""The tuned search over all of some tiles, shared among threads."""

import threading
from collections.abc import Callable

import numpy as np

from dsom.kernels.compiler import inlined, kernel
from dsom.kernels.search import Search, fetch_ahead, find_nearest
from dsom.kernels.threads import VALUE_COST, portions, share
from dsom.kernels.tiles import TILE_ROWS, Tiles
from dsom.kernels.totals import WinnerSums, add_row, add_rows, no_winners

NewSearch = Callable[[], Search]  # Each thread needs its own.

_SCANNED = 0.25  # the share of a full scan that a search usually costs
_NO_SUMS, _NO_PLACES = no_winners(0), np.empty(0, np.uint32)


def find_winners(
    tiles: Tiles, new_search: NewSearch, n_units: int, winners: np.ndarray, squared: np.ndarray
) -> None:
    """Write each row's `winners` and `squared` distances, at its place in the input."""

    def find(search: Search, run: slice) -> None:
        _search_tiles(tiles, search, run.start, run.stop, _NO_SUMS, tiles.order, winners, squared)

    _share_tiles(tiles, new_search, n_units, find)


def add_winners(tiles: Tiles, new_search: NewSearch, sums: WinnerSums) -> None:
    """Add the rows to `sums` in their order.

    A run whose turn has come is added at once, while its rows are in the cache. Those that other
    threads searched ahead of their turn are added afterwards.
    """
    winners, squared = np.empty((len(tiles.rows), 1), int), np.empty((len(tiles.rows), 1))
    added = 0

    def add(search: Search, run: slice) -> None:
        nonlocal added
        now = sums if run.start == added else _NO_SUMS
        _search_tiles(tiles, search, run.start, run.stop, now, _NO_PLACES, winners, squared)
        if now is sums:
            added = run.stop

    _share_tiles(tiles, new_search, len(sums.hits), add)
    if added < len(tiles.points):
        rest = slice(added * TILE_ROWS, None)
        found = winners[rest, 0], squared[rest, 0]
        add_rows(tiles.rows[rest], tiles.sample_weight[rest], tiles.gappy, *found, sums)


def _share_tiles(
    tiles: Tiles, new_search: NewSearch, n_units: int, function: Callable[[Search, slice], None]
) -> None:
    searches: dict[int, Search] = {}

    def with_own_search(run: slice) -> None:
        if (thread := threading.get_ident()) not in searches:
            searches[thread] = new_search()
        function(searches[thread], run)

    row_cost = _SCANNED * n_units * (tiles.points.shape[1] + 4) + VALUE_COST * tiles.rows.shape[1]
    # Units are sifted for a whole group of tiles at once, so runs keep groups whole if they can.
    group = 1 if tiles.boxless else TILE_ROWS
    share(with_own_search, portions(len(tiles.points), TILE_ROWS * row_cost, group))


@kernel
def _search_tiles(
    tiles: Tiles,
    search: Search,
    first: int,
    past: int,
    sums: WinnerSums,
    places: np.ndarray,
    winners: np.ndarray,
    squared: np.ndarray,
) -> None:
    """Add to `sums`, or if they are empty, write the winners: at `places`, if there are any.

    It is one kernel for both, so that the search is compiled once.
    """
    for tile in range(first, past):
        n_rows = find_nearest(tiles, tile, search)
        if len(sums.hits):
            add_tile(tiles, tile, n_rows, search, sums)
            continue
        for i in range(n_rows):
            row = tile * TILE_ROWS + i
            fetch_ahead(tiles, row)
            place = np.int64(places[row]) if len(places) else row
            for rank in range(winners.shape[1]):
                winners[place, rank] = search.winners[rank, i]
                squared[place, rank] = search.squared[rank, i]


@inlined
def add_tile(tiles: Tiles, tile: int, n_rows: int, search: Search, sums: WinnerSums) -> None:
    for i in range(n_rows):
        row, unit, squared = tile * TILE_ROWS + i, search.winners[0, i], search.squared[0, i]
        fetch_ahead(tiles, row)
        add_row(tiles.rows, tiles.sample_weight, tiles.gappy, row, unit, squared, sums)
