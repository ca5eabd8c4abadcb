"""`kind: aws`: boto3 and Claude Code, against services that check signatures."""

import json
import subprocess
import sys

import pytest

from support import aws, searching, system
from support.aws import ID, SECRET
from support.box import STOCKADE, never_ran, ok, refused
from support.claude import installed
from support.memory import peak_memory
from support.network import Web
from support.rules import profile

NAME = "AWS_SECRET_ACCESS_KEY"
CLIENT = """
    import boto3, botocore.config, gzip, os, time, urllib.request
    def client(name, s3={}, **keys):
        config = botocore.config.Config(signature_version="s3v4" if name == "s3" else None, s3=s3)
        return boto3.client(name, config=config, **keys)
    def attempt(call):
        try:
            print(call())
        except Exception as error:
            print(*map(error.response["Error"].get, ("Code", "Message")))
"""


@pytest.fixture
def account():
    return aws.Account()


def prepare(box, network, serve, account, **keys):
    server = serve(aws.s3_and_sts(account), tls=True)
    box.env |= {"AWS_ENDPOINT_URL": server.url, "AWS_CA_BUNDLE": network.certificate}
    box.env |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_MAX_ATTEMPTS": "1"}
    text = f"[default]\naws_access_key_id = {ID}\naws_secret_access_key = {SECRET}\n"
    box.write(box.home / ".aws/credentials", text)
    box.write(box.home / ".aws/config", "[default]\nregion = eu-north-1\n")
    credential = {"name": NAME, "kind": "aws", "hosts": [server.target], **keys}
    return profile(box, network, allow=[server.target], credentials=[credential], env={"pass": "*"})


def test_boto3_works_with_placeholders(box, network, serve, account):
    source = """
    s3, odd = client("s3"), dict(Bucket="b", Key="a b/../ü+%2F=&.txt")
    print(s3.meta.region_name)
    s3.put_object(**odd, Body=b"one", Metadata={"note": "two  spaces"})
    print(s3.get_object(**odd)["Body"].read())
    print(len(s3.list_objects_v2(Bucket="b", Prefix="a b/")["Contents"]))
    print(urllib.request.urlopen(s3.generate_presigned_url("get_object", odd)).read())
    hashing = client("s3", {"payload_signing_enabled": True})
    hashing.put_object(Bucket="b", Key="z", Body=gzip.compress(b"two"), ContentEncoding="gzip")
    print(gzip.decompress(s3.get_object(Bucket="b", Key="z")["Body"].read()))
    print(client("sts").get_caller_identity()["Account"])
    attempt(lambda: client("sts").get_session_token())
    for key in (os.environ["AWS_ACCESS_KEY_ID"], "X"):
        other = client("s3", aws_access_key_id=key, aws_secret_access_key="x")
        attempt(lambda: other.get_object(**odd))
    """
    run = searching.python(box, CLIENT + source, *prepare(box, network, serve, account))
    lines = searching.search(box, run, lambda: [*account.secrets(), ID], NAME)
    assert lines[:6] == ["eu-north-1", "b'one'", "1", "b'one'", "b'two'", "1"]
    assert "sts:GetSessionToken would bring real credentials into the sandbox" in lines[6]
    assert [line.split()[0] for line in lines[6:]] == [*["AccessDenied"] * 2, "InvalidAccessKeyId"]
    assert account.used == [ID] * 7 and len(account.keys) == 1
    *signed, minting, forged, strange = box.events("request")
    assert {event["credential"] for event in signed} == {NAME} and not strange["credential"]
    assert 'reveal: ["sts:GetSessionToken"]' in minting["hint"]
    assert "not one that the placeholders make" in forged["reason"]


def test_the_session_token_is_not_in_a_complaint_about_a_signature(
    user_box, network, serve, account, monkeypatch
):
    class Complains(Web):
        def respond(self):
            """S3 shows the text that it expected to be signed, also in hexadecimal."""
            text = f"{self.path} {self.headers['X-Amz-Security-Token']}".encode()
            self.reply(text.hex(" ").encode(), status=403)

    monkeypatch.setattr(aws, "s3_and_sts", lambda _: Complains)
    key, secret, token, _ = account.mint()
    source = """
    import urllib3
    s3, where = client("s3"), dict(Bucket="b", Key="k")
    s3.meta.events.register("before-parse", lambda response_dict, **_: print(response_dict["body"]))
    attempt(lambda: s3.get_object(**where))
    print(urllib3.request("GET", s3.generate_presigned_url("get_object", where)).data)
    """
    env = {"AWS_ACCESS_KEY_ID": key, NAME: secret, "AWS_SESSION_TOKEN": token}
    options = prepare(user_box, network, serve, account)
    said = ok(user_box.run(*options, sys.executable, "-c", f"if 1:{CLIENT}{source}", env=env))
    assert (said.count(b"/b/k".hex(" ")), said.count(b"Session".hex(" "))) == (2, 0)


@pytest.mark.slow
def test_temporary_keys_are_renewed_and_never_shown(user_box, network, serve):
    box, account = user_box, aws.Account(lasts=4)
    options = prepare(box, network, serve, account)
    role = (
        "[profile job]\nrole_arn = arn:aws:iam::123456789012:role/job\nsource_profile = default\n"
    )
    box.write(box.home / ".aws/config", role + "region = us-east-1\n")
    source = """
    sts = client("sts")
    for pause in (4, 0):
        print(set(sts.get_caller_identity()["UserId"])); time.sleep(pause)
    """
    run = searching.python(box, CLIENT + source, *options, env={"AWS_PROFILE": "job"})
    assert searching.search(box, run, account.secrets, NAME) == ["{'*'}"] * 2
    assert len({key for key in account.used if key != ID}) == 2


