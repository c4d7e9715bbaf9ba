"""Watches a namespace from outside the operator, and remembers every state of it."""

from collections import defaultdict


def version(obj):
    """Pods and Workers share one etcd, so this orders changes across the two."""
    return int(obj["metadata"]["resourceVersion"])


class History:
    """A watch's sink."""

    def __init__(self):
        self.states = defaultdict(list)
        self.current = {}
        self.is_connected = False

    async def replace(self, pages):
        listed = [obj async for page in pages for obj in page["items"]]
        self.current = {}
        for obj in listed:
            self.put(obj)

    def put(self, obj):
        self.current[obj["metadata"]["uid"]] = obj
        self.states[obj["metadata"]["name"]].append(obj)

    def remove(self, obj):
        self.current.pop(obj["metadata"]["uid"], None)
        self.states[obj["metadata"]["name"]].append(obj | {"gone": True})

    def connected(self):
        self.is_connected = True

    def disconnected(self, error):
        self.is_connected = False

    def timeline(self):
        return sorted((state for states in self.states.values() for state in states), key=version)


def is_ending(pod):
    return "deletionTimestamp" in pod["metadata"] or "gone" in pod


def killed_while_busy(pods, workers):
    """The names of pods whose deletion began while their worker had claims."""
    killed = set()
    for name, states in pods.states.items():
        if ending := next(filter(is_ending, states), None):
            record = workers.states.get(ending["metadata"]["uid"], ())
            before = [state for state in record if version(state) < version(ending)]
            if before and before[-1]["spec"]["claims"] and before[-1]["spec"]["state"] != "Lost":
                killed.add(name)
    return killed
