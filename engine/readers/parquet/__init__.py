"""Reads Parquet files. The first release's pickles name `Parquet` in this module."""

from cartwheel.engine.readers.parquet.reader import Parquet as Parquet
