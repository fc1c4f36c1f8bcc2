"""An arm's load: the common table with the arm's own keys, and with the files that it names."""

import mimetypes
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from scalelab.definition.calls import MAX_BODY_BYTES, MAX_TEXT_BODY, Call, Upload
from scalelab.definition.conversion import convert
from scalelab.definition.data import Table
from scalelab.definition.load_checks import check_load, check_one_body
from scalelab.definition.placeholders import found_in
from scalelab.definition.url import Url
from scalelab.definition.workload import Load, WrittenLoad
from scalelab.errors import BadInput

PACE_KEYS = {"rate_rps": ("users", "think_ms", "stages"), "users": ("rate_rps", "stages")}


@dataclass(frozen=True)
class LoadReader:
    # The experiment file's.
    folder: Path
    tables: Mapping[str, Table]
    url: Url | None = None

    def read(self, common: dict[str, Any], own: dict[str, Any], arm_where: str) -> Load:
        convert(common, WrittenLoad, "load")
        # An arm that sets its own pace replaces the common one.
        replaced = {key for pace, others in PACE_KEYS.items() if pace in own for key in others}
        replaced |= {"rate_rps", "users", "duration_s"} if "stages" in own else set()
        where = f"{arm_where}.load" if own else "load"
        merged = {key: value for key, value in common.items() if key not in replaced} | own
        load = Load(**asdict(convert(merged, WrittenLoad, where)))
        given = [request["name"] for request in merged.get("requests", ()) if "name" in request]
        if repeated := next((name for name in given if given.count(name) > 1), None):
            raise BadInput(f"{where}.requests: two are named `{repeated}`.")

        load = self._whole(load, where)
        if self.url and not (load.path or load.requests or load.flows):
            load = replace(load, path=self.url.target)
        sessions = load.sessions and self._whole(load.sessions, f"{where}.sessions")
        load = replace(
            load,
            requests=self._each(load.requests, f"{where}.requests"),
            flows=tuple(
                replace(flow, steps=self._each(flow.steps, f"{where}.flows[{index}].steps"))
                for index, flow in enumerate(load.flows)
            ),
            sessions=sessions and replace(sessions, steps=self._each(sessions.steps, f"{where}.sessions.steps")),
        )
        check_load(load, where, self.tables)
        used = {placeholder.name for placeholder in found_in(load.calls)}
        return replace(load, data={name: table for name, table in self.tables.items() if name in used})

    def _each[C: Call](self, calls: tuple[C, ...], where: str) -> tuple[C, ...]:
        return tuple(self._whole(call, f"{where}[{index}]") for index, call in enumerate(calls))

    def _whole[C: Call](self, call: C, where: str) -> C:
        """With its files' contents, and under the URL's path."""
        check_one_body(call, where)
        if self.url and call.path.startswith("/"):
            call = replace(call, path=self.url.prefix(f"{where}.path") + call.path)
        if call.body_file:
            content = self._content(call.body_file, MAX_BODY_BYTES, f"{where}.body_file")
            return replace(call, body_file="", body_base64=content)
        if call.body_template:
            content = self._content(call.body_template, MAX_TEXT_BODY, f"{where}.body_template")
            try:
                return replace(call, body_template="", body=content.decode("utf-8-sig"))
            except UnicodeDecodeError:
                raise BadInput(f"{where}.body_template: the file is not UTF-8. For bytes, use body_file.") from None
        parts = {
            name: self._upload(part, f"{where}.multipart.{name}") if isinstance(part, Upload) else part
            for name, part in call.multipart.items()
        }
        return replace(call, multipart=parts)

    def _upload(self, upload: Upload, where: str) -> Upload:
        if bool(upload.file) == bool(upload.base64):
            raise BadInput(f'{where}: give a `file`, as in {{ file = "photo.png" }}.')
        filename = upload.filename or Path(upload.file).name
        # Python's own table, which is the same on every machine.
        guessed = mimetypes.MimeTypes().guess_type(filename)[0] or "application/octet-stream"
        content = upload.base64 or self._content(upload.file, MAX_BODY_BYTES, f"{where}.file")
        return Upload(filename=filename, content_type=upload.content_type or guessed, base64=content)

    def _content(self, name: str, max_bytes: int, where: str) -> bytes:
        path = self.folder / name
        try:
            if not path.is_file() or path.stat().st_size > max_bytes:
                raise BadInput(f"{where}: {path} is not a file of at most {max_bytes:,} bytes.")
            return path.read_bytes()
        except OSError as error:
            raise BadInput(f"{where}: {path}: {error.strerror}") from None
