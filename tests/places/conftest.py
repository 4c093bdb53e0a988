import hashlib
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import clouds
from tests.batch.conftest import command  # noqa: F401


@pytest.fixture(scope="session")
def served():
    with clouds.served() as proxy:
        yield proxy


@pytest.fixture
def proxy(served):
    served.reset()
    yield served
    served.reset()


class Bucket:
    """A new bucket, which the tests fill and read with Amazon's own client, past the proxy."""

    def __init__(self, proxy):
        import boto3

        self.name = f"b{uuid.uuid4().hex[:12]}"
        self.url = f"s3://{self.name}"
        self.client = boto3.client("s3", endpoint_url=f"http://127.0.0.1:{proxy.behind}")
        self.client.create_bucket(Bucket=self.name)

    def put(self, prefix, files):
        with ThreadPoolExecutor(4) as pool:
            list(
                pool.map(
                    lambda name: self.client.put_object(Bucket=self.name, Key=prefix + name, Body=files[name]), files
                )
            )

    def _listed(self, prefix):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return [each for page in pages for each in page.get("Contents", ())]

    def contents(self, prefix):
        keys = [each["Key"] for each in self._listed(prefix)]
        return {key[len(prefix) :]: self.client.get_object(Bucket=self.name, Key=key)["Body"].read() for key in keys}

    def holds(self, prefix, files):
        """Compare by the listing alone, which has each object's MD5."""
        found = {each["Key"][len(prefix) :]: each["ETag"].strip('"') for each in self._listed(prefix)}
        return found == {name: hashlib.md5(data).hexdigest() for name, data in files.items()}


@pytest.fixture
def bucket(proxy):
    return Bucket(proxy)
