import pytest

from poolkeeper.activities.clusters.errors import KubeError


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ('env[0].value: Invalid value: "hunter2": may not be set', "may not be set"),
        ('data[key]: Invalid value: "a\\"hunter2": too long', "too long"),
        ('spec.template: Invalid value: {"env":[{"value":"hunter2"}]}: is immutable', "immutable"),
        ('spec: Invalid value: core.PodSpec{Value:"hunter2"}: is immutable', "immutable"),
        (".env.value: expected string, got &value.valueUnstructured{Value:hunter2}", "string"),
    ],
)
def test_an_error_keeps_its_cause_and_drops_the_input_that_it_quotes(message, kept):
    shown = str(KubeError(422, message))
    assert kept in shown and "hunter2" not in shown
