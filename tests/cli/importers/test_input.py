import copy
import json
import re
from pathlib import Path

import pytest
import yaml

from poolkeeper.cli.importers.convert import convert
from poolkeeper.cli.importers.inputs import Options
from poolkeeper.cli.importers.notes import Level
from poolkeeper.cli.manifests import yaml_text
from poolkeeper.cli.manifests.documents import LARGEST_FILE, Document, read_manifests

SAMPLES = sorted((Path(__file__).parent / "samples").iterdir())
MERGES = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60)
)
NESTED_ALIASES = "a0: &a0 1\n" + "".join(
    f"a{n + 1}: &a{n + 1} {'[' * 90}*a{n}{']' * 90}\n" for n in range(5)
)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: re.sub(r"(?m): (\d+)$", r': "\1"', text).replace('ble: "1"', "ble: 1"),
        lambda text: text.replace("---\n", "...\n--- # next\n\ufeff"),
        lambda text: "\n".join(map(json.dumps, yaml.safe_load_all(text))),
        lambda text: json.dumps(
            {"kind": "List", "items": [*yaml.safe_load_all(text)]}, indent="\t"
        ),
    ],
)
def test_the_result_does_not_depend_on_how_a_file_was_saved(run, samples, save):
    file = samples / "worker-deployment.yaml"
    assert run("-", stdin=save(file.read_text("utf-8"))).out == run(file).out


def test_a_folder_is_searched_and_its_files_find_each_other(run, sample, samples, tmp_path):
    for index, document in enumerate(sample("worker-deployment.yaml")):
        (tmp_path / str(index)).mkdir()
        (tmp_path / str(index) / "object.yml").write_text(yaml.safe_dump(document))
    for ignored in (".hidden.yaml", "README.md"):
        (tmp_path / ignored).write_text("{{ broken")
    (tmp_path / "words.json").write_text('["not", "objects"]')
    assert (
        run(tmp_path, tmp_path / "1/object.yml").pool
        == run(samples / "worker-deployment.yaml").pool
    )


def test_the_items_of_the_apis_own_list_have_its_kind(run, sample):
    item = {key: sample("deployment.yaml")[0][key] for key in ("metadata", "spec")}
    assert run({"apiVersion": "apps/v1", "kind": "DeploymentList", "items": [item]}).pool


def test_variables_are_kept_so_that_the_output_expands_as_the_input_would(run, samples):
    text = (samples / "worker-deployment.yaml").read_text("utf-8")
    text = text.replace("minReadySeconds", "replicas").replace("dns:///", "")
    values = {
        "replicas: 5": "replicas: ${N}",
        "rampPercentage: 50": "rampPercentage: ${PERCENT:-50}",
        "maxReplicas: 9": "maxReplicas: $MOST",
        "{task_type: Activity}": "{task_type: ${TYPE}}",
        'averageValue: "10"': 'averageValue: "${TARGET}"',
        "eu.example.test:7233": "${ADDRESS}",
        "orders:1.4.0": "orders:${TAG}",
    }
    expected = run(stdin=text).out
    for literal, variable in values.items():
        text = text.replace(literal, variable)
    result = run(stdin=text)
    assert result.says("warning", "${ADDRESS}", "${TAG}")
    expansions = {"${N}": "5", "${PERCENT:-50}": "50", "$MOST": "9", "${TYPE}": "Activity"}
    expansions |= {"${TARGET}": "10", "${ADDRESS}": "eu.example.test:7233", "${TAG}": "1.4.0"}
    output = result.out
    for variable, value in expansions.items():
        output = output.replace(variable, value)
    assert list(yaml.safe_load_all(output)) == list(yaml.safe_load_all(expected))


