"""Group recorded requests into routes. What varies within a route becomes its columns of data."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import quote, unquote, unquote_plus

from scalelab.importing.credentials import Credentials, is_secret_name
from scalelab.importing.recorded import Recorded, Traffic

STATIC = re.compile(
    r"\.(?:css|m?js|map|png|jpe?g|gif|svg|ico|webp|avif|woff2?|ttf|otf|eot|mp[34]|webm)\Z", re.IGNORECASE
)
IDENTIFIER = re.compile(
    r"\d[\d.:_-]*|(?=\D*\d)[0-9a-fA-F-]{8,}|(?:[A-Za-z]+[_-])?(?=(?:\D*\d){3})[A-Za-z0-9]{3,}|\S+(?:@|%40)\S+"
)
# The segment after one of these is a link's secret.
BEFORE_SECRET = re.compile(r"(?i).*(reset|verif|confirm|invit|activat|unsubscribe|magic|webhook|hooks).*")
MIN_SECRET_SEGMENT, MAX_WORD_LENGTH = 12, 15
# A place in a path with more different words than this holds slugs, and not the names of routes.
MAX_WORDS, MAX_FIRST_WORDS = 10, 100
VARIABLE = "*"

Shape = tuple[str, ...]


@dataclass
class Route:
    # The first request of it.
    example: Recorded
    segments: Shape
    # The names in its query. Each has a placeholder for a credential, or else None.
    query: tuple[tuple[str, str | None], ...]
    # The values of its variable segments and then of its query, as they stand in a URL.
    rows: Counter[Shape] = field(default_factory=Counter)
    statuses: set[int] = field(default_factory=set)
    has_other_bodies: bool = False

    @property
    def words(self) -> list[str]:
        """For its name."""
        return [word for one in self.segments if not one.startswith("{") for word in re.findall(r"[A-Za-z0-9]+", one)]

    @functools.cached_property
    def columns(self) -> dict[int, str]:
        """By place in a row. A query's value that never differs is no column."""
        names = ["id"] * self.segments.count(VARIABLE) + [name for name, secret in self.query if not secret]
        columns: dict[int, str] = {}
        for place, name in enumerate(names):
            if place < self.segments.count(VARIABLE) or len({row[place] for row in self.rows}) > 1:
                plain = re.sub(r"\W+", "_", unquote_plus(name)).strip("_")[:40] or "value"
                columns[place] = f"{plain}_{place + 1}" if plain in columns.values() else plain
        return columns

    def path(self, table: str) -> str:
        first = next(iter(self.rows))
        values = iter(
            f"{{{table}.{self.columns[n]}}}" if n in self.columns else _literal(one) for n, one in enumerate(first)
        )
        segments = [next(values) if one == VARIABLE else one for one in self.segments]
        query = [f"{_literal(name)}={secret or next(values)}" for name, secret in self.query]
        return "/".join(segments) + (f"?{'&'.join(query)}" if query else "")

    def decoded(self, row: Shape) -> list[str]:
        in_path = self.segments.count(VARIABLE)
        return [(unquote if place < in_path else unquote_plus)(row[place]) for place in self.columns]


def _literal(text: str) -> str:
    return quote(text, safe="%&=+:;,@!$'()[]~/?")


