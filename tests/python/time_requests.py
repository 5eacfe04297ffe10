"""Prints the median milliseconds of a request for the URL in the argument: on an open connection, then on a new one.

It goes through http_proxy if that is set, and sends UP_API_KEY.
"""

import os
import statistics
import sys
import time
from http.client import HTTPConnection
from urllib.parse import urlsplit

url, proxy = urlsplit(sys.argv[1]), urlsplit(os.environ.get("http_proxy", "")).netloc


def connect() -> HTTPConnection:
    connection = HTTPConnection(proxy or url.netloc)
    if proxy and proxy != url.netloc:
        connection.set_tunnel(url.netloc)
    return connection


def request(connection: HTTPConnection) -> float:
    start = time.perf_counter()
    connection.request("GET", url.path, headers={"Authorization": f"Bearer {os.environ.get('UP_API_KEY')}"})
    response = connection.getresponse()
    assert response.read() and response.status == 200
    return (time.perf_counter() - start) * 1000


kept = connect()
print(statistics.median(request(kept) for _ in range(300)), statistics.median(request(connect()) for _ in range(300)))
