def test_a_deployments_autoscaler_scales_the_pool(run, samples, sample):
    result = run(samples / "deployment.yaml")
    (entry,) = result.pool["resources"]
    assert entry.get("scope", "Pool") == "Pool"
    assert entry["template"]["spec"] == sample("deployment.yaml")[1]["spec"] | {
        "scaleTargetRef": {}
    }
    assert result.pool["replicas"] == 4
    assert result.pool["rollout"] == {"maxSurge": 0, "maxUnavailable": "25%"}
    assert result.pool["template"]["metadata"] == {"labels": {"app": "encoder"}}
    assert result.says("skipped", "Service encoder")


def test_a_scaled_object_is_carried_over_and_the_autoscaler_that_it_created_is_not(run, sample):
    deployment, made, _ = sample("deployment.yaml")
    deployment["spec"]["strategy"] = {"type": "Recreate"}
    made["metadata"]["ownerReferences"] = [{"kind": "ScaledObject", "name": "encoder"}]
    keda = {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledObject",
        "metadata": {"name": "encoder"},
        "spec": {"scaleTargetRef": {"name": "encoder"}, "triggers": [{"type": "cron"}]},
    }
    result = run(deployment, made, keda)
    assert [entry["template"]["kind"] for entry in result.pool["resources"]] == ["ScaledObject"]
    assert result.pool["rollout"] == {"maxSurge": 0, "maxUnavailable": "100%"}
