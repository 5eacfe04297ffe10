"""Fills the working directory with a PyPI, an npm and a cargo registry, each holding the package `tiny`.

Its argument is the URL at which the directory is served.
"""

import hashlib
import io
import json
import sys
import tarfile
import zipfile
from pathlib import Path


def write(path: str, content: bytes | str) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode() if isinstance(content, str) else content)


def tarball(files: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


url = sys.argv[1]

write("pypi/tiny/index.html", '<!DOCTYPE html><a href="tiny-1-py3-none-any.whl">tiny-1-py3-none-any.whl</a>')
with zipfile.ZipFile("pypi/tiny/tiny-1-py3-none-any.whl", "w") as wheel:
    wheel.writestr("tiny.py", "print('from pypi')")
    wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
    wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    wheel.writestr("tiny-1.dist-info/RECORD", "")

package = {"name": "tiny", "version": "1.0.0"}
files = {"package/package.json": json.dumps(package), "package/index.js": "console.log('from npm')"}
write("npm/tiny.tgz", tarball(files))
versions = {"1.0.0": package | {"dist": {"tarball": f"{url}/npm/tiny.tgz"}}}
write("npm/tiny", json.dumps({"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": versions}))

manifest = '[package]\nname = "tiny"\nversion = "1.0.0"\n'
crate = tarball({"tiny-1.0.0/Cargo.toml": manifest, "tiny-1.0.0/src/lib.rs": 'pub const WORD: &str = "from cargo";'})
write("cargo/tiny/1.0.0/download", crate)
write("cargo/config.json", json.dumps({"dl": f"{url}/cargo"}))
entry = {"name": "tiny", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
write("cargo/ti/ny/tiny", json.dumps(entry))
