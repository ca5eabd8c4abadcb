"""A real gRPC server that wants a token. Arguments: the token, a log, a certificate and its key."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

TOKEN, LOG, CERTIFICATE, KEY = sys.argv[1:]


def note(text):
    with open(LOG, "a") as file:
        print(text, file=file)


def checked(context):
    if dict(context.invocation_metadata()).get("authorization") != f"Bearer {TOKEN}":
        context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong token")


def tell(request, context):
    """Repeats the token in every place that a reply has."""
    checked(context)
    note(f"tell {request[:40].decode()}")
    context.set_compression(grpc.Compression.Gzip)
    context.send_initial_metadata([("seen", TOKEN)])
    context.set_trailing_metadata([("left", f"<{TOKEN}>"), ("left-bin", TOKEN.encode())])
    if request == b"fail":
        context.abort(grpc.StatusCode.NOT_FOUND, f"no {TOKEN} here")
    return f"<{TOKEN}>".encode() + request


def chat(requests, context):
    checked(context)
    for each in requests:
        note(f"chat {each[:40].decode()}")
        yield each.upper()


def wait(_, context):
    context.add_callback((over := threading.Event()).set)
    yield b"begun"
    over.wait()
    note("cancelled")


def flood(_, context):
    for number in range(10**6):
        Path(f"{LOG}.count").write_text(str(number))
        yield bytes(1 << 20)


methods = {
    "Tell": grpc.unary_unary_rpc_method_handler(tell),
    "Admin": grpc.unary_unary_rpc_method_handler(tell),
    "Chat": grpc.stream_stream_rpc_method_handler(chat),
    "Wait": grpc.unary_stream_rpc_method_handler(wait),
    "Flood": grpc.unary_stream_rpc_method_handler(flood),
}
server = grpc.server(ThreadPoolExecutor(16), [grpc.method_handlers_generic_handler("t", methods)])
pair = (Path(KEY).read_bytes(), Path(CERTIFICATE).read_bytes())
server.add_insecure_port("0.0.0.0:7080")
server.add_secure_port("0.0.0.0:7443", grpc.ssl_server_credentials([pair]))
server.start()
try:
    server.wait_for_termination()
except KeyboardInterrupt:
    server.stop(0)
