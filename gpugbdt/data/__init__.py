"""From the user's tables to a schema, to blocks of floats, to bins. Other packages use `schema` and these."""
# ruff: noqa: F401

from ..backends.tables import as_float64
from .binning.edges import sample_rows
from .binning.selection import taken_bins
from .binning.table import CELLS_PER_STORED
from .containers.arrays import (
    array_kind,
    as_array,
    await_reading,
    computed,
    gpu_of,
    is_dask,
    is_gpu_tensor,
    is_sparse,
    module_of,
    off_gpu,
    on_host,
)
from .containers.batches import Batches, Partitions
from .containers.inputs import open_table, opened_once
from .containers.vectors import TIMES, UNITS, objects
from .dataset import Dataset, Fold, RawData, prepare, unwrapped
from .derived.describing import column_names, feature_names, only, pruned, with_operands
from .derived.learning import add_derived, prediction_source
from .derived.program import arithmetic_program, program
from .derived.reading import DerivedSource, read_features, reading_of, with_codes
from .encoding import tokens
from .encoding.calendar import calendar_field
from .encoding.continuation import recoded
from .encoding.imported import read_imported
from .encoding.levels import feature_table, levels_sent_left, plain_level
from .encoding.matching import column_finder, find_columns, joined_name, schema_finder
from .encoding.outcomes import FENCE, MAX_OUTPUTS, StatisticKind, fences
from .encoding.ranks import column_directions, is_collection
from .encoding.steps import feature_steps
from .folds import SharedBins
from .preparation import Prepared, Rows, with_grouping
from .related.grouping import Grouping, looks_new
from .related.timeline import Timeline
from .sources import ArraySource, ColumnSource, Source, blocks, dense, row_blocks
from .targets.labels import read_queries
from .targets.numbers import read_columns, read_numbers
from .targets.times import Times, read_curve_times, read_times