def test_scalars_mean_what_they_mean_to_kubectl():
    ((read, _),) = yaml_text.parse("[y, Off, 12:30, 0o17, 0644, 1e3, 2030-01-01, ~, '1', 1.5, 1_0]")
    assert read == [True, False, "12:30", 15, 420, 1000, "2030-01-01", None, "1", 1.5, 10]
    texts = {"texts": ["y", "N", "1e3", "0o17", "08", "", "null", "a\n b\n", " x", "é\u2028"]}
    assert yaml_text.parse(yaml_text.dump([texts]).decode())[0][0] == texts


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a: 1\n  b: 2\n", "bad.yaml:2: mapping values are not allowed"),
        ("a:\n\tb: 2\n", "bad.yaml:2: found character that cannot start any token; indent with"),
        ("a: 1\nb: 2\na: 3\n", "bad.yaml:3: it repeats the key of line 1"),
        ('{\n"a": 1\n"b": 2}', "bad.yaml:3: "),
        ("a: 1\nb: {{ .Values.b }}\n", "bad.yaml:2: it is a Helm template"),
        ("{{- if true }}\na: 1\n{{- end }}\n", "bad.yaml:1: it is a Helm template"),
        ('a: "{{temporal_namespace}}"\nb: [\n', "bad.yaml:3: did not find"),
        ("```yaml\na: 1\n```\n", "remove the Markdown fence"),
        ("a:\xa01\nb: 2\n", "no-break space"),
        (MERGES, "expand too far"),
        ("a: &a " + "x" * 100_000 + "\nb: [" + "*a, " * 100 + "]", "bad.yaml:2: its aliases"),
        ("[" * 100_000, "more than 100 levels"),
        ("a: " + "[" * 101, "bad.yaml:1: it is nested more than 100 levels"),
        (NESTED_ALIASES, "bad.yaml:3: it is nested more than 100 levels"),
        ("#" * (LARGEST_FILE + 1), "larger than 5 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_one_unreadable_file_is_named_and_nothing_is_printed(
    run, samples, tmp_path, content, message
):
    (tmp_path / "bad.yaml").write_text(content)
    result = run(samples / "deployment.yaml", tmp_path, code=1)
    assert message in result.err and not result.out


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (
            "deployment.yaml",
            "encoder:5",
            "encoder:{{ .Values.tag }}",
            "image: it is a Helm template",
        ),
        ("deployment.yaml", "replicas: 4", "replicas: many", ":6: Deployment encoder: spec.repl"),
        ("deployment.yaml", "VERBOSE", "POOLKEEPER_POOL", "is Poolkeeper's to set"),
        ("worker-deployment.yaml", "30m", "1d", "scaledownDelay: must be a duration"),
        ("worker-deployment.yaml", "rampPercentage: 50", "rampPercentage: 2", "rises"),
        ("worker-deployment.yaml", "dns:///", "https://", "hostPort: must be HOST:PORT"),
        ("worker-deployment.yaml", "Progressive", "Slowly", "spec.rollout.strategy"),
        ("cluster-export.json", '"replicas": 2', '"replicas": "N/A"', "<stdin>:21: "),
        ("scale-set.yaml", "namespace: ci", "namespace: YOUR_NAMESPACE", "a Kubernetes name"),
        ("scale-set.yaml", "minRunners: 2", "minRunners: 21", "cannot exceed maxRunners"),
        ("values-docker.yaml", "https://github.com/example-org/app", '""', "is missing"),
    ],
)
def test_an_object_that_cannot_be_converted_is_named(run, samples, file, old, new, message):
    result = run(stdin=(samples / file).read_text("utf-8").replace(old, new), code=1)
    assert result.says("error", message) and not result.out


def test_finding_nothing_or_two_of_a_name_is_an_error(run, sample, tmp_path):
    deployment, scaler, service = sample("deployment.yaml")
    assert run(scaler, service, code=1).says("error", "nothing to import")
    assert run(tmp_path / "absent.yaml", code=1).says("error", "absent.yaml", "No such file")
    assert run(deployment | {"apiVersion": None}, code=1).says("warning", "Deployment.apps")
    other = deployment | {"spec": deployment["spec"] | {"replicas": 1}}
    assert run(deployment, other, code=1).says("error", "its duplicate")
    assert run(deployment, deployment).pool


def places(value, at=()):
    yield at, value
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from places(item, (*at, key))


def converted_with(objects, at, value):
    holder = edited = copy.deepcopy(objects)
    for step in at[:-1]:
        holder = holder[step]
    holder[at[-1]] = value
    return convert([Document(body, "file", {}) for body in edited], Options())


@pytest.mark.parametrize("file", SAMPLES, ids=lambda file: file.name)
def test_an_unknown_field_is_carried_over_or_named(file):
    objects = read_manifests(str(file))
    for at, value in places(objects):
        if not isinstance(value, dict):
            continue
        manifests, notes = converted_with(objects, (*at, "novelty"), "x")
        subject = f"{objects[at[0]].get('kind')} {objects[at[0]].get('metadata', {}).get('name')}"
        # What is dropped whole is named by its outermost field.
        outer = [".".join(map(str, at[1:end])) for end in range(2, len(at) + 1)]
        named = {part for note in notes for part in note.text.split(": ")[0].split(", ")}
        assert (
            "novelty" in f"{manifests} {notes}"
            or any(note.level is Level.SKIPPED and note.subject == subject for note in notes)
            or named.intersection(outer)
        ), at


@pytest.mark.parametrize("file", SAMPLES, ids=lambda file: file.name)
def test_a_value_of_any_shape_in_any_place_gives_a_pool_or_a_reason(file):
    objects = read_manifests(str(file))
    for at, _ in places(objects):
        for value in (None, "x", -1, [None], [[1]], {"a": {}}) if len(at) > 1 else ():
            manifests, notes = converted_with(objects, at, value)
            assert manifests or any(note.level is not Level.DROPPED for note in notes)


@pytest.mark.parametrize(
    "kind", ["DEPLOYMENT", "Deployment.", "\uff24eployment", " Deployment", None]
)
def test_a_mistyped_or_missing_kind_is_a_warning(run, sample, kind):
    deployment = sample("deployment.yaml")[0]
    assert run(deployment | {"kind": kind}, code=1).says("warning", "is skipped", "kind")
