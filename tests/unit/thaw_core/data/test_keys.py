"""The expected values are those of Spark 4.2's own `xxhash64`."""

import numpy as np
import pyarrow as pa

from thaw_core.data.keys import keyed, xxhash64

HASHES = {
    "": -6940774006206219459,
    "x" * 32: -4753995014274007238,
    "é": 3191971146845247366,
    "0123456789" * 7 + "abcdefg": -487269597584398460,
    "1234": -4511005149505481676,
    "u-123456789012345": -4899180920693611921,
}


def test_strings_of_any_length_have_sparks_keys():
    sliced = pa.array(["before", *HASHES, *HASHES])[1:]
    assert keyed(0, "item", sliced).tolist() == 2 * list(HASHES.values())


def test_numbers_of_either_width_have_sparks_keys():
    assert keyed(2**40, "moment", pa.array(["u"]), np.array([-5])).item() == -2154658261328618097
    assert xxhash64(np.array([-3]), np.array([2], np.int32)).item() == 8455568603733947445


def test_no_rows_have_no_keys():
    assert keyed(0, "item", pa.array([], pa.string()), np.array([], np.int64)).tolist() == []
