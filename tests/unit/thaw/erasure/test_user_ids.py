import gzip

import pandas as pd
import pyarrow as pa
import pytest

from thaw.erasure.user_ids import UserIds
from thaw_core.errors import InputError
from thaw_core.settings import Ingest


def read(given, **settings):
    return list(UserIds.read(given, Ingest(**settings)).normalized.values())


@pytest.mark.parametrize(
    "content",
    [
        "007\n17",
        "\ufeff007 \r\n\r\n 17\r\n007\r\n",
        '"007"\n"17"\n',
        "007,\n17,\n",
        "007, 17",
        "user_id\n007\n17.0\n",
        "ID\n007\n17\n",
        ",user_id\n0,007\n1,17\n",
        'id;Customer ID;note\n1;007;"a;b"\n2;17\n3;;c\n',
        "when\tuserId\ntoday\t007\ntoday\t17\n",
        "user|note\n007|a\n17|b\n",
        '["007",\n 17]',
        '{"user_id": "007", "id": 1}\n{"user_id": 17, "id": 2}\n',
        '{"users": ["007", "17"]}',
    ],
)
def test_ids_as_people_save_them(tmp_path, content):
    (tmp_path / "ids").write_bytes(content.encode())
    assert read(tmp_path / "ids") == ["007", "17"]


def test_other_forms(tmp_path):
    frame = pd.DataFrame({"Kunde": [17.0, None, 18.0], "note": "a"})
    frame.to_parquet(tmp_path / "ids.parquet")
    (tmp_path / "ids.txt.gz").write_bytes(gzip.compress(b"17\n18\n"))
    forms = [frame, frame.set_index("Kunde"), pa.table(frame), frame.Kunde, [17, "18"]]
    for given in (*forms, tmp_path / "ids.parquet", str(tmp_path / "*.gz")):
        assert read(given, columns={"user_id": "Kunde"}) == ["17", "18"]


@pytest.mark.parametrize("ids", [["auth0|1", "auth0|2"], ["{0A-1}", "{0A-2}"], ["Zoë Ng", "a@b.c"]])
def test_an_id_stays_whole(tmp_path, ids):
    (tmp_path / "ids.txt").write_text("\n".join(ids))
    assert read(tmp_path / "ids.txt") == ids


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no id"),
        (b"user_id\n", "holds no id"),
        (b"id,email\n1,a@b.c\n", "2 columns, and none is named user_id"),
        (b"5.12345E+12\n", "rounded number"),
        ("17\n".encode("utf-16"), "not UTF-8"),
        (b"PK\x03\x04", "workbook"),
        (b'{"user_id": "17"}\n{"user_id": ', "not valid JSON"),
    ],
)
def test_a_file_that_could_name_the_wrong_users_is_refused(tmp_path, content, cause):
    (tmp_path / "ids.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read(tmp_path / "ids.csv")


def test_an_id_is_found_in_text_only_as_a_word():
    users = UserIds.read(["c.17", "Zoë Ng", *map(str, range(5000, 8000))], Ingest())
    for text in ("c.17,a,soon", '{"user": "Zo\\u00eb Ng"}', "a;Zoë Ng", "x\t7999.0"):
        assert users.are_in(pa.array([None, text]))
    assert not users.are_in(pa.array(["c.170,a", "cx17", "15000", None]))