@pytest.mark.slow
def test_keys_in_variables_stay_out_and_a_rule_can_reveal_new_ones(
    user_box, network, serve, account
):
    box = user_box
    options = prepare(box, network, serve, account, reveal=["sts:getsessiontoken"], exclusive=True)
    key, secret, token, _ = account.mint()
    env = {"AWS_ACCESS_KEY_ID": key, NAME: secret, "AWS_SESSION_TOKEN": token, "COPY": token}
    source = """
    print(client("sts").get_session_token()["Credentials"]["AccessKeyId"])
    role = "arn:aws:iam::123456789012:role/a"
    attempt(lambda: client("sts").assume_role(RoleArn=role, RoleSessionName="ab"))
    attempt(lambda: client("s3", aws_access_key_id="X", aws_secret_access_key="x").list_buckets())
    """
    run = searching.python(box, CLIENT + source, *options, env=env)
    lines = searching.search(box, run, lambda: [key, secret, token], NAME)
    assert lines[0] == list(account.keys)[2] and "sts:AssumeRole would" in lines[1]
    assert "is exclusive" in box.events("request")[-1]["reason"] and account.used == [key]


@pytest.mark.slow
def test_a_multipart_upload_larger_than_the_gateways_memory(user_box, network, serve, account):
    source = """
    import hashlib
    s3, sums = client("s3"), []
    with open("/var/tmp/large", "wb") as file:
        for _ in range(64):
            file.write(part := os.urandom(8 << 20)); sums.append(hashlib.sha256(part).hexdigest())
    s3.upload_file("/var/tmp/large", "b", "large")
    print(s3.get_object(Bucket="b", Key="large")["Body"].read().decode().split() == sums)
    """
    run = searching.python(user_box, CLIENT + source, *prepare(user_box, network, serve, account))
    assert run.stdout.readline() == "True\n", run.communicate()
    [gateway] = [
        p
        for p, (up, name) in system.descendants(run.pid).items()
        if (up, name) == (run.pid, "stockade-net")
    ]
    assert peak_memory(gateway) < 128 << 20  # a quarter of the upload


def test_the_keys_come_from_nothing_that_a_sandbox_could_write(user_box, network, serve, account):
    box = user_box
    options = prepare(box, network, serve, account)
    (box.home / ".aws/credentials").unlink()
    refused(never_ran(box.run(*options, "true")), "botocore finds no AWS keys")
    answer = json.dumps({"Version": 1, "AccessKeyId": ID, "SecretAccessKey": SECRET})
    for folder in (box.project, box.outside):
        program = box.script(folder / "keys", f"touch {folder}/ran; echo '{answer}'")
        box.write(box.home / ".aws/config", f"[default]\ncredential_process = {program}\n")
        done = box.run(*options, "true")
        if folder == box.project:
            refused(done, f"{program} lies where a sandbox can write")
    assert ok(done) == "" and (box.outside / "ran").exists() and not (box.project / "ran").exists()
    env = {"AWS_CONFIG_FILE": box.write("config", "").name}
    refused(box.run(*options, "true", env=env), "config lies where a sandbox can write")


@pytest.mark.slow
def test_without_botocore_the_run_names_the_extra(user_box, network, serve, account):
    options = prepare(user_box, network, serve, account)
    start = "import sys; sys.modules['botocore'] = None; from stockade.cli import main; main()"
    refused(user_box.host(sys.executable, "-c", start, "run", *options, "true"), "stockade[aws]")


def test_only_the_credentials_own_hosts_get_a_signature(user_box, network, serve, account):
    other = serve(Web, "other.test", tls=True)
    options = (*prepare(user_box, network, serve, account), "--allow-host", other.target)
    keys = '--aws-sigv4 aws:amz:eu-north-1:sts -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY"'
    script = f"curl -s {keys} -d Action=GetCallerIdentity $AWS_ENDPOINT_URL {other.url}"
    assert "<Account>1</Account>" in ok(user_box.sh(script, *options))
    assert "Credential=AKIA" in (sent := other.seen[0][2]["Authorization"]) and ID not in sent


@pytest.fixture
def claude(user_box):
    yield from installed(user_box)


@pytest.mark.slow
def test_claude_code_on_bedrock(user_box, network, serve, account, claude):
    box = user_box
    prepare(box, network, serve, account)
    steps = [("Bash", {"command": f"echo ${NAME} > seen; until [ -e go ]; do sleep 0.1; done"})]
    server = serve(aws.bedrock(account, steps), tls=True)
    env = {"AWS_REGION": "eu-north-1", "ANTHROPIC_BEDROCK_BASE_URL": server.url}
    env |= {"ANTHROPIC_API_KEY": None, "AWS_ENDPOINT_URL": None}
    options = ("-p", "claude-bedrock", *profile(box, network), "--fail-on-block")
    words = ("claude", "-p", "--dangerously-skip-permissions", "Go")
    run = box.start(STOCKADE, "run", *options, *words, env=env, stdin=subprocess.DEVNULL)
    seen = box.project / "seen"
    system.until(lambda: run.poll() is not None or (seen.exists() and seen.read_text()), 60)
    assert run.poll() is None, run.communicate()
    placeholder = seen.read_text().strip()
    assert searching.found(box, run, [SECRET, ID, placeholder]) == {placeholder}
    box.write("go")
    assert (run.communicate(), run.returncode) == (("All done.\n", ""), 0)
    assert len(account.used) == len(server.seen) >= 2
