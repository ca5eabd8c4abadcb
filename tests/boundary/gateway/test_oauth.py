"""`kind: oauth` and `query`, against servers that check what they are sent."""

import base64
import json
import os
from urllib.parse import parse_qsl, quote, unquote_plus, urlencode

import pytest

from support import searching
from support.box import ok
from support.network import Web
from support.rules import profile

SECRET, REFRESH = "MadeUp/0123456789+abcdefghij=", "1//made-up-refresh-0123456789abcdef"


class Provider:
    """A token server that replaces each refresh token, and an API that takes its tokens."""

    def __init__(self, serve):
        self.refresh, self.given = REFRESH, []
        provider = self

        class Tokens(Web):
            def respond(self):
                text = self.body.decode()
                fields = (
                    json.loads(text)
                    if "json" in self.headers["Content-Type"]
                    else dict(parse_qsl(text))
                )
                if login := self.headers["Authorization"]:
                    password = base64.b64decode(login.split()[1]).decode().partition(":")[2]
                    fields["client_secret"] = (
                        unquote_plus(password) if "%" in password else password
                    )
                refreshing = fields["grant_type"] == "refresh_token"
                if fields.get("client_secret") != SECRET or (
                    refreshing and fields["refresh_token"] != provider.refresh
                ):
                    return self.reply(json.dumps({"error": f"bad: {fields}"}).encode(), status=400)
                reply = provider.issue() | {"scope": fields.get("scope", "")}
                text = {
                    "application/x-www-form-urlencoded": urlencode(reply),
                    "application/xml": f"<t a='&c_token=d&e='>{reply['access_token']}</t>",
                }.get(self.headers["Accept"], json.dumps(reply))
                return self.reply(text.encode())

        class Api(Web):
            def respond(self):
                token = self.headers["Authorization"].removeprefix("Bearer ")
                good = token in provider.given[::2]
                self.reply(f"hello {token}".encode(), status=200 if good else 401)

        self.tokens, self.api = serve(Tokens, "other.test", tls=True), serve(Api, tls=True)

    def issue(self):
        claims = base64.urlsafe_b64encode(json.dumps({"exp": 99, "sub": "me"}).encode()).decode()
        self.refresh = f"1//{os.urandom(16).hex()}"
        self.given += [
            f"eyJhbGciOiJIUzI1NiJ9.{claims.rstrip('=')}.{os.urandom(16).hex()}",
            self.refresh,
        ]
        return {"access_token": self.given[-2], "refresh_token": self.refresh, "expires_in": 60}

    def secrets(self):
        return [SECRET, quote(SECRET, ""), REFRESH, *(each[-32:] for each in self.given)]

    def flags(self, box, network, **keys):
        box.env |= {"CLIENT_SECRET": SECRET, "REFRESH_TOKEN": REFRESH}
        box.env |= {"URL": f"{self.tokens.url}/token", "API": self.api.url}
        shared = {"kind": "oauth", "token_url": box.env["URL"], "hosts": [self.api.target], **keys}
        credentials = [{"name": name, **shared} for name in ("CLIENT_SECRET", "REFRESH_TOKEN")]
        allow = [self.tokens.target, self.api.target]
        return profile(box, network, allow=allow, credentials=credentials, env={"pass": "*"})


CLIENT = """
    import json, os, requests
    from urllib.parse import parse_qsl, quote_plus
    from requests_oauthlib import OAuth2Session
    from oauthlib.oauth2 import BackendApplicationClient
    URL, API = os.environ["URL"], os.environ["API"]
    SECRET, REFRESH = os.environ["CLIENT_SECRET"], os.environ["REFRESH_TOKEN"]
    FIRST = {"grant_type": "client_credentials", "client_secret": SECRET}
    def use(token, at=API):
        reply = requests.get(at, headers={"Authorization": "Bearer " + token})
        print(reply.status_code, reply.text[:5] == "hello")
"""


