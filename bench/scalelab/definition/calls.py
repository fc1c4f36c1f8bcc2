"""One HTTP request as a file gives it: what is sent, what is expected, and what is saved from the reply."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, json

from scalelab.definition.conversion import Record

MAX_BODY_BYTES = 20_000_000
MAX_TEXT_BODY = 1_000_000
FORM = "application/x-www-form-urlencoded"

Name = Annotated[str, Meta(pattern=r"\A[\w-]{1,64}\Z")]
ValueName = Annotated[str, Meta(pattern=r"\A[A-Za-z_][\w-]{0,63}\Z")]
FileName = Annotated[str, Meta(pattern=r"\A[^\x00]*\Z")]
Status = Annotated[int, Meta(ge=200, le=599)]
Marker = Annotated[str, Meta(min_length=1)]
Scalar = str | int | float | bool


class Between(Record, frozen=True):
    between: tuple[Marker, Marker]


class Upload(Record, frozen=True, kw_only=True):
    file: FileName = ""
    filename: str = ""
    content_type: Annotated[str, Meta(pattern=r"\A[ -~]*\Z")] = ""
    # Reading the experiment puts the file's content here.
    base64: bytes = b""


class Call(Record, frozen=True, kw_only=True):
    path: Annotated[str, Meta(max_length=4000)] = ""
    method: Annotated[str, Meta(pattern=r"\A[A-Za-z]{1,20}\Z")] = "GET"
    headers: dict[str, str] = {}
    body: Annotated[str, Meta(max_length=MAX_TEXT_BODY)] = ""
    form: dict[str, Scalar | tuple[Scalar, ...]] = {}
    multipart: dict[str, Scalar | Upload] = {}
    # Reading the experiment puts the text of `body_template` in `body`, and the bytes of `body_file` in `body_base64`.
    body_template: FileName = ""
    body_file: FileName = ""
    body_base64: bytes = b""
    placeholders: bool = True
    expect_status: tuple[Status, ...] | Status = ()
    expect_text: str = ""
    save: Annotated[dict[ValueName, str | Between], Meta(max_length=50)] = {}

    @property
    def line(self) -> str:
        """For the terminal alone: a path may hold a secret."""
        return f"{self.method.upper()} {self.path}"

    @property
    def expected_statuses(self) -> tuple[int, ...]:
        return (
            (self.expect_status,) if isinstance(self.expect_status, int) else self.expect_status or (*range(200, 300),)
        )

    @property
    def form_fields(self) -> Iterator[tuple[str, str]]:
        for name, values in self.form.items():
            yield from ((name, as_text(value)) for value in (values if isinstance(values, tuple) else (values,)))

    @property
    def texts(self) -> dict[str, list[str]]:
        """By key, all that may hold a placeholder."""
        if not self.placeholders:
            return {}
        parts = self.multipart.values()
        return {
            "path": [self.path],
            "headers": list(self.headers.values()),
            "body": [self.body],
            "expect_text": [self.expect_text],
            "form": [value for _, value in self.form_fields],
            "multipart": [part.filename if isinstance(part, Upload) else as_text(part) for part in parts],
        }

    def header(self, name: str) -> str | None:
        return next((value for key, value in self.headers.items() if key.lower() == name), None)

    def uses(self, placeholder: str) -> bool:
        return any(placeholder in text for texts in self.texts.values() for text in texts)


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return f"{value:.15g}" if isinstance(value, float) else json.encode(value).decode()


def with_headers(headers: dict[str, str], own: dict[str, str]) -> dict[str, str]:
    """`own` wins, whatever the case of a name."""
    return {name: value for name, value in headers.items() if name.lower() not in map(str.lower, own)} | own
