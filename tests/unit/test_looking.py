"""doctor and usage, on what is broken."""

import json

import pytest

from tests.support.project import write_files


def test_doctor_goes_on_past_a_bad_config_and_no_engine(project):
    write_files(project.home, {".config/pibox/pibox.toml": "[bx]\n"})
    rows = {row["id"]: row for row in project.json("doctor", status=1)["checks"]}
    assert rows["config"]["message"].startswith("~/.config/pibox/pibox.toml:1: bx")
    assert (rows["engine"]["status"], rows["lock"]["status"]) == ("fail", "skip") and rows["engine"]["remedy"]
    write_files(project.home, {".config/pibox/pibox.toml": '[ssh]\nkeys = "mount"\n', "ca.pem": "nothing"})
    answer = project.json("doctor", status=1, env={"NODE_EXTRA_CA_CERTS": f"{project.home}/ca.pem"})
    found = {(row["id"], row["status"]) for row in answer["checks"]}
    assert found >= {("certificates", "warn"), ("ssh", "skip"), ("trust", "warn"), ("lock", "warn")}
    project.pibox("trust")
    assert ("ssh", "fail") in {(row["id"], row["status"]) for row in project.json("doctor", status=1)["checks"]}


def test_usage_reads_past_all_that_is_no_transcript(project, tmp_path):
    call = {"role": "assistant", "content": [{"type": "toolCall", "name": "t\ud83d"}, None]}
    entries = [{"type": "session", "id": "s"}, [], {"message": 1}, {"type": "message", "id": "1", "message": call}]
    lines = [json.dumps(entry) for entry in entries]
    text = "\ufeff" + "\r\n".join([*lines[:-1], '{"a": "' + "x" * 2**25 + '"}', "", lines[-1]])
    write_files(tmp_path / "logs", {"a.jsonl": text, "data.jsonl": lines[-1], "empty.jsonl": ""})
    answer = project.json("usage", tmp_path / "logs")
    assert (answer["transcripts"], answer["cut_off"]) == (1, 2)
    assert answer["tools"] == [{"name": "t?", "package": None, "calls": 1, "errors": 0, "offered": None}]
    project.json("usage", tmp_path / "absent", status=2)
    project.json("usage", tmp_path / "logs", "--since", "lately", status=2)


@pytest.mark.parametrize("indent", [None, 2])
def test_usage_says_that_a_transcript_is_one_json_array(project, tmp_path, indent):
    entries = [{"id": "s", "type": "session"}, {"type": "message", "id": "1"}]
    files = {"array.jsonl": json.dumps(entries, indent=indent), "good.jsonl": json.dumps(entries[0])}
    write_files(tmp_path / "logs", files | {"rows.jsonl": '[{"type": "row"}]'})
    answer = project.json("usage", tmp_path / "logs", status=1)
    assert (answer["transcripts"], answer["unreadable"]) == (1, [f"{tmp_path}/logs/array.jsonl"])
    assert "is one JSON array" in project.pibox("usage", tmp_path / "logs", status=1).stderr