@pytest.mark.parametrize("exclusive", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_real_client_gets_uses_and_refreshes_tokens(box, network, serve, exclusive):
    provider = Provider(serve)
    source = """
    session = OAuth2Session("an-id-of-more-than-twenty-letters_0123456789abcdefghij")
    for token in (REFRESH, None, REFRESH):  # the server has replaced the first by then
        given = session.refresh_token(URL, token, client_secret=SECRET)
        print(session.get(API).status_code, given["expires_in"])
    session = OAuth2Session(client=BackendApplicationClient("a" * 30))
    use(session.fetch_token(URL, client_secret=SECRET)["access_token"])  # by Basic
    short = {"grant_type": "client_credentials"}
    use(requests.post(URL, short, auth=("me", quote_plus(SECRET))).json()["access_token"])
    use(requests.post(URL, json=FIRST).json()["access_token"])
    form = requests.post(URL, FIRST, headers={"Accept": "application/x-www-form-urlencoded"})
    use(dict(parse_qsl(form.text))["access_token"])
    """
    options = provider.flags(box, network, exclusive=exclusive)
    run = searching.python(box, CLIENT + source, *options)
    lines = searching.search(box, run, provider.secrets, "CLIENT_SECRET")
    assert lines == ["200 60"] * 3 + ["200 True"] * 4
    logins = [headers["Authorization"] for _, _, headers, _ in provider.tokens.seen[3:5]]
    assert [base64.b64decode(each[6:]).decode().split(":")[1] for each in logins] == [
        SECRET,
        quote(SECRET, ""),
    ]
    assert box.events("request")[0]["credential"] == "CLIENT_SECRET, REFRESH_TOKEN"
    [hint] = box.events("hint")
    assert (hint["kind"], hint["value"]) == ("replaced", "REFRESH_TOKEN")


def test_a_value_goes_only_to_its_url_and_only_in_its_field(user_box, network, serve):
    box, provider = user_box, Provider(serve)
    source = """
    def post(url, fields, **options):
        reply = requests.post(url, fields, **options)
        print(reply.status_code, SECRET in reply.text)
        return reply
    given = post(URL, FIRST).json()
    post(URL, FIRST | {"scope": SECRET})
    post(URL, {"grant_type": "refresh_token", "refresh_token": SECRET, "client_secret": REFRESH})
    post(URL + "/other", FIRST)
    post(URL, FIRST, headers={"Accept": "application/xml"})
    post(URL, FIRST | {"grant_type": "refresh_token", "refresh_token": "wrong"})
    post(URL, FIRST, headers={"Content-Type": "multipart/form-data; boundary=x"})
    use(SECRET); use(REFRESH); use(given["refresh_token"]); use(given["access_token"])
    requests.post(URL + "/other", FIRST, headers={"X-Token": given["access_token"]})
    """
    run = searching.python(box, CLIENT + source, *provider.flags(box, network))
    assert searching.search(box, run, provider.secrets, "CLIENT_SECRET") == [
        *("200 False", "403 False", "403 False", "400 True", "502 False", "400 False"),
        *("200 False", *["401 True"] * 3, "200 True"),
    ]
    elsewhere = [each for each in provider.tokens.seen if each[1] != "/token"] + provider.api.seen[
        :3
    ]
    sent = "".join(f"{headers}{body}" for _, _, headers, body in elsewhere)
    assert len(elsewhere) == 5 and not [each for each in provider.secrets() if each in sent]
    assert provider.tokens.seen[-2][2]["Content-Type"] == "application/x-www-form-urlencoded"
    assert "only as the client_secret" in box.events("request")[1]["reason"]


def test_a_key_goes_in_the_parameters_that_are_named(box, network, serve):
    class Maps(Web):
        def respond(self):
            key = dict(parse_qsl(self.path.partition("?")[2])).get("key")
            self.reply(f"next: {self.path} {key}".encode(), status=200 if key == SECRET else 403)

    own, other = serve(Maps, tls=True), serve(Maps, "other.test", tls=True)
    credential = {"name": "KEY", "query": ["key"], "hosts": [own.target], "exclusive": True}
    options = profile(box, network, allow=[own.target, other.target], credentials=[credential])
    source = f"""
    import os, requests
    key = os.environ["KEY"]
    for url in ("{own.url}/K?a=%20+&key=K&note=K", "{own.url}/?key=mine", "{other.url}/?key=K"):
        print(requests.get(url.replace("K", key)).status_code)
    print(key)
    """
    run = searching.python(box, source, *options, env={"KEY": SECRET})
    *statuses, key = searching.search(box, run, lambda: [SECRET, quote(SECRET, "")], "KEY")
    assert statuses == ["200", "403", "403"]
    assert [each[1] for each in own.seen] == [f"/{key}?a=%20+&key={quote(SECRET, '')}&note={key}"]
    assert other.seen[0][1] == f"/?key={key}" and box.events("request")[0]["credential"] == "KEY"
    assert "also as ?key" in ok(box.stockade("explain", *options, env={"KEY": SECRET}))
