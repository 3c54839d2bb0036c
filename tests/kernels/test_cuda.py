"""The CPU's reference tests, with every chunk on a GPU. They are skipped where there is none."""

# ruff: noqa: F401

import pytest

from dsom.kernels.chunk import Chunk
from dsom.kernels.plain import PlainChunk
from tests.gpu import needs_a_gpu
from tests.kernels.test_search import (
    test_a_chunk_of_more_than_64_groups_is_searched_whole,
    test_a_few_very_wide_rows_are_searched_exactly,
    test_a_sketch_is_safe_at_the_ends_of_float32,
    test_a_tight_cloud_far_from_the_rest_of_the_map_gets_its_true_winners,
    test_among_equally_near_units_the_lowest_wins,
    test_both_searches_break_ties_alike_and_give_the_same_sums,
    test_equal_precisions_give_the_winners_that_none_give,
    test_missing_features_count_for_nothing,
    test_one_wild_unit_leaves_the_others_their_rows,
    test_points_a_few_roundings_apart_survive_a_rotation,
    test_precision_weights_each_square,
    test_predict_keeps_the_promise_in_any_units,
    test_sums_are_plain_whatever_the_gaps_and_errors,
    test_the_two_nearest_units_are_those_of_float64_in_every_projection,
)
from tests.rules.test_kmeans import (
    test_empty_centres_take_distinct_rows_and_fill_their_gaps,
    test_small_far_clusters_are_found_though_no_sample_holds_them,
    test_the_default_does_as_well_as_scikit_learns_on_blobs,
)
from tests.rules.test_som import (
    test_a_cosine_epoch_is_the_batch_rule_on_the_sphere,
    test_an_epoch_is_kohonens_batch_rule,
    test_an_epoch_weighs_rows_and_skips_missing_values,
    test_history_describes_each_epoch_before_its_update_and_the_map_its_final_weights,
    test_kmeans_is_lloyds_rule_run_until_it_settles,
)

pytestmark = needs_a_gpu


@pytest.fixture(autouse=True)
def on_the_card(monkeypatch):
    from dsom.kernels.cuda.chunk import CudaChunk

    def prepare(rows, weights, projection, complete, precision=None):
        made.append(True)
        return CudaChunk.of(PlainChunk(rows, weights, complete, precision))

    made = []
    monkeypatch.setattr(Chunk, "prepare", prepare)
    monkeypatch.setattr("dsom.kernels.plain._SMALL", -1)
    yield
    assert made
