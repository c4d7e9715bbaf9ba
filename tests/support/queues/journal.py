"""What the workers' jobs have logged."""

import itertools
from collections import Counter

from support.waiting import eventually


class Journal:
    def __init__(self, folder):
        self.folder, self.sent, self._numbers = folder, [], itertools.count()
        (folder / "journal").touch()

    def new_job(self, seconds=None):
        """The arguments of a job. One without `seconds` runs until `finish`."""
        self.sent.append(f"canary-job-{next(self._numbers)}")
        return [str(self.folder), self.sent[-1], seconds]

    def finish(self, *names):
        for name in names:
            (self.folder / name).touch()

    def events(self, kind):
        """Each job with that event, its pod and the time."""
        lines = (line.split() for line in (self.folder / "journal").read_text().split("\n")[:-1])
        return [(name, pod, float(at)) for event, name, pod, at in lines if event == kind]

    def unfinished(self):
        return set(self.sent) - {name for name, *_ in self.events("end")}

    def running(self):
        """The pod of each job that has started and not ended."""
        unfinished = self.unfinished()
        return {name: pod for name, pod, _ in self.events("start") if name in unfinished}

    async def all_finished(self):
        def check():
            assert self.unfinished() == set()
            return True

        await eventually(check)

    def assert_each_ran_once(self):
        starts, ends = (Counter(job for job, *_ in self.events(e)) for e in ("start", "end"))
        assert starts == ends and set(starts.values()) == {1}, (
            starts - ends,
            starts.most_common(3),
        )
