"""Which queries of URLs a job's history keeps, so that the job can be run again."""

import pytest

from cartwheel.model.redaction import Secrets

hide = Secrets(()).hide_in_argument


@pytest.mark.parametrize(
    "query",
    [
        "q=cats&page=2",
        "city=New+York&from=2024-05-31T14%3A30&format=csv",
        "keyword=東京&author=Woolf&postcode=75001&sortBy=createdAt#top",
        "v=1&download",
    ],
)
def test_a_query_of_plain_words_is_kept(query):
    url = f"https://example.test/data?{query}"
    assert hide(url) == url
    assert not Secrets.is_masked_url(url)


@pytest.mark.parametrize(
    "query",
    [
        "page=1&token=abc",
        "apiKey=abc",
        "api%5Fkey=abc",
        "sv=1&sig=abc",
        "X-Amz-Signature=abc",
        "pwd=abc",
        "next=https%3A%2F%2Fexample.test%2F%3Fcode%3D123",
        "next=ftp://me:abc@host/",
        "a=1#access_token=abc",
        "x=hunter2",
        "id=9f86d081884c7d659a2feaa0c55ad015",
        "id=123e4567-e89b-12d3-a456-426614174000",
        "t=dGhpcyBpcyBzZWNyZXQ",
    ],
)
def test_a_query_that_may_be_a_credential_is_masked(query):
    masked = hide(f"https://example.test/data?{query}")
    assert masked == "https://example.test/data?***"
    assert Secrets.is_masked_url(masked)


def test_a_password_is_masked_and_other_stars_are_no_mask():
    assert hide("https://me:abc@example.test/?a=1") == "https://***@example.test/?a=1"
    assert Secrets.is_masked_url("s3://***@bucket/key")
    assert not Secrets.is_masked_url("***")
