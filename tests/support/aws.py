"""S3, STS and Bedrock as far as the tests use them. They check each signature, without botocore."""

import base64
import hashlib
import hmac
import json
import re
import time
import zlib
from urllib.parse import parse_qsl, quote, unquote

from support.model import messages_api
from support.network import Web

ID, SECRET = "AKIAMADEUP0123456789", "MadeUp/0123456789+abcdefghijklmnopqrstuv"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def signed(secret, scope, text):
    key = f"AWS4{secret}".encode()
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


class Account:
    """Its keys by id, each with its secret, its session token and when it expires."""

    def __init__(self, lasts=3600):
        self.keys, self.lasts, self.used = {ID: (SECRET, None, float("inf"))}, lasts, []

    def secrets(self):
        return [text for secret, token, _ in self.keys.values() for text in (secret, token) if text]

    def mint(self):
        number, expires = len(self.keys), int(time.time()) + self.lasts
        keys = (f"ASIAMADEUP{number:010}", f"{number}{SECRET[::-1]}", f"{number}Session/+=" * 9)
        self.keys[keys[0]] = (*keys[1:], expires)
        return *keys, time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(expires))


def checking(account, base=Web):
    class Checks(base):
        def fault(self):
            path, _, query = self.path.partition("?")
            pairs = parse_qsl(query, keep_blank_values=True)
            if header := self.headers["Authorization"]:
                given = dict(re.findall(r"(\w+)=([^, ]+)", header))
                given["Date"] = self.headers["X-Amz-Date"]
                given["Security-Token"] = self.headers["X-Amz-Security-Token"]
            else:
                given = {name.removeprefix("X-Amz-"): value for name, value in pairs}
            key, _, scope = given.get("Credential", "").partition("/")
            if key not in account.keys:
                return "InvalidAccessKeyId"
            secret, token, expires = account.keys[key]
            if given.get("Security-Token") != token or expires < time.time():
                return "ExpiredToken"
            self.service = scope.split("/")[2]
            payload = sha256(self.body)
            if self.service == "s3":
                said = self.headers["X-Amz-Content-SHA256"] or "UNSIGNED-PAYLOAD"
                payload = said if "UNSIGNED" in said else payload
            names = given["SignedHeaders"].split(";")
            spelled = ((quote(n, ""), quote(v, "")) for n, v in pairs if n != "X-Amz-Signature")
            lines = (
                self.command,
                quote(unquote(path) if self.service == "s3" else path),
                "&".join(map("=".join, sorted(spelled))),
                *(f"{name}:{' '.join(self.headers[name].split())}" for name in names),
                *("", given["SignedHeaders"], payload),
            )
            text = "\n".join(
                ("AWS4-HMAC-SHA256", given["Date"], scope, sha256("\n".join(lines).encode()))
            )
            if signed(secret, scope, text) != given["Signature"]:
                return "SignatureDoesNotMatch"
            account.used.append(key)
            return None

        def respond(self):
            if fault := self.fault():
                self.reply(f"<Error><Code>{fault}</Code></Error>".encode(), "text/xml", 403)
            else:
                self.serve()

    return Checks


def _unchunked(body):
    parts, at = [], 0
    while size := int(body[at : (end := body.index(b"\r\n", at))], 16):
        parts.append(body[end + 2 : (at := end + 2 + size)])
        at += 2
    return b"".join(parts)


def s3_and_sts(account):
    objects, parts = {}, {}

    class Aws(checking(account)):
        def xml(self, outer, inner):
            self.reply(f"<{outer}>{inner}</{outer}>".encode(), "text/xml")

        def serve(self):
            self.server.seen.clear()  # or it would hold all of a large upload
            (self.sts if self.service == "sts" else self.s3)()

        def sts(self):
            action = dict(parse_qsl(self.body.decode()))["Action"]
            inner = f"<Account>1</Account><UserId>{self.headers['X-Amz-Security-Token']}</UserId>"
            if action != "GetCallerIdentity":
                names = ("AccessKeyId", "SecretAccessKey", "SessionToken", "Expiration")
                fields = (f"<{n}>{v}</{n}>" for n, v in zip(names, account.mint(), strict=True))
                inner = f"<Credentials>{''.join(fields)}</Credentials>"
            self.xml(f"{action}Response", f"<{action}Result>{inner}</{action}Result>")

        def s3(self):
            path, _, query = self.path.partition("?")
            path, asked = unquote(path), dict(parse_qsl(query, keep_blank_values=True))
            encoding = self.headers["Content-Encoding"] or ""
            data = _unchunked(self.body) if "aws-chunked" in encoding else self.body
            headers = {"ETag": '"1"'}
            if "uploads" in asked:
                return self.xml("InitiateMultipartUploadResult", "<UploadId>1/+</UploadId>")
            if "partNumber" in asked:
                parts[int(asked["partNumber"])] = sha256(data)
            elif "uploadId" in asked:
                objects[path] = (" ".join(parts[n] for n in sorted(parts)).encode(), "")
                return self.xml("CompleteMultipartUploadResult", "<ETag>1</ETag>")
            elif "list-type" in asked:
                found = (name for name in objects if name.startswith(f"{path}/{asked['prefix']}"))
                keys = (f"<Contents><Key>{quote(name)}</Key></Contents>" for name in found)
                return self.xml("ListBucketResult", "".join(keys))
            elif self.command == "PUT":
                objects[path] = (data, "gzip" * ("gzip" in encoding))
            data, headers["Content-Encoding"] = (
                objects[path] if self.command == "GET" else (b"", "")
            )
            self.send_response(200)
            for name, value in (headers | {"Content-Length": str(len(data))}).items():
                if value:
                    self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(data)

    return Aws


def _event(data):
    """One message of an AWS event stream."""
    fields = {":event-type": "chunk", ":content-type": "application/json", ":message-type": "event"}
    head = b"".join(
        bytes([len(name)]) + name.encode() + b"\7" + len(value).to_bytes(2) + value.encode()
        for name, value in fields.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(data).decode()}).encode()
    message = (16 + len(head) + len(payload)).to_bytes(4) + len(head).to_bytes(4)
    message += zlib.crc32(message).to_bytes(4) + head + payload
    return message + zlib.crc32(message).to_bytes(4)


def bedrock(account, steps):
    model = messages_api(steps)

    class Bedrock(checking(account, model)):
        def serve(self):
            if self.path.endswith("/invoke-with-response-stream"):
                self.path = "/v1/messages"
                self.body = json.dumps({"model": "claude", **json.loads(self.body)})
            model.respond(self)

        def reply(self, body, content_type, status=200):
            if content_type == "text/event-stream":
                body = b"".join(map(_event, re.findall(rb"(?m)^data: (.*)", body)))
                content_type = "application/vnd.amazon.eventstream"
            super().reply(body, content_type, status)

    return Bedrock
