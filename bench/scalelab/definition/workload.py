"""The `[load]` table: what is asked for, and how fast."""

from typing import Annotated, Literal

from msgspec import Meta

from scalelab.definition.conversion import Record

MAX_DURATION_S = 3600
MAX_REQUESTS = 10_000_000
MAX_CONNECTIONS = 8000
MAX_BODY_BYTES = 20_000_000

Name = Annotated[str, Meta(pattern=r"\A[\w-]{1,64}\Z")]
Seconds = Annotated[float, Meta(gt=0, le=MAX_DURATION_S)]
Rate = Annotated[float, Meta(ge=0, le=100_000)]
Users = Annotated[int, Meta(ge=0, le=MAX_CONNECTIONS)]
Share = Annotated[float, Meta(ge=0, le=1)]
Path = Annotated[str, Meta(max_length=4000)]


class Call(Record, frozen=True, kw_only=True):
    """In the path, the headers and the body, `{key}` is a drawn key and `{n}` is the request's own number."""

    path: Path = ""
    method: Annotated[str, Meta(pattern=r"\A[A-Za-z]{1,20}\Z")] = "GET"
    headers: dict[str, str] = {}
    body: Annotated[str, Meta(max_length=1_000_000)] = ""
    expect_status: tuple[Annotated[int, Meta(ge=200, le=599)], ...] | Annotated[int, Meta(ge=200, le=599)] = ()
    expect_text: str = ""
    # Either is sent byte for byte. Reading a file puts the content of `body_file` in `body_base64`.
    body_file: Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")] = ""
    body_base64: bytes = b""
    placeholders: bool = True

    @property
    def line(self) -> str:
        """For the terminal alone: a path may hold a secret."""
        return f"{self.method.upper()} {self.path}"

    @property
    def expected_statuses(self) -> tuple[int, ...]:
        return (
            (self.expect_status,) if isinstance(self.expect_status, int) else self.expect_status or (*range(200, 300),)
        )

    def uses(self, placeholder: str) -> bool:
        return self.placeholders and any(placeholder in text for text in (self.path, self.body, *self.headers.values()))


class Request(Call, frozen=True, kw_only=True):
    name: Name = "request"
    weight: Annotated[float, Meta(gt=0, le=1e9)] = 1
    session: bool = False
    duplicate_share: Annotated[float, Meta(ge=0, lt=1)] = 0


class Sessions(Call, frozen=True, kw_only=True):
    """Opened before the load, by this call. Each user then carries the cookies that it set."""

    count: Annotated[int, Meta(ge=1, le=100_000)] = 100


class Keys(Record, frozen=True, kw_only=True):
    count: Annotated[int, Meta(ge=1, le=1_000_000)] = 50
    distribution: Literal["uniform", "zipf", "sweep"] = "uniform"
    exponent: Annotated[float, Meta(gt=0, le=10)] = 1
    hot_share: Share = 0


class Stage(Record, frozen=True, kw_only=True):
    duration_s: Seconds
    rate_rps: Rate | None = None
    users: Users | None = None
    ramp: bool = False

    @property
    def level(self) -> float:
        return self.rate_rps or self.users or 0


class Load(Call, frozen=True, kw_only=True):
    rate_rps: Rate | None = None
    users: Users | None = None
    think_ms: Annotated[float, Meta(ge=0, le=600_000)] = 0
    duration_s: Seconds | None = None
    stages: Annotated[tuple[Stage, ...], Meta(max_length=100)] = ()
    arrivals: Literal["even", "poisson"] = "even"
    warmup_s: Annotated[float, Meta(ge=0, le=600)] = 1
    deadline_ms: Annotated[float, Meta(ge=1, le=600_000)] = 2000
    connections: Annotated[int, Meta(ge=1, le=MAX_CONNECTIONS)] | None = None
    requests: Annotated[tuple[Request, ...], Meta(max_length=100)] = ()
    keys: Keys = Keys()
    sessions: Sessions | None = None

    @property
    def mix(self) -> tuple[Request, ...]:
        own = {field: getattr(self, field) for field in Call.__struct_fields__}
        return self.requests or (Request(**own, session=self.sessions is not None),)

    @property
    def names(self) -> list[str]:
        """Of the mix. Where several requests have no name, each is known by its position."""
        names = [request.name for request in self.mix]
        return [name if names.count(name) == 1 else f"{name}-{place}" for place, name in enumerate(names, 1)]

    @property
    def host(self) -> str | None:
        """The first Host header that the file gives."""
        headers = (header for request in self.mix for header in request.headers.items())
        return next((fill(value, 1, 0) for name, value in headers if name.lower() == "host"), None)

    @property
    def all_stages(self) -> tuple[Stage, ...]:
        return self.stages or (Stage(duration_s=self.duration_s or 0, rate_rps=self.rate_rps, users=self.users),)

    @property
    def open_loop(self) -> bool:
        return self.all_stages[0].rate_rps is not None

    @property
    def measured_s(self) -> float:
        return sum(stage.duration_s for stage in self.all_stages)

    @property
    def peak(self) -> float:
        return max(stage.level for stage in self.all_stages)


def fill(template: str, key: int, number: int) -> str:
    return template.replace("{key}", str(key)).replace("{n}", str(number))
