"""A provider gets the same request from a sealed pi as from an open one."""

import json

from pibox.project.config import providers
from tests.support.project import AGENT, findings
from tests.support.replies import WORDS
from tests.support.sealed import AZURE, BEDROCK, comparable, inside, status_of, talk

ARN = "arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile/abc123"
WITH_KEYS = [name for name in providers.sealable() if name != "openai-codex"]
SSO = """[profile work]
sso_session = work
sso_account_id = 123456789012
sso_role_name = Role
region = eu-west-1
[sso-session work]
sso_start_url = https://work.example.com/start
sso_region = eu-west-1
"""


def test_for_every_provider_and_api_over_two_turns(to_seal, internet, gateway):
    box, variables = to_seal, sorted({providers.usual_variable(name) for name in WITH_KEYS})
    box.env |= {name: f"sk-the-real-{name}" for name in variables}
    box.env |= {"AZURE_OPENAI_BASE_URL": AZURE, "AWS_REGION": "eu-west-1"}
    own = {"models": [{"id": ARN}]}
    box.seed({".pi/agent/models.json": {"providers": {"amazon-bedrock": own}}})
    passed = f"[box]\npass_env = {[*variables, 'AZURE_OPENAI_BASE_URL', 'AWS_REGION']}\n"
    wanted = [*WITH_KEYS, ["amazon-bedrock", ARN]]

    box.local(passed + f'env.HTTPS_PROXY = "http://{gateway}:{internet.server_port}"\n')
    said = talk(box, *wanted)
    assert {each["provider"] for each in said} == set(WITH_KEYS)
    assert [each for each in said if each["said"] != [WORDS, WORDS]] == []
    when_open, internet.asked = comparable(internet.asked), []
    assert any("%2Fabc123" in each["url"] for each in when_open)

    urls = {"amazon-bedrock": f'url = "{BEDROCK}"', "azure": f'url = "{AZURE}"'}
    tables = "".join(f"[seal.providers.{name}]\n{urls.get(name, '')}\n" for name in WITH_KEYS)
    box.local(f'{passed}[seal]\nproxy = "{internet.url}"\n{tables}')
    assert "the-real" not in inside(box, "env")
    assert talk(box, *wanted) == said
    pairs = zip(comparable(internet.asked), when_open, strict=True)
    assert [
        (opened["url"], {*sealed.items()} ^ {*opened.items()}) for sealed, opened in pairs if sealed != opened
    ] == []

    models = json.loads(box.sh(f"cat {AGENT}/models.json"))
    models["providers"]["amazon-bedrock"]["models"][0]["baseUrl"] = BEDROCK
    box.put(f"{AGENT}/models.json", models)
    assert ARN in findings(box.json("verify"), "warn")["seal.gateway_keys", "seal"]


def test_aws_sso_works_through_its_group(to_seal, internet):
    cached = {"accessToken": "from-sso", "expiresAt": "2099-01-01T00:00:00Z"}
    box = to_seal.local(f'[box]\nenv.AWS_PROFILE = "work"\n[seal]\nproxy = "{internet.url}"\n')
    box.pibox("up")
    box.put("~/.aws/config", SSO)
    box.put("~/.aws/sso/cache/$(printf work | sha1sum | cut -c-40).json", cached)
    assert status_of(box, "https://portal.sso.eu-west-1.amazonaws.com/") == "000" and not internet.asked
    box.pibox("allow", "@aws:eu-west-1")
    assert talk(box, "amazon-bedrock")[0]["said"] == [WORDS, WORDS]
    assert "AKIAFROMSSO" in internet.asked[-1].headers["authorization"]
    assert status_of(box, "http://s3.eu-west-1.amazonaws.com/") == "403"
