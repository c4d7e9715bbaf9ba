import json

import pytest

from poolkeeper.cli.manifests.documents import LARGEST_FILE, DocumentError, read_manifests

POOL = {"kind": "WorkerPool", "metadata": {"name": "é", "labels": {"since": "2030-01-01"}}}
YAML = "kind: WorkerPool # a comment\nmetadata:\n  name: é\n  labels: {since: 2030-01-01}\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def read(tmp_path, content):
    file = tmp_path / "pool.yaml"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_manifests(str(file))


@pytest.mark.parametrize(
    "content",
    [
        YAML,
        f"---\n# nothing\n---\n{YAML}---\n",
        YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        YAML.encode("utf-16"),
        json.dumps(POOL, indent="\t"),
        json.dumps({"kind": "List", "items": [POOL]}),
    ],
)
def test_a_file_is_read_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content) == [POOL]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a: 1\nb: [hunter2\nc: 2", "pool.yaml:3: "),
        ("name: {{ .Values.name }}", "Helm template"),
        ("just words", "not a Kubernetes object"),
        (YAML.encode("latin-1"), "neither UTF-8"),
        ("a: \0", "characters"),
        ('{"a": "\\ud83d"}', "JSON cannot hold"),
        ("a: !!set {b}", "JSON cannot hold"),
        (BOMB, "expand too far"),
        ("a: &a [*a]", "expand too far"),
        ("#" * (LARGEST_FILE + 1), "larger than 5 MB"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(DocumentError, match=cause) as refusal:
        read(tmp_path, content)
    assert "hunter2" not in str(refusal.value)


def test_json_escapes_and_numbers_are_read_as_kubectl_reads_them(tmp_path):
    (found,) = read(tmp_path, '{"text": "\\ud83d\\udd27", "replicas": 3.0, "big": 1e3}')
    assert repr(found) == repr({"text": "🔧", "replicas": 3, "big": 1000})
