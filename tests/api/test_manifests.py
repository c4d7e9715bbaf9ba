from pathlib import Path

import pytest

from poolkeeper.api import manifests

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.mark.parametrize("name", ["crds", "guard"])
def test_deploy_is_up_to_date(name):
    generated = manifests.to_yaml(getattr(manifests, name)())
    assert (DEPLOY / f"{name}.yaml").read_text() == generated, "run `make manifests`"


def test_every_field_is_described():
    def undescribed(schema, path):
        for name, child in schema.get("properties", {}).items():
            if "description" not in child:
                yield f"{path}.{name}"
            inner = child.get("items") or child.get("additionalProperties") or child
            yield from undescribed(inner, f"{path}.{name}")

    for crd in manifests.crds():
        schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        assert list(undescribed(schema, "")) == [".apiVersion", ".kind", ".metadata"]
