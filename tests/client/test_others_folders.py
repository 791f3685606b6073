"""Folders as Spark, Hadoop, Dask and the table formats leave them."""

import glob

import pytest

import cartwheel
from cartwheel import Csv, JsonLines, Lines, Parquet, WholeFiles
from tests.support.formats import packed, records, sources

BOOKKEEPING = [
    "_SUCCESS",
    "_metadata",
    "_common_metadata",
    "_committed_4201",
    "_committed_vacuum77",
    "_started_4201",
    "_spark_metadata/0",
    "_temporary/0/part-1",
    "_logs/history/job.xml",
    "day=1_$folder$",
    "part-2._COPYING_",
]


@pytest.fixture(params=["disk", "s3"])
def put(request, write):
    """`put(name, data)` writes a file, and returns its path or URL."""
    return write if request.param == "disk" else request.getfixturevalue("bucket").put


def test_bookkeeping_is_skipped_by_name_and_other_names_are_data(put):
    data = [put(f"in/{name}", b"x") for name in ("_DSC1.txt", "_day=1/a", "_metadata.csv")]
    for name in BOOKKEEPING:
        put(f"in/{name}", b'{"name": "not ours"}')
    folder = data[0].removesuffix("/_DSC1.txt")
    for given in (folder, f"{folder}/*", f"{folder}/**"):
        assert sources(given) == data
    assert sources(f"{folder}/_metadata") == [f"{folder}/_metadata"]


@pytest.mark.parametrize(
    ("kind", "log", "files"),
    [
        ("Delta", "_delta_log/00000000000000000000.json", "day=1"),
        ("Iceberg", "metadata/00001-4b1d.metadata.json", "data/day=1"),
        ("Iceberg", "metadata/v2.gz.metadata.json", "data"),
        ("Hudi", ".hoodie/hoodie.properties", "day=1"),
    ],
)
def test_a_table_is_refused_as_such(put, kind, log, files):
    put(f"lake/t/{log}", b"{}")
    part = put(f"lake/t/{files}/a.parquet", b"x")
    plain = put("lake/plain/metadata/notes.metadata.json", b"x")
    lake = part.partition("/t/")[0]
    for given in ("", "/t", f"/t/{files}", f"/t/{files}/*.parquet", "/**/*.parquet"):
        with pytest.raises(cartwheel.CartwheelError, match=f"lake/t is an? {kind} table"):
            sources(lake + given)
    assert sources(f"{lake}/p*", part) == [plain, part]


@pytest.mark.parametrize("pattern", ["t/*", "t/*.parquet"])
def test_a_table_is_refused_when_the_shell_names_its_files(write, pattern):
    for name in ("_delta_log/0.json", "old.parquet", "new.parquet"):
        write(f"t/{name}", "x")
    with pytest.raises(cartwheel.CartwheelError, match="t is a Delta table"):
        sources(*glob.glob(pattern))


@pytest.mark.parametrize(
    ("name", "format", "kind"),
    [
        ("part.json.snappy", JsonLines(), "compressed with Snappy"),
        ("part.LZ4", Lines(), "compressed with LZ4"),
        ("part.deflate", Csv(), "compressed with deflate"),
        ("a.Tar.GZ", WholeFiles(), "a tar archive"),
        ("a.tgz", WholeFiles(), "a tar archive"),
        ("a.zip.gz", Csv(), "a zip archive"),
        ("a.xlsx", Csv(), "an Excel workbook"),
        ("a.snappy.parquet", Lines(), "a Parquet file"),
        ("a.parquet.gzip", Csv(), "a Parquet file"),
        ("a.avro", JsonLines(), "an Avro file"),
        ("a.orc", Parquet(), "an ORC file"),
        ("a.csv", Parquet(), "text"),
        ("a.json.gz", Csv(), "JSON"),
    ],
)
def test_a_file_of_another_kind_is_refused_by_its_suffix(inline, write, name, format, kind):
    write(name, packed(b"1\n", "gz") if name.lower().endswith(("gz", "gzip")) else b"1\n")
    with pytest.raises(cartwheel.CartwheelError, match=f"{name} .*is {kind}"):
        records(inline, name, format, skip_bad=5)
    assert len(records(inline, name, WholeFiles(binary=True))) == 1
    assert len(records(inline, name, lambda file: [file.read()])) == 1