def routes_of(traffic: Traffic, credentials: Credentials) -> list[Route]:
    """The most frequent first. What is left out is counted in `traffic`."""

    @functools.lru_cache(maxsize=100_000)
    def kind_of(two_before: str, before: str, segment: str) -> str:
        # Django puts the user's id between the word and the secret.
        follows_link = BEFORE_SECRET.match(before) or BEFORE_SECRET.match(two_before) or is_secret_name(before)
        is_words = re.fullmatch(rf"[A-Za-z]{{1,{MAX_WORD_LENGTH}}}(?:[_-][A-Za-z]{{1,{MAX_WORD_LENGTH}}})*", segment)
        is_link = follows_link and len(segment) >= MIN_SECRET_SEGMENT and not is_words
        if is_link or credentials.looks_secret(unquote(segment)) or (";" in segment and is_secret_name(segment)):
            return credentials.placeholder("path_token", "a secret part of a path", segment)
        return VARIABLE if IDENTIFIER.fullmatch(segment) else _literal(segment)

    @functools.lru_cache(maxsize=100_000)
    def pair_of(text: str) -> tuple[tuple[str, str | None], str]:
        name, _, value = text.partition("=")
        if credentials.looks_secret(unquote_plus(name)):
            return ("", credentials.placeholder("query_token", "a secret part of a query", name)), ""
        kept = credentials.field(unquote_plus(name), plain := unquote_plus(value))
        return (name, None if kept == plain else kept), value

    # Requests are kept by the shape of their paths, so that the search for slugs need not see each one.
    by_shape: defaultdict[Shape, list[tuple[Recorded, int]]] = defaultdict(list)
    for request, count in _worth_sending(traffic):
        segments = request.target.partition("?")[0].split("/")
        kinds = (
            VARIABLE if one.isdecimal() and len(one) < MIN_SECRET_SEGMENT else kind_of(two_before, before, one)
            for two_before, before, one in zip(["", "", *segments], ["", *segments], segments, strict=False)
        )
        by_shape[tuple(kinds)].append((request, count))

    routes: dict[object, Route] = {}
    for shape, folded in _with_slugs_folded(list(by_shape)).items():
        places = [place for place, one in enumerate(folded) if one == VARIABLE]
        for request, count in by_shape.pop(shape):
            path, _, query = request.target.partition("?")
            segments, pairs = path.split("/"), [pair_of(one) for one in query.split("&") if one]
            names = tuple([name for name, _ in pairs])
            key = (request.method, folded, names, _operation(request.body))
            if (route := routes.get(key)) is None:
                route = routes[key] = Route(request, folded, names)
            route.rows[(*[segments[place] for place in places], *[value for name, value in pairs if not name[1]])] += (
                count
            )
            route.statuses.add(request.status)
            route.has_other_bodies |= request.body != route.example.body
    return sorted(routes.values(), key=lambda route: (-route.rows.total(), route.segments))


def _operation(body: str) -> str:
    """GraphQL sends every operation to one path."""
    found = body and re.search(r'"query"\s*:\s*"((?:[^"\\]|\\.)*[{](?:[^"\\]|\\.)*)"', body[:20_000])
    return found[1] if found else ""


def _worth_sending(traffic: Traffic) -> Iterator[tuple[Recorded, int]]:
    is_by_hand = traffic.kind == "a curl command"
    for request, count in traffic.requests.items():
        if request.status == 101 or request.method == "CONNECT":
            traffic.left_out["WebSocket, gRPC and event streams"] += count
        elif request.status < 0 or request.status >= 400 or 0 < request.status < 200:
            traffic.left_out["requests that failed"] += count
        elif not is_by_hand and "%" in request.target and "\ufffd" in unquote(request.target):
            traffic.left_out["requests whose URL is not UTF-8"] += count
        elif not is_by_hand and STATIC.search(request.target.partition("?")[0]):
            traffic.left_out["static files"] += count
        else:
            yield request, count


def _with_slugs_folded(shapes: list[Shape]) -> dict[Shape, Shape]:
    folded = {shape: shape for shape in shapes}
    for place in range(1, min(20, max(map(len, shapes), default=0))):
        words: defaultdict[tuple[Shape, int], set[str]] = defaultdict(set)
        for shape in folded.values():
            if len(shape) > place and _is_word(shape[place]):
                words[shape[:place], len(shape)].add(shape[place])
        for original, shape in folded.items():
            own = words.get((shape[:place], len(shape)), ())
            # The names of routes are short words, and there may be many of them after /api.
            are_routes = place == 1 or re.fullmatch(r"api|v\d+|admin", shape[min(place, len(shape)) - 1])
            if len(own) > (MAX_FIRST_WORDS if are_routes else MAX_WORDS) and _is_word(shape[place]):
                folded[original] = (*shape[:place], VARIABLE, *shape[place + 1 :])
    return folded


def _is_word(segment: str) -> bool:
    return segment not in ("", ".", "..", VARIABLE) and not segment.startswith("{")
