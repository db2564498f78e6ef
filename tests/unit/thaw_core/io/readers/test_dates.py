from datetime import UTC, datetime

import pytest

from thaw_core.io.readers.dates import read_date


@pytest.mark.parametrize(
    ("text", "order"),
    [
        ("05/03/2014 14:30", "dmy"),
        ("3/5/2014 2:30:00 PM", "mdy"),
        ("05.03.14 14:30", "dmy"),
        ("14-03-05 14:30", "ymd"),
        ("2014.03.05 14:30", "dmy"),
        ("2014-03-05 2:30\u202fPM", None),
        ("20140305T143000Z", None),
        ("5 March 2014 15:30 +0100", None),
        ("05-Mar-14 14:30", None),
        ("Mar 5, 2014, 2:30 PM", None),
        ("Wed, 05 Mar 2014 14:30:00 GMT", None),
        ("Wed Mar 05 2014 16:30:00 GMT+0200", None),
    ],
)
def test_one_moment_in_many_spellings(text, order):
    assert read_date(text, order) == datetime(2014, 3, 5, 14, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "order"),
    [
        ("05/03/2014", None),
        ("25/03/2014", "mdy"),
        ("31/02/2014", "dmy"),
        ("March 2014", None),
        ("5 March", None),
        ("14 Mar 05", None),
        ("14:30", None),
        ("maybe", None),
    ],
)
def test_what_would_need_a_guess_is_not_read(text, order):
    assert read_date(text, order) is None
