import shlex

import pytest

from stockade.run import labels


@pytest.mark.parametrize(
    ("line", "label"),
    [
        ("/usr/bin/claude -p 'fix it'", "claude -p ..."),
        ("npm run build", "npm run build"),
        ("python3 job.py --api-key=abc --fast", "python3 job.py --api-key --fast"),
        ("mysql -pswordfish swordfish", "mysql ..."),
        ("login --password test", "login --password ..."),
        ("curl https://me:pw@example.test/ -H 'Authorization: x'", "curl ... -H ..."),
        ("/bin/sh -c -- 'KEY=abc ./job.py'", "sh -c ... ./job.py"),
        ("/bin/sh -c -- 'sh job.py'", "sh -c sh job.py"),
        ("a" + " -v" * 20, "a" + " -v" * 8 + " ..."),
    ],
)
def test_only_words_that_cannot_be_secrets_are_kept(tmp_path, line, label):
    (tmp_path / "job.py").touch()
    assert labels.of(shlex.split(line), str(tmp_path)) == label
