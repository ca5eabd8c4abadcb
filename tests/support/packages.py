"""The smallest package of each kind. Its program prints its name."""

import gzip
import io
import json
import tarfile
import zipfile


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return data.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    return gzip.compress(data.getvalue(), mtime=0)


def wheel(name, version=1, script=True):
    about = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"def main(): print('{name}')\nif __name__ == '__main__': main()",
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{about}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n" * script,
    }
    record = "".join(f"{path},,\n" for path in (*files, f"{about}/RECORD"))
    return zipped(files | {f"{about}/RECORD": record})


def tarball(name):
    about = {"name": name, "version": "1.0.0", "bin": {name.rpartition("/")[2]: "index.js"}}
    program = f"#!/usr/bin/env node\nconsole.log('{name}')"
    return tarred({"package/package.json": json.dumps(about), "package/index.js": program})
