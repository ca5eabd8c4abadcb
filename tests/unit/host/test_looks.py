"""Which values of an agent's settings are taken for secrets."""

import pytest

from stockade.host.setup import looks


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MODE", "fast"),
        ("MAX_THINKING_TOKENS", "31999"),
        ("ANTHROPIC_MODEL", "claude-sonnet-4-5-20250929"),
        ("JIRA_URL", "https://acme123corp.atlassian.test/"),
        ("AUTH_URL", "https://id.test"),
        ("GITHUB_TOKEN", "${GITHUB_TOKEN}"),
        ("Authorization", "Bearer {env:KEY}"),
        ("KEY_FILE", "/etc/passwd"),
        ("USE_AUTH", "true"),
        ("NODE_OPTIONS", "--max-old-space-size=4096"),
        ("Accept", "application/json"),
    ],
)
def test_a_setting_is_carried(name, value):
    assert not looks.secret_value(name, value)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PGPASSWORD", "horse"),
        ("DB_PASS", "1234"),
        ("apiKey", "word"),
        ("accessTokenValue", "word"),
        ("X", "hunter2"),
        ("X", "aBcDeFgHiJkLmNoP"),
        ("DATABASE_URL", "postgres://me:horse@db.test/app"),
        ("SENTRY", "https://0123abcd0123abcd0123abcd@o1.sentry.test/1"),
        ("HOOK", "https://hooks.test/services/T0001/B0002/abc123"),
        ("TOKEN", "${TOKEN:-horse}"),
        ("X", "${X:-sk-5f3c9d0a7b1e}"),
        ("HEADERS", '{"Authorization": "Bearer ntn_5f3c9d"}'),
        ("Cookie", "a=b"),
    ],
)
def test_a_secret_is_not(name, value):
    assert looks.secret_value(name, value)


@pytest.mark.parametrize(
    "line",
    [
        "npx -y @scope/server-github@2025.4.8",
        "uvx --from git+https://forge.test/a/b@0123456789abcdef0123456789abcdef01234567 b",
        "uvx --from git+ssh://git@forge.test/a/b b",
        'curl -H "Authorization: Bearer $TOKEN" https://a.test',
        "server --api-key ${KEY} --token-file /etc/passwd",
        "jq -r '.context_window.total_input_tokens'",
        "jq -r '.tool_input.file_path' | grep -q secret && echo 'Blocked: secret detected.'",
        "ccusage statusline --cost-source auto",
        "psql postgres://me:${PASSWORD}@db.test/app",
    ],
)
def test_a_command_is_carried(line):
    assert not looks.in_command(line)
    assert not looks.in_command(line.replace(" ", "\0"))


@pytest.mark.parametrize(
    "line",
    [
        "server --api-key abc-def-123",
        "server --token=abc-def-123",
        "server --password correcthorse",
        "TOKEN=abc-def-123 server",
        "server postgres://me:horse@db.test/app",
        'curl -H "Authorization: Bearer abc-def-123" https://a.test',
        "curl -u me:horse https://a.test",
        "curl https://hooks.test/services/T0/B0/Xy12Ab34Cd56Ef78Gh90Ij12",
        "https://mcp.test/sse?key=abc",
        "https://mcp.test/0f8fad5b-d9cb-469f-a165-70867728950e/sse",
    ],
)
def test_a_command_with_a_secret_is_not(line):
    assert looks.in_command(line)
    assert looks.in_command(line.replace(" ", "\0"))
