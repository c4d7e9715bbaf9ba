"""Models of the parts of GitHub's replies and webhooks that Poolkeeper reads."""

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field


class Shape(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, hide_input_in_errors=True)


class Label(Shape):
    name: str


class Runner(Shape):
    id: int
    name: str
    status: str
    busy: bool
    labels: list[Label]

    @property
    def online(self) -> bool:
        return self.status == "online"


class RunnerPage(Shape):
    total_count: int
    runners: list[Runner]


class Registration(Shape):
    runner: Runner
    encoded_jit_config: str = Field(min_length=1, repr=False)


class Group(Shape):
    # GitHub describes the ID as a number, not an integer.
    id: int = Field(strict=False)
    name: str


class GroupPage(Shape):
    runner_groups: list[Group]


class InstallationToken(Shape):
    token: str = Field(pattern=r"^[!-~]+$", repr=False)
    expires_at: AwareDatetime


class Run(Shape):
    id: int


class RunPage(Shape):
    workflow_runs: list[Run]


class Job(Shape):
    id: int = Field(ge=0, lt=2**63)
    status: str
    labels: list[str]

    @property
    def queued(self) -> bool:
        return self.status == "queued"


class JobPage(Shape):
    jobs: list[Job]


class Repository(Shape):
    full_name: str


class Enterprise(Shape):
    slug: str


class JobEvent(Shape):
    action: str
    workflow_job: Job
    repository: Repository
    enterprise: Enterprise | None = None
