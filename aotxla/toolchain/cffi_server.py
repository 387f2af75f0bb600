"""Builds one cffi module after another. extension.py runs this script, in a process of its own.

`ffi.compile` changes the folder, environment and logging of its process, which other threads would notice.
The process stays for the next build, as importing setuptools takes longer than building a small model.
"""

import json
import os
import sys

# A module's objects are still being compiled when its build starts. A line of input says that they are ready.
_LINK_WHEN_READY = """/bin/sh -c 'read ready && exec "$@"' link"""


def serve(search_path: list[str]) -> None:
    sys.path += search_path
    import cffi
    import setuptools  # noqa: F401

    cffi.FFI().cdef("")  # imports the rest of it
    # Or else each build would search every installed package for plugins, and run them.
    for folder in search_path:
        sys.path.remove(folder)

    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    requests = os.fdopen(0, "rb", buffering=0)  # the line after a request is the linker's
    while line := requests.readline():
        folder, group = json.loads(line)
        os.setpgid(0, group)
        with open(os.path.join(folder, "messages"), "wb") as messages:
            for stream in (1, 2):
                os.dup2(messages.fileno(), stream)
        with open(os.path.join(folder, "request.json"), "rb") as file:
            request = json.load(file)
        os.environ.clear()
        os.environ.update(request["environment"], LDSHARED=f"{_LINK_WHEN_READY} {request['linker']}")

        ffi = cffi.FFI()
        ffi.cdef(request["declarations"])
        ffi.set_source(request["name"], request["source"], **request["options"])
        try:
            ffi.compile(tmpdir=folder, target="module.so")
        except cffi.VerificationError:
            sys.exit(1)  # the compiler's own messages say more than a traceback

        os.setpgid(0, 0)
        print("built", file=answers, flush=True)


if __name__ == "__main__":
    serve([folder for folder in sys.argv[1:] if folder not in sys.path])
