import pytest

from thaw_core.errors import InputError
from thaw_core.io.storage import StoredPath


def test_an_input_may_be_any_url_and_an_output_only_a_plain_s3_one():
    assert StoredPath.of("s3a://shop/out/") == StoredPath.of_input("s3a://shop/out/")
    for url in ("file:///logs", "s3://shop/logs/*.csv"):
        assert StoredPath.of_input(url).text == url
        with pytest.raises(InputError, match="An output folder is"):
            StoredPath.of(url)


def test_only_an_s3_url_has_s3_options(tmp_path):
    path = StoredPath.of_input(f"file://{tmp_path}")
    assert (path.is_remote, path.is_s3, path.delta_options) == (True, False, None)
    assert path.key == str(tmp_path)


def test_a_glob_has_a_base_with_decoded_escapes():
    path = StoredPath.of_input("s3://shop/my%20logs/day=*/a.csv")
    assert (path.is_glob, path.base) == (True, "shop/my logs")
    assert path.relative("shop/my logs/day=1/a.csv") == "day=1/a.csv"


def test_a_file_with_a_wildcard_in_its_name_is_no_glob(tmp_path):
    folder = StoredPath.of(tmp_path)
    (folder / "log1.csv").write("")
    assert [file.base_name for file in (folder / "log[1].csv").files] == ["log1.csv"]
    (folder / "log[1].csv").write("")
    assert [file.base_name for file in (folder / "log[1].csv").files] == ["log[1].csv"]
