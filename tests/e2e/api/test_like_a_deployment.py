"""What a Deployment accepts, a pool accepts."""

import asyncio

from hypothesis import example, given, settings
from hypothesis import strategies as st

from poolkeeper.activities.clusters.client import KubeClient
from poolkeeper.api.kinds import CONFIG_MAP, CONTROLLER_REVISION, DEPLOYMENT
from support.pools import SETTINGS, entry, template
from support.waiting import eventually

# The characters that JSON and YAML treat differently are too few for chance to find them.
TRICKY = "\x00\t\n\r\x1b\"'#/:<?\\\x7f\x80\x85\x9f\xa0\u2028\u2029\ufeff\ufffe\uffff🚀\U0010ffff "
texts = st.text(st.characters(codec="utf-8") | st.sampled_from(TRICKY))


def test_any_text_arrives_unchanged(stack):
    with asyncio.Runner() as runner:
        client = runner.run(KubeClient.connect(stack.clusters[0].kubeconfig))

        @settings(max_examples=50)
        @given(st.dictionaries(texts, texts))
        @example({character: f" {character} " for character in TRICKY})
        @example({"<<": "null", "\\ud83d\\ude80": "--- 0x1", "yes": "~"})
        @example({character * n: "" for character in "k🚀\x85" for n in (171, 1022, 1023, 5000)})
        def check(data):
            kind = CONTROLLER_REVISION  # Its data may have any keys.
            body = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": "text"}}
            body |= {"revision": 1, "data": {"text": data}}
            applied = runner.run(client.apply(kind, "default", body, dry_run=True))
            assert applied["data"]["text"] == data

        try:
            check()
        finally:
            runner.run(client.close())


async def test_a_pool_runs_with_an_emoji_and_with_repeated_entries(harness):
    env = [{"name": "A", "value": "1"}, {"name": "A", "value": "🚀"}]
    ports = [{"containerPort": 80, "name": name} for name in ("http", "metrics")]
    repeating = template(env=env, ports=[*ports, {"containerPort": 80}])
    repeating["spec"] |= {
        "imagePullSecrets": [{"name": "pull"}] * 2,
        "hostAliases": [{"ip": "127.0.0.2", "hostnames": [name]} for name in "ab"],
    }
    resource = entry(body=SETTINGS | {"data": {"motto": "🚀"}})
    pool = await harness.settled_pool(template=repeating, resources=[resource])

    (pod,) = await pool.pods()
    container = pod["spec"]["containers"][0]
    assert container["env"][3:] == env[1:]
    assert container["ports"] == [port | {"protocol": "TCP"} for port in ports]
    assert pod["spec"]["hostAliases"] == [{"ip": "127.0.0.2", "hostnames": ["a", "b"]}]
    assert (await harness.get(CONFIG_MAP, "crew-settings"))["data"] == {"motto": "🚀"}

    # A repair applies the ports again, and must leave them as they are.
    (before,) = await pool.owned(DEPLOYMENT)
    await harness.patch(
        DEPLOYMENT, before, {"spec": {"strategy": {"rollingUpdate": {"maxSurge": 9}}}}
    )

    async def is_repaired():
        return (await pool.owned(DEPLOYMENT))[0]["spec"] == before["spec"]

    await eventually(is_repaired)
    await pool.settled()
    await pool.has_exactly([pod])
