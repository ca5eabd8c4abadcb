# Claude Code on Amazon Bedrock, in $AWS_REGION. Your AWS keys stay outside.
version: 1
extends: [claude]
network:
  trusted: &hosts
    - "bedrock-runtime.${AWS_REGION}.amazonaws.com:443"
    - "bedrock.${AWS_REGION}.amazonaws.com:443"  # the list of inference profiles
    - {host: "${ANTHROPIC_BEDROCK_BASE_URL?}"}
credentials:
  - {name: AWS_SECRET_ACCESS_KEY, kind: aws, hosts: *hosts, exclusive: true}
env:
  pass: [ANTHROPIC_BEDROCK_BASE_URL]
  set:
    CLAUDE_CODE_USE_BEDROCK: 1
