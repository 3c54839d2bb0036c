"""The types in public signatures. Import them under `TYPE_CHECKING`: they load every library."""

import os
from collections.abc import Mapping, Sequence

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy.sparse import sparray, spmatrix

from dsom.io.source import Source

type PathLike = str | os.PathLike[str]
type Table = pd.DataFrame | dd.DataFrame
type Sparse = sparray | spmatrix
type Data = Source | ArrayLike | Sparse | Table | xr.Dataset | PathLike | Sequence[PathLike]
type Column = str | ArrayLike  # a column's name, or one value for each row
type FeatureWeights = ArrayLike | Mapping[str, ArrayLike]
type PerRow = np.ndarray | da.Array | xr.DataArray  # lazy or labelled if the input is
