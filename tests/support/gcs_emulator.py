"""Runs gcp-storage-emulator on the host and port given, with what it lacks to serve a job."""

import re
import signal
import socketserver
import sys
from http import HTTPStatus

from gcp_storage_emulator import server, storage

handle = server.Router.handle
decode = server._decode_raw_data


def handle_with_precondition(router, method):
    """Refuse to create an object that exists, as GCS does. The emulator ignores the condition."""
    handler = router._request_handler
    if "ifGenerationMatch=0" not in handler.path:
        return handle(router, method)
    create = handler.storage.create_file

    def create_if_absent(bucket, name, *rest):
        if name in handler.storage.objects.get(bucket, ()):
            raise FileExistsError
        create(bucket, name, *rest)

    handler.storage.create_file = create_if_absent  # It serves one request at a time.
    try:
        return handle(router, method)
    except FileExistsError:
        return handler.send_error(HTTPStatus.PRECONDITION_FAILED)
    finally:
        del handler.storage.create_file


def decode_with_crlf(*arguments):
    """gcsfs ends an object with a bare LF, so the emulator would take a last CR to go with it."""
    body = decode(*arguments)
    return body and re.sub(rb"\n--[0-9a-f]{32}--\Z", b"\r\\g<0>", body)


server.Router.handle = handle_with_precondition
server._decode_raw_data = decode_with_crlf
# It would write all that it knows as JSON after each change, though nothing reads that.
storage.Storage._write_config_to_file = lambda self: None
# It would keep objects as files, among which `a` and `a/b` cannot both be.
storage.Storage._object_path = lambda self, bucket, name: f"{bucket}/{name.encode().hex()}"
socketserver.TCPServer.request_queue_size = 256  # A connection that finds no room waits a second.

emulator = server.create_server(sys.argv[1], int(sys.argv[2]), in_memory=True, default_bucket="b")
emulator.start()
print("listening", flush=True)
signal.pause()
