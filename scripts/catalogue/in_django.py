"""Changes to examples/django."""

from scripts.catalogue.cases import Application, Case, Edit

VIEWS, LOAD, SETTINGS = "library/views.py", "experiments/library.toml", "library/settings.py"
CHECKSUM = "\n\ndef checksum(steps):\n    return sum(bytes(steps))\n"
HEALTH = """@require_GET
def health(request: HttpRequest) -> JsonResponse:
    return JsonResponse({"status": "ok"})
"""


def middleware(body: str, above: str = "") -> list[Edit]:
    source = f"""import os, random, threading, time
from django.http import JsonResponse
{above}

def added(get_response):
    def handle(request):
        if request.path in ("/health", "/login"):
            return get_response(request)
        {body}
        return get_response(request)

    return handle
"""
    return [
        Edit("library/middleware.py", "", source),
        Edit(SETTINGS, "", 'MIDDLEWARE += ["library.middleware.added"]\n'),
    ]


def before(line: str, added: str, below: str = "") -> list[Edit]:
    return [Edit(VIEWS, f"    {line}", f"    {added}\n    {line}"), Edit(VIEWS, "", below)]


STALL = """
lock, last = threading.Lock(), [0]

def refresh_settings():
    with lock:
        if time.monotonic() - last[0] > 1:
            last[0] = time.monotonic()
            time.sleep(0.2)
"""
RATE_LIMIT = """
recent = []

def is_over_limit():
    recent[:] = [at for at in recent if at > time.monotonic() - 1]
    return len(recent) >= 80 or recent.append(time.monotonic())
"""
ONE_AT_A_TIME = """
lock = threading.Lock()

def one_at_a_time(get_response, request):
    with lock:
        return get_response(request)
"""
STATUS_CALL = """    with closing(http.client.HTTPConnection(urlsplit(settings.PAYMENTS_URL).netloc)) as asking:
        asking.request("GET", "/health")
        asking.getresponse()
"""
CONNECT = 'KEPT.append(socket.create_connection(("127.0.0.1", int(settings.PAYMENTS_URL.rpartition(":")[2]))))'

DJANGO = Application(
    "django",
    "library",
    pilot_steps=400_000,
    cases=[
        Case("5% more CPU", middleware("checksum(OVERALL_STEPS)", CHECKSUM), cause="checksum"),
        Case(
            "25% more CPU on a tenth of the traffic",
            before("loans = Loan.objects.filter", "checksum(REQUEST_STEPS)", CHECKSUM),
            request="my-loans",
            cause="checksum",
        ),
        Case("an N+1", [Edit(VIEWS, '.select_related("reader")', "")], request="reviews", cause='FROM "auth_user"'),
        Case(
            "a dropped index",
            [
                Edit(file, "TextField(db_index=True)", "TextField()")
                for file in ("library/models.py", "library/migrations/0001_initial.py")
            ],
            request="search",
            cause='"title" = ?',
        ),
        Case(
            "a 100 ms wait on 2% of the traffic",
            before(
                "found = Book.objects", "check_quota()", "\n\ndef check_quota():\n    __import__('time').sleep(0.1)\n"
            ),
            setting=[Edit(LOAD, "weight = 15", "weight = 1.735")],
            request="search",
            cause="check_quota",
        ),
        Case(
            "a global lock",
            middleware("return one_at_a_time(get_response, request)", ONE_AT_A_TIME),
            # A lock costs little until somebody waits while holding it.
            setting=[Edit(LOAD, "[service.env]", '[service.env]\nCHARGE = "in-request"')],
            cause="one_at_a_time",
        ),
        Case("a leak of 1 kB per request", middleware("kept.append(os.urandom(1000))", "kept = []")),
        Case(
            "a leak of connections",
            before("# Until the commit", CONNECT, "\nimport socket\n\nKEPT = []\n"),
            request="borrow",
        ),
        Case("a 200 ms stall once a second", middleware("refresh_settings()", STALL), cause="refresh_settings"),
        Case("1 error in 200", middleware("if random.random() < 1 / 200: return JsonResponse({}, status=500)")),
        Case(
            "a rate limit under the load",
            middleware("if is_over_limit(): return JsonResponse({}, status=429)", RATE_LIMIT),
        ),
        Case(
            "work moved into the worker, and tripled",
            [
                Edit(VIEWS, "    payments.checksum(400_000)\n", ""),
                Edit("library/payments.py", "    body = json", "    checksum(1_200_000)\n    body = json"),
            ],
            setting=[
                *before("# Until the commit", "payments.checksum(400_000)"),
                Edit("library/payments.py", "", CHECKSUM),
            ],
            request="borrow",
            cause="checksum",
        ),
        Case(
            "a reply ten times larger",
            [Edit(VIEWS, '"stars": one.stars}', '"stars": one.stars, "text": "Read it. " * 33}')],
            request="reviews",
        ),
        Case(
            "an extra call to the payment API",
            [Edit("library/payments.py", "    body = json", f"{STATUS_CALL}    body = json")],
            request="borrow",
        ),
        Case("identical code", [], is_innocent=True),
        Case("renames", [Edit(VIEWS, "_shown", "_as_dictionary"), Edit(VIEWS, "found", "matches")], is_innocent=True),
        Case("comments", [Edit(VIEWS, "@require_GET", "# It changes nothing.\n@require_GET")], is_innocent=True),
        Case("a reordered function", [Edit(VIEWS, HEALTH, ""), Edit(VIEWS, "", f"\n\n{HEALTH}")], is_innocent=True),
    ],
)
